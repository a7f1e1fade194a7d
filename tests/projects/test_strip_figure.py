from pathlib import Path

import numpy as np

from cpe_wsod.explain import Explained
from cpe_wsod.strip_figure import draw_explanations
from detectron2_ext.utils.drawing import FONT, font_runs


def test_a_title_takes_what_our_font_lacks_from_the_systems(monkeypatch):
    stix = str(Path(FONT).with_name("STIXGeneralItalic.ttf"))
    monkeypatch.setattr("matplotlib.font_manager.findSystemFonts", lambda: [stix])
    image, box = np.zeros((99, 99, 3), np.uint8), np.array([20.0, 20, 70, 70])
    first, second = (
        draw_explanations(image, [[Explained(name, 0.5, box, np.tile(box, (4, 1)), np.ones(4))]])
        for name in "\U0001d49f\U0001d4a2"  # script letters, which STIX has and DejaVu Sans lacks
    )
    font_runs.cache_clear()
    assert first.tobytes() != second.tobytes()

from pathlib import Path

import numpy as np

from detectron2_ext.utils.drawing import FONT, draw_boxes, font_runs


def test_a_label_takes_what_our_font_lacks_from_the_systems(monkeypatch, tmp_path):
    first, second = "\U0001d49c", "\U0001d49e"  # script letters, which STIX has and DejaVu Sans lacks
    stix = str(Path(FONT).with_name("STIXGeneralItalic.ttf"))
    (tmp_path / "a.ttf").write_text("damaged")

    def differ(*fonts):
        font_runs.cache_clear()
        monkeypatch.setattr("matplotlib.font_manager.findSystemFonts", lambda: fonts)
        image, box = np.zeros((99, 400, 3), np.uint8), np.array([[9.0, 40, 90, 90]])
        a, b = (draw_boxes(image, box, np.array([0]), [name], np.ones(1)) for name in (first, second))
        return a.tobytes() != b.tobytes()

    assert not differ() and differ(str(tmp_path / "a.ttf"), stix)
    assert font_runs(f"ა {first}") == (("ა ", FONT), (first, stix))
    font_runs.cache_clear()

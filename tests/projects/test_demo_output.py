"""The demo replaces an earlier demo, and nothing else."""

import pytest
from PIL import Image

from cpe_wsod import demo
from cpe_wsod.toy_data import write_split
from detectron2_ext.utils.errors import InputError
from tests.runs import contents


@pytest.mark.parametrize("name", ["ImageSets/Main/train.txt", "Annotations/train_0001.xml", "train_0001.jpg"])
def test_generated_data_replaces_only_itself(name, tmp_path):
    for _ in range(2):
        write_split(tmp_path, "train", 2, seed=0)
    if name.endswith(".jpg"):
        Image.new("RGB", (160, 120)).save(tmp_path / "JPEGImages" / name)
    else:
        (tmp_path / name).write_text("mine")
    before = contents(tmp_path)
    with pytest.raises(InputError, match="not generated files"):
        write_split(tmp_path, "train", 2, seed=0)
    assert contents(tmp_path) == before


def test_another_run_or_picture_is_refused(tmp_path):
    (tmp_path / "none.json").write_text("[]")
    demo.draw(write_split(tmp_path / "data", "a", 1, 0), tmp_path / "none.json", tmp_path / "detections.png")
    demo.check_output(tmp_path)
    Image.new("RGB", (9, 9)).save(tmp_path / "detections.png")
    with pytest.raises(InputError, match="not the demo's picture"):
        demo.check_output(tmp_path)
    (tmp_path / "run").mkdir()
    (tmp_path / "run/config.yaml").write_text("RUN_FORMAT: 1\nDATASETS: {CLASSES: [cat]}")
    with pytest.raises(InputError, match="a run that is not the demo's"):
        demo.check_output(tmp_path)

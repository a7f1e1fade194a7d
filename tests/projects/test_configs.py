import json
import math

import pytest

from cpe_wsod import CONFIGS
from detectron2_ext.config import load_config
from tests.runs import train

NAMES = sorted(str(path.relative_to(CONFIGS)) for path in CONFIGS.rglob("*.yaml"))


@pytest.mark.parametrize("name", NAMES)
def test_every_config_takes_a_step(name, options, toy, tmp_path):
    if load_config(name, packaged=CONFIGS).WSOD.TEACHER:
        teacher, _ = train(options, "DATASETS.TEST", toy["train"], "OUTPUT_DIR", tmp_path / "teacher")
        options = [*options, "WSOD.TEACHER", str(teacher)]
    if name == "fit.yaml":  # nothing is downloaded
        options = [*options, "MODEL.MASKS.WEIGHTS", "", "MODEL.MASKS.SIDE", "256", "MODEL.MASKS.POINTS", "4"]
    folder, _ = train(options, "SOLVER.MAX_ITER", 1, "DATASETS.TEST_IMAGES", 2, config=name)
    logged = json.loads((folder / "metrics.json").read_text().splitlines()[0])
    assert math.isfinite(logged["total_loss"]) and logged["total_loss"] > 0
    detections = json.loads((folder / "eval/val_first2/detections.json").read_text())
    assert {row["image_id"] for row in detections} == {"val_0000", "val_0001"}
    assert len({row["score"] for row in detections}) > 1


@pytest.mark.parametrize(
    ("name", "drop", "stop"),
    [("voc07", 25_000, 35_000), ("voc12", 40_000, 70_000), ("coco", 320_000, 480_000)],
)
def test_the_papers_schedules(name, drop, stop):
    cfg = load_config(f"{name}.yaml", packaged=CONFIGS)
    assert ((drop,), stop, 4) == (cfg.SOLVER.STEPS, cfg.SOLVER.MAX_ITER, cfg.SOLVER.IMS_PER_BATCH)
    assert cfg.INPUT.SIDES_TRAIN == cfg.INPUT.SIDES_TEST == (480, 576, 688, 864, 1200)
    assert cfg.WSOD.PLUGINS == ("CPE",)

import json
import shutil

import pytest

from cpe_wsod import Detector
from cpe_wsod.cli import main
from detectron2_ext.data.load import load_dataset
from detectron2_ext.modeling import WeakDetector
from tests.runs import assert_identical

SMALL = [
    *("MODEL.DEVICE", "cpu", "MODEL.BACKBONE.TIMM_NAME", "test_vit", "MODEL.BACKBONE.WEIGHTS", ""),
    *("INPUT.SIDES_TRAIN", "160", "INPUT.SIDES_TEST", "160", "SOLVER.MIN_ITER", "2"),
    *("DATASETS.PRECOMPUTED_PROPOSAL_TOPK_TRAIN", "50", "DATASETS.PRECOMPUTED_PROPOSAL_TOPK_TEST", "50"),
]


@pytest.fixture
def photos(toy, tmp_path, monkeypatch):
    """The toy training images with a CSV of tags, and a cache of their own."""
    monkeypatch.setenv("CPE_CACHE", str(tmp_path / "cache"))
    dataset, rows = load_dataset(str(toy["train"])), ["image,tags"]
    (tmp_path / "photos").mkdir()
    for i, record in enumerate(dataset.records):
        shutil.copy(record.path, tmp_path / f"photos/{i}.jpg")
        rows.append(f"{i}.jpg,{'|'.join(dataset.classes[tag] for tag in record.tags)}")
    (tmp_path / "photos/tags.csv").write_text("\n".join(rows))
    return tmp_path / "photos/tags.csv"


def fit(dataset, run, *flags, more=()):
    main(["fit", str(dataset), "--output", str(run), *map(str, flags), "--set", *SMALL, *more])
    return run


def test_from_a_csv_of_tags_to_boxes(photos, toy, tmp_path):
    run = fit(photos, tmp_path / "run", "--val", toy["val"])
    assert "mAP" in json.loads((run / "eval/val/scores.json").read_text())
    assert "redcap" in (run / "report.html").read_text()
    assert json.loads((run / "metrics.json").read_text().splitlines()[-1])["iteration"] == 11  # 4 x 12 / 4
    saved = json.loads((run / "eval/tags/detections.json").read_text())
    found = Detector(run)(photos.parent / "0.jpg")
    assert found.scores.tolist() == pytest.approx(
        [row["score"] for row in saved if row["file_name"] == "0.jpg"]
    )


def test_the_map_cache_changes_nothing_and_is_never_stale(photos, tmp_path, monkeypatch):
    computed, compute = [], WeakDetector.feature_map
    monkeypatch.setattr(WeakDetector, "feature_map", lambda *args: computed.append(1) or compute(*args))
    cached = fit(photos, tmp_path / "cached")
    assert len(computed) == 12 and "GB of feature maps" in (cached / "log.txt").read_text()
    assert_identical(cached, fit(photos, tmp_path / "again"))
    assert len(computed) == 12

    image = photos.parent / "3.jpg"
    image.write_bytes(image.read_bytes() + b"\0")
    fit(photos, tmp_path / "changed")
    assert len(computed) == 13
    fit(photos, tmp_path / "other weights", "--seed", 1)
    assert len(computed) == 25
    next((tmp_path / "cache/maps").rglob("*.safetensors")).write_bytes(b"")
    assert_identical(tmp_path / "changed", fit(photos, tmp_path / "damaged"))
    assert_identical(
        tmp_path / "changed", fit(photos, tmp_path / "none", more=["DATALOADER.CACHE_MAPS", "False"])
    )


def test_a_second_fit_goes_on_unless_the_tags_have_changed(photos, tmp_path):
    run = fit(photos, tmp_path / "run")
    written = (run / "model_final.pth").stat().st_mtime_ns
    fit(photos, run)
    assert (run / "model_final.pth").stat().st_mtime_ns == written
    photos.write_text(photos.read_text().replace("redcap", "bluebill", 1))
    with pytest.raises(SystemExit, match="have changed"):
        fit(photos, run)
    fit(photos, run, "--overwrite")
    assert (run / "model_final.pth").stat().st_mtime_ns > written

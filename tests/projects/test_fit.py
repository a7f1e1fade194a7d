import json
import re
import shutil
from hashlib import sha256
from pathlib import Path

import pytest
import torch

from cpe_core.models.detector import DetectionModel
from cpe_wsod import CONFIGS, Detector
from cpe_wsod.cli import main
from detectron2_ext.config import load_config
from detectron2_ext.data.load import load_dataset
from detectron2_ext.engine.schedule import iterations
from tests.runs import assert_identical, contents

RECIPE = ("--config", "fit_no_masks.yaml")  # the quicker one; test_fit_masks.py has the default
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
    main(["fit", str(dataset), "--output", str(run), *map(str, flags), *RECIPE, "--set", *SMALL, *more])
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
    computed, compute = [], DetectionModel.feature_map
    monkeypatch.setattr(DetectionModel, "feature_map", lambda *args: computed.append(1) or compute(*args))
    cached = fit(photos, tmp_path / "cached")
    assert len(computed) == 12 and "GB of feature maps" in (cached / "log.txt").read_text()
    assert_identical(cached, fit(photos, tmp_path / "again"))
    assert len(computed) == 12

    image = photos.parent / "3.jpg"
    image.write_bytes(image.read_bytes() + b"\0")
    fit(photos, tmp_path / "changed")
    assert len(computed) == 13
    maps = list((tmp_path / "cache/maps").rglob("*.safetensors"))
    fit(photos, tmp_path / "other weights", "--seed", 1)
    assert len(computed) == 25
    (damaged,) = (path for path in maps if path.name.startswith(sha256(image.read_bytes()).hexdigest()[:32]))
    damaged.write_bytes(b"")
    assert_identical(tmp_path / "changed", fit(photos, tmp_path / "damaged"))
    assert len(computed) == 25 + 7  # anew: to prepare, in four epochs, to check tags, and to evaluate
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


QUICK = ["SOLVER.EPOCHS", "0.5", "WSOD.MAPCONTRAST.HIDDEN", "8", "WSOD.MAPCONTRAST.WIDTH", "4"]


@pytest.fixture
def voc(toy, tmp_path):
    """A copy of the toy folder to change."""
    return shutil.copytree(toy["train"].parents[2], tmp_path / "voc")


def about(run, name):
    return json.loads((run / "eval" / name / "dataset.json").read_text())


def test_a_fit_does_not_start_among_the_users_validation_photos(toy, tmp_path):
    data = tmp_path / "data"
    shutil.copytree(toy["val"].parents[2], data / "eval")
    before = contents(data)
    with pytest.raises(SystemExit, match=r"data.eval: in the way"):
        fit(toy["train"], data, "--val", data / "eval/ImageSets/Main/val.txt", "--overwrite")
    assert contents(data) == before


def test_a_fit_does_not_replace_another_report(toy, tmp_path):
    (tmp_path / "report.html").write_text("<title>Field notes</title>")
    with pytest.raises(SystemExit, match=r"report\.html is not a cpe report"):
        fit(toy["train"], tmp_path)
    assert contents(tmp_path).keys() == {"report.html"}


def test_the_output_can_be_the_working_folder_which_holds_the_classes(toy, tmp_path, monkeypatch):
    dataset = load_dataset(str(toy["train"]))
    for record in (record for record in dataset.records if record.tags):
        (folder := tmp_path / dataset.classes[record.tags[0]]).mkdir(exist_ok=True)
        shutil.copy(record.path, folder)
    before = contents(tmp_path)
    monkeypatch.chdir(tmp_path)
    for flags in ((), (), ("--overwrite",)):
        fit(".", ".", *flags, more=QUICK)
        assert Detector(".").classes == dataset.classes and Path("report.html").exists()
    assert before.items() <= contents(tmp_path).items()


def test_training_images_are_left_out_of_the_validation_score(voc, tmp_path):
    splits, run = voc / "ImageSets/Main", tmp_path / "run"
    for folder, suffix in (("JPEGImages", "jpg"), ("Annotations", "xml")):
        shutil.copy(voc / folder / f"train_0001.{suffix}", voc / folder / f"copy.{suffix}")
    (splits / "mixed.txt").write_text("copy\n" + (splits / "val.txt").read_text())
    fit(splits / "train.txt", run, "--val", splits / "val.txt", more=QUICK)
    clean = (run / "eval/val/scores.json").read_text()

    fit(splits / "train.txt", run, "--val", splits / "mixed.txt", more=QUICK)
    assert (run / "eval/mixed/scores.json").read_text() == clean
    mixed = about(run, "mixed")
    assert mixed["excluded"] == ["copy.jpg"] and not mixed["trained_on"]
    assert "1 of its 6 images are also training images" in (run / "report.html").read_text()
    assert about(run, "train")["trained_on"] and "Fewer than 10" in about(run, "train")["warnings"][0]
    assert {path.parent.name for path in run.glob("eval/*/*")} == {"train", "mixed"}

    fit(splits / "train.txt", run, more=QUICK)
    assert {path.parent.name for path in run.glob("eval/*/*")} == {"train"}
    assert "mixed.txt" not in (run / "report.html").read_text()


@pytest.mark.parametrize(
    ("val", "message"),
    [
        ("ImageSets/Main/train.txt", "each of its images is also a training image"),
        ("JPEGImages", "none of the model's classes.* it has no tags"),
        ("cats.csv", "none of the model's classes.* it has cat"),
    ],
)
def test_a_validation_set_that_cannot_be_scored_is_refused(val, message, toy, voc, tmp_path):
    (voc / "cats.csv").write_text("image,tags\nJPEGImages/val_0000.jpg,cat\n")
    with pytest.raises(SystemExit, match=message):
        fit(toy["train"], tmp_path / "run", "--val", voc / val)
    assert not any(contents(tmp_path / "run").values())


@pytest.mark.parametrize(
    ("pattern", "fault", "cause"),
    [
        (r"<xmax>\d+", "<xmax>1", "negative width"),
        ("<annotation>", "<annotation><size><width>640</width><height>480</height></size>", "640 x 480"),
        ("<bndbox>.*?</bndbox>", "", "some objects have boxes"),
    ],
)
def test_unusable_boxes_stop_a_fit_only_in_its_validation_set(pattern, fault, cause, toy, voc, tmp_path):
    for split in ("train", "val"):
        path = next(p for p in sorted(voc.glob(f"Annotations/{split}_*")) if "bndbox" in p.read_text())
        path.write_text(re.sub(pattern, fault, path.read_text(), count=1))
    with pytest.raises(SystemExit, match=cause):
        fit(toy["train"], tmp_path / "run", "--val", voc / "ImageSets/Main/val.txt")
    run = fit(voc / "ImageSets/Main/train.txt", tmp_path / "run", more=QUICK)
    assert cause in about(run, "train")["warnings"][0] and not (run / "eval/train/scores.json").exists()
    assert about(run, "train")["boxes"] is False and cause in (run / "report.html").read_text()


def test_a_fit_can_be_made_longer_and_keeps_one_checkpoint(toy, tmp_path):
    def length(*more):
        run = fit(toy["train"], tmp_path, more=[*QUICK, "SOLVER.CHECKPOINT_PERIOD", "1", *more])
        (checkpoint,) = run.glob("*.pth")
        return torch.load(checkpoint)["updates"]

    assert length("SOLVER.MAX_ITER", "10") == 2
    with pytest.raises(SystemExit, match=r"MAX_ITER 20 would have no effect, since the run has 2 it"):
        length("SOLVER.MAX_ITER", "20")
    assert length("SOLVER.EPOCHS", "1") == 3
    assert length("SOLVER.MIN_ITER", "4") == 4
    assert length("SOLVER.EPOCHS", "9", "SOLVER.MAX_ITER", "5") == 5
    with pytest.raises(SystemExit, match="EPOCHS 10 would have no effect"):
        length("SOLVER.EPOCHS", "10", "SOLVER.MAX_ITER", "5")
    with pytest.raises(SystemExit, match="has had 5 iterations"):
        length()


def test_the_epochs_of_a_large_fit_are_not_cut():
    assert iterations(load_config(CONFIGS / "fit.yaml").SOLVER, 1_000_000) == 1_000_000


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--set", "OUTPUT_DIR", "x"], "--output"),
        (["--set", "DATASETS.TRAIN", "x"], "DATASET argument"),
        (["--set", "DATASETS.TEST", "x"], "--val"),
        (["--set", "DATASETS.CLASSES", "x"], "DATASET argument"),
        (["--seed", 1, "--set", "SEED", 2], "given twice"),
        (["--set", "SOLVER.MAX_ITER", 500], "MAX_ITER 500 would have no effect"),
    ],
)
def test_a_setting_without_effect_is_refused(flags, message, toy, tmp_path):
    with pytest.raises(SystemExit, match=message):
        fit(toy["train"], tmp_path, *flags)

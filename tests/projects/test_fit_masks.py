"""The default recipe of `cpe fit` from end to end, on random weights."""

import json
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
import yaml
from safetensors.torch import save_file

import cpe_wsod
from detectron2_ext.data.dataset import Record
from detectron2_ext.engine import checkpoints
from detectron2_ext.engine.sampling import choose_images
from tests.processes import DEADLINE
from tests.projects.mask_fits import OPTIONS, fit, pseudo_boxes
from tests.runs import assert_identical, weights
from tests.tiny_fit import TINY_FIT


def test_masks_are_cached_and_a_damaged_one_is_made_again(sam_calls, toy, tmp_path):
    first = fit(toy["train"], tmp_path / "first")
    assert len(sam_calls) == 12 and not (tmp_path / "cache/proposals").exists()
    next((tmp_path / "cache/masks").rglob("*.safetensors")).write_bytes(b"cut")
    assert_identical(first, fit(toy["train"], tmp_path / "second"))
    assert len(sam_calls) == 13


def test_an_interrupted_fit_ends_alike_and_needs_no_sam(sam_calls, toy, tmp_path, monkeypatch):
    whole, save = fit(toy["train"], tmp_path / "whole"), checkpoints.save

    def save_and_stop(*args, **state):
        save(*args, **state)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(checkpoints, "save", save_and_stop)
        fit(toy["train"], tmp_path / "cut")
    assert not (tmp_path / "cut/model_final.pth").exists()
    shutil.rmtree(tmp_path / "cache")
    assert_identical(whole, fit(toy["train"], tmp_path / "cut"))
    assert len(sam_calls) == 12


@pytest.mark.usefixtures("sam_calls")
def test_ground_truth_boxes_never_reach_it(toy, tmp_path):
    copy = shutil.copytree(toy["train"].parents[2], tmp_path / "copy")
    for file in (copy / "Annotations").iterdir():
        file.write_text(re.sub(r"<(.)min>\d+", r"<\1min>1", file.read_text()))
    moved = fit(copy / "ImageSets/Main/train.txt", tmp_path / "moved")
    assert_identical(moved, fit(toy["train"], tmp_path / "run"))


def test_large_photos_are_not_decoded_again_in_training(sam_calls, toy, tmp_path, monkeypatch):
    small = {"INPUT.SIDES_TRAIN": 96, "INPUT.SIDES_TEST": 96, "MODEL.MASKS.AUTO_ZOOM": False}
    uncached = fit(toy["train"], tmp_path / "uncached", **small, **{"DATALOADER.CACHE_MAPS": False})
    reads, read = [], Record.read
    monkeypatch.setattr(Record, "read", lambda record: reads.append(1) or read(record))
    assert_identical(uncached, fit(toy["train"], tmp_path / "cached", **small))
    assert len(reads) <= 2 * 12  # for the features, and in the evaluation


def test_only_so_many_images_get_masks(sam_calls, toy, tmp_path):
    run = fit(toy["train"], tmp_path / "run", **{"MODEL.MASKS.IMAGES": 5})
    assert len(sam_calls) == len(pseudo_boxes(run)) == 5


def test_rare_tags_keep_their_images_under_the_limit():
    tags = [(0,)] * 100 + [(0, 1)] * 3 + [()] * 50
    chosen = choose_images(tags, 20, seed=0)
    assert len(set(chosen)) == 20 and {100, 101, 102} <= set(chosen)
    assert 7 <= sum(index > 102 for index in chosen) <= 10


@pytest.mark.parametrize(("side", "zoom"), [(96, 2), (112, 1)])
def test_tiny_objects_in_photos_that_were_shrunk_are_seen_larger(
    sam_calls, toy, tmp_path, monkeypatch, side, zoom
):
    """The photos have 160 pixels, and the stand-in's squares are under two patches at both sides."""
    monkeypatch.setattr("detectron2_ext.engine.training_size.MIN_BOXES", 1)
    sides = {"INPUT.SIDES_TRAIN": side, "INPUT.SIDES_TEST": side}
    run = fit(toy["train"], tmp_path / "run", **sides)
    assert yaml.safe_load((run / "config.yaml").read_text())["INPUT"]["ZOOM"] == zoom
    assert sam_calls[-1] == 256 * zoom and cpe_wsod.Detector(run).mapper.choices == [(side * zoom, False)]
    before = (run / "eval/train/detections.json").read_bytes()
    cpe_wsod.fit(toy["train"], run, config="fit.yaml", options=OPTIONS | sides)  # which says ZOOM 1
    assert (run / "eval/train/detections.json").read_bytes() == before


def test_it_predicts_explains_and_supervises_another_without_sam(sam_calls, toy, tmp_path):
    run, photo = fit(toy["train"], tmp_path / "run"), toy["train"].parents[2] / "JPEGImages/train_0000.jpg"
    saved = json.loads((run / "eval/train/detections.json").read_text())
    scores = [row["score"] for row in saved if row["image_id"] == "train_0000"]
    assert scores and cpe_wsod.Detector(run)(photo).scores.tolist() == pytest.approx(scores)
    cpe_wsod.predict_images(run, [photo], tmp_path / "out", explain=True)
    assert (tmp_path / "out/explained/train_0000.jpg").exists()
    options = {key: value for key, value in OPTIONS.items() if "MASKS" not in key} | {
        "WSOD.TEACHER": str(run)
    }
    assert len(cpe_wsod.fit(toy["train"], tmp_path / "student", options=options)(photo))
    assert len(sam_calls) == 12


def test_other_weights_are_refused_before_the_features(toy, tmp_path, monkeypatch):
    monkeypatch.setenv("CPE_CACHE", str(tmp_path / "cache"))
    save_file({"weight": torch.ones(1)}, file := tmp_path / "other.safetensors")
    with pytest.raises(cpe_wsod.InputError, match=r"other\.safetensors is not the model\.safetensors"):
        fit(toy["train"], tmp_path / "run", **{"MODEL.MASKS.WEIGHTS": str(file)})
    assert not (tmp_path / "cache/maps").exists()


def test_two_processes_train_as_one_does(toy, tmp_path):
    options = [*TINY_FIT, "MODEL.DEVICE", "cpu", "MODEL.PRECISION", "fp32", "DATASETS.TRAIN", toy["train"]]
    options += ["SOLVER.WARMUP_ITERS", 0, "SOLVER.OPTIMIZER", "SGD", "SOLVER.BASE_LR", 0.1]
    for count in (1, 2):
        command = ["-m", "cpe_wsod.cli", "train", "--config-file", "fit.yaml", "--num-gpus", count, *options]
        command += ["OUTPUT_DIR", tmp_path / str(count)]
        subprocess.run([sys.executable, *map(str, command)], check=True, timeout=DEADLINE)
    one, two = (pseudo_boxes(tmp_path / name) for name in "12")
    assert list(one) == list(two)
    np.testing.assert_allclose(
        *([row for boxes in x.values() for row in boxes] for x in (one, two)), atol=1e-4
    )
    torch.testing.assert_close(weights(tmp_path / "1"), weights(tmp_path / "2"), atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize(("large", "side"), [(0.0, 112), (99.0, 160)])
def test_only_a_run_with_large_objects_trains_and_predicts_smaller(
    sam_calls, toy, tmp_path, monkeypatch, large, side
):
    monkeypatch.setattr("detectron2_ext.engine.training_size.LARGE_PATCHES", large)
    monkeypatch.setattr(
        "detectron2_ext.engine.training_job.prediction_side",
        lambda cfg, *_: sorted(cfg.INPUT.SIDES_TRAIN)[-2],
    )
    run = fit(toy["train"], tmp_path / "run")
    assert yaml.safe_load((run / "config.yaml").read_text())["INPUT"]["SIDES_TEST"] == [side]
    saved = json.loads((run / "eval/train/detections.json").read_text())
    scores = [row["score"] for row in saved if row["image_id"] == "train_0000"]
    photo = toy["train"].parents[2] / "JPEGImages/train_0000.jpg"
    assert cpe_wsod.Detector(run)(photo).scores.tolist() == pytest.approx(scores, abs=1e-4)

"""A fit from release 0.1.0. If a change breaks this, it breaks users' stored runs too."""

import json

import numpy as np
import pytest
import torch

from cpe_wsod import Detector
from cpe_wsod.cli import main
from detectron2_ext import runs

# The options with which it was fitted
OPTIONS = [
    *("MODEL.DEVICE", "cpu", "MODEL.PRECISION", "fp32", "MODEL.BACKBONE.TIMM_NAME", "test_vit"),
    *("MODEL.BACKBONE.WEIGHTS", "", "INPUT.SIDES_TRAIN", "160", "INPUT.SIDES_TEST", "160"),
    *("SOLVER.MIN_ITER", "2", "SOLVER.WARMUP_ITERS", "2", "SOLVER.CHECKPOINT_PERIOD", "6", "LOG_PERIOD", "2"),
    *("DATASETS.PRECOMPUTED_PROPOSAL_TOPK_TRAIN", "50", "DATASETS.PRECOMPUTED_PROPOSAL_TOPK_TEST", "50"),
    *("WSOD.MAPCONTRAST.HIDDEN", "8", "WSOD.MAPCONTRAST.WIDTH", "4", "TEST.DETECTIONS_PER_IMAGE", "10"),
]


def detections(folder):
    return json.loads((folder / "detections.json").read_text())


def assert_same_boxes(rows, stored):
    for key in ("file_name", "category_name"):
        assert [row[key] for row in rows] == [row[key] for row in stored]
    np.testing.assert_allclose([row["bbox"] for row in rows], [row["bbox"] for row in stored], atol=0.05)
    np.testing.assert_allclose([row["score"] for row in rows], [row["score"] for row in stored], rtol=2e-3)


def test_it_predicts_the_boxes_that_it_stored(fit_run_1, tmp_path):
    main(["predict", str(fit_run_1), str(tmp_path / "photos/tags.csv"), "--output", str(tmp_path / "found")])
    assert_same_boxes(detections(tmp_path / "found"), detections(fit_run_1 / "eval/tags"))


@pytest.mark.parametrize("name", ["1.jpg", "7.png"])
def test_its_detector_has_its_scores_and_thresholds(fit_run_1, tmp_path, name):
    detector = Detector(fit_run_1)
    stored = [row["score"] for row in detections(fit_run_1 / "eval/tags") if row["file_name"] == name]
    assert detector(tmp_path / "photos" / name).scores.tolist() == pytest.approx(stored, rel=2e-3)
    assert detector.thresholds == json.loads((fit_run_1 / "eval/thresholds.json").read_text())["classes"]


def test_an_interrupted_fit_goes_on_to_the_same_boxes(fit_run_1, tmp_path):
    stored = detections(fit_run_1 / "eval/tags")
    (fit_run_1 / "model_final.pth").unlink()
    main(["fit", str(tmp_path / "photos/tags.csv"), "--output", str(fit_run_1), "--set", *OPTIONS])
    assert_same_boxes(detections(fit_run_1 / "eval/tags"), stored)


def test_each_of_its_files_is_recognised(fit_run_1):
    assert set(runs.our_files(fit_run_1)) == {path for path in fit_run_1.rglob("*") if path.is_file()}


def test_it_can_be_made_longer_twice_and_keeps_its_way_of_reading_images(fit_run_1, tmp_path):
    command = ["fit", str(tmp_path / "photos/tags.csv"), "--output", str(fit_run_1), "--set", *OPTIONS]
    for epochs in (5, 6):
        main([*command, "SOLVER.EPOCHS", str(epochs), "SOLVER.CHECKPOINTS_KEPT", "1"])
        assert torch.load(fit_run_1 / "model_final.pth")["updates"] == epochs * 8 // 4
        assert runs.settings(fit_run_1)["INPUT.STRETCH_16_BIT"] is False
    assert runs.checkpoints(fit_run_1) == [fit_run_1 / "model_final.pth"]


def test_it_knows_its_training_images_although_its_checkpoint_lists_none(fit_run_1, tmp_path):
    def evaluate(*options):
        command = ["train", "--config-file", str(fit_run_1 / "config.yaml"), "--eval-only"]
        main([*command, "DATASETS.TEST", str(tmp_path / "photos"), *options])
        return json.loads((fit_run_1 / "eval/photos/dataset.json").read_text())

    assert "may be among them" in evaluate()["warnings"][0]
    about = evaluate("DATASETS.TRAIN", str(tmp_path / "photos/tags.csv"))
    assert about["trained_on"] and about["overlap"] == 8


def test_its_report_is_written_again_with_its_pictures(fit_run_1):
    galleries = json.loads((fit_run_1 / "eval/tags/galleries.json").read_text())
    (fit_run_1 / "report.html").unlink()
    main(["report", str(fit_run_1)])
    page = (fit_run_1 / "report.html").read_text()
    assert galleries and all(picture["jpeg"] in page for each in galleries.values() for picture in each)

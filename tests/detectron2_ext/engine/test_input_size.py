"""The choice of a test side, with a stand-in for a model that loses boxes below some size."""

import numpy as np
import pytest
import torch

from cpe_core.models.postprocess import ScoredBoxes
from cpe_wsod import CONFIGS
from detectron2_ext.config import load_config
from detectron2_ext.data.dataset import Record
from detectron2_ext.engine import input_size, mapper
from detectron2_ext.engine.build import build_model
from detectron2_ext.engine.feature_cache import NO_CACHES
from detectron2_ext.engine.loader import Item
from detectron2_ext.evaluation.detections import Detections
from tests.tiny_fit import TINY_FIT


@pytest.fixture
def choose(monkeypatch):
    """Runs the choice with `box(side, tag)` as each image's detection. It also gives the sides that ran."""

    def run(box, *options, tags=(0,) * 200 + (1,) * 200 + (2,)):
        options = [*TINY_FIT, "INPUT.SIDES_TRAIN", "160,224,320,448", *options]
        cfg = load_config("fit.yaml", options, CONFIGS).clone()
        cfg.DATASETS.update(CLASSES=("a", "b", "c"), CATEGORY_IDS=(1, 2, 3))
        model, sides = build_model(cfg), []

        def detect(sample):
            sides.append(side := max(sample.views[0].size))
            tag = int(sample.file_name)
            return (
                ScoredBoxes(torch.tensor([box(side, tag)]).float(), torch.ones(1), torch.tensor([tag])),
            ) * 2

        monkeypatch.setattr(model, "detect", detect)
        monkeypatch.setattr(mapper, "read_views", lambda *_: [])
        records = [Record(i, str(i), str(tag), (tag,), 500, 400, f"{i:032}") for i, tag in enumerate(tags)]
        return input_size.prediction_side(cfg, model, NO_CACHES, [Item(r, None, 0) for r in records]), sides

    return run


def test_only_the_second_largest_side_is_tried(choose):
    side, sides = choose(lambda *_: [0, 0, 99, 99])
    assert side == 320 and sides == [x for x in (448, 320) for _ in range(input_size.IMAGES)]


def test_a_side_that_loses_the_rarest_class_is_refused(choose):
    assert choose(lambda side, tag: [0, 0, 10, 10] if side == 320 and tag == 2 else [0, 0, 99, 99])[0] == 448


def test_looser_boxes_count_as_a_loss(choose):
    assert choose(lambda side, _: [0, 0, 100, 100 if side > 400 else 60])[0] == 448
    assert choose(lambda side, _: [0, 0, 100, 100 if side > 400 else 90])[0] == 320


def test_the_answer_is_before_the_zoom(choose):
    assert choose(lambda side, _: [0, 0, 9, 9 if side > 600 else 1], "INPUT.ZOOM", "2")[0] == 320


def test_without_enough_evidence_the_full_side_stays(choose, monkeypatch):
    assert choose(lambda *_: [0, 0, 9, 9], tags=(0, 1, 2))[0] == 448
    monkeypatch.setattr(input_size, "IMAGES", 2)  # which cannot cover three classes
    assert choose(lambda *_: [0, 0, 9, 9]) == (448, [])


def test_no_side_is_tried_that_the_model_has_not_trained_on(choose):
    assert choose(lambda *_: [0, 0, 9, 9], "INPUT.SIDES_TRAIN", "448") == (448, [])


def test_mean_ap_of_a_worked_case():
    box, other = [0.0, 0, 10, 10], [20.0, 20, 30, 30]
    targets = [Detections(np.array([box, other, box]), np.ones(3), np.array([0, 0, 1]))]
    # Class 0: true, a duplicate, true. Class 1 has no detection.
    detections = [Detections(np.array([box, box, other]), np.array([0.9, 0.8, 0.7]), np.zeros(3, int))]
    assert input_size.mean_ap(targets, detections, 0.5) == pytest.approx(100 * (1 / 2 + 2 / 3 / 2) / 2)

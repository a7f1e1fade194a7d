"""A head that finds its own boxes and reads the image's pixels, through every way of running a model."""

import json
from unittest.mock import patch

import numpy as np
import pytest
import torch
from PIL import Image

from cpe_core.contract import ContractError, check_part
from cpe_core.models.detector import DetectionModel
from cpe_core.parts import PARTS, Head, Output
from cpe_wsod import Detector
from cpe_wsod.cli import main
from detectron2_ext.data.images import inspect_images
from detectron2_ext.data.load import load_dataset
from detectron2_ext.utils.errors import InputError
from tests.runs import train


class LeftQuarter(Head):
    """Gives the left quarter of its view as its one box."""

    needs_proposals, needs_image = False, True

    def __init__(self, sizes):
        super().__init__()
        self.logits = torch.nn.Parameter(torch.zeros(sizes.classes))

    def forward(self, bag):
        height, width = bag.image.shape[:2]
        scores = self.logits.sigmoid()
        losses = {} if bag.labels is None else {"loss_tags": (scores - bag.labels).square().mean()}
        return Output(scores[None], losses, torch.tensor([[0, 0, width / 4, height]]))


@pytest.fixture
def dense(options, tmp_path, monkeypatch):
    """Call it to train the head, with a cache of its own."""
    monkeypatch.setenv("CPE_CACHE", str(tmp_path / "cache"))
    with patch.dict(PARTS, LeftQuarter=LeftQuarter):
        settings = ("WSOD.HEAD", "LeftQuarter", "INPUT.SIDES_TRAIN", 128, "INPUT.SIDES_TEST", 128)
        yield lambda *more: train(options, *settings, *more, config="fit.yaml")[0]


def test_it_gets_pixels_and_ids_beside_cached_features_and_no_proposals(dense, toy, monkeypatch):
    bags, computed = [], []
    forward, compute = LeftQuarter.forward, DetectionModel.feature_map
    monkeypatch.setattr(LeftQuarter, "forward", lambda self, bag: bags.append(bag) or forward(self, bag))
    monkeypatch.setattr(DetectionModel, "feature_map", lambda *args: computed.append(1) or compute(*args))
    dense("DATASETS.TEST", "")
    records = {record.cache_key: record for record in inspect_images(load_dataset(str(toy["train"])).records)}
    assert len(computed) == 12 and sorted(bag.image_id for bag in bags) == sorted(records)
    for bag in bags:
        expected = Image.open(records[bag.image_id].path).resize((128, 96), Image.Resampling.BILINEAR)
        assert bag.boxes.shape == (0, 4) and np.array_equal(bag.image, expected)


def test_views_are_concatenated_and_nothing_is_searched(dense, toy, tmp_path, monkeypatch):
    monkeypatch.setattr(
        "detectron2_ext.proposals.search.selective_search", lambda *_: pytest.fail("a search")
    )
    run, photo = dense("TEST.AUG.FLIP", True), toy["val"].parents[2] / "JPEGImages/val_0000.jpg"
    both_sides = [[0, 0, 40, 120], [120, 0, 160, 120]]
    np.testing.assert_allclose(np.unique(Detector(run)(photo).boxes.round(2), axis=0), both_sides)
    main(["predict", str(run), str(toy["val"]), "--output", str(tmp_path / "predicted")])
    for folder in (run / "eval/val", tmp_path / "predicted"):
        rows = json.loads((folder / "detections.json").read_text())
        assert len(rows) == 5 * 3 * 2 and {round(row["bbox"][0]) for row in rows} == {0, 120}
    main(["export", str(run), str(toy["val"]), "--format", "coco", "--output", str(tmp_path / "exported")])
    exported = json.loads(next((tmp_path / "exported/annotations").glob("*.json")).read_text())
    assert {round(row["bbox"][2]) for row in exported["annotations"]} == {40}
    assert not (tmp_path / "cache/proposals").exists()


def test_a_proposal_file_is_refused_in_training(dense):
    with pytest.raises(InputError, match="PROPOSAL_FILES_TEST has no effect"):
        dense("DATASETS.PROPOSAL_FILES_TEST", "boxes.pkl")


def test_the_contract_knows_such_a_head():
    class WithoutBoxes(LeftQuarter):
        def forward(self, bag):
            output = super().forward(bag)
            return Output(output.scores, output.losses)

    check_part(LeftQuarter)
    with pytest.raises(ContractError, match=r"at test time.*Output\.boxes is missing"):
        check_part(WithoutBoxes)

from dataclasses import replace

import numpy as np
import pytest
import torch

from cpe_core.geometry import iou
from cpe_core.methods.mil import MIL
from cpe_core.methods.oicr import OICR
from cpe_core.parts import Sizes
from cpe_wsod import CONFIGS
from detectron2_ext.config import load_config
from detectron2_ext.data.dataset import Record
from detectron2_ext.engine.build import build_model
from detectron2_ext.engine.mapper import Mapper
from tests.runs import TINY
from tests.strategies import random_bag

STAGES = {"loss_refine1", "loss_refine2", "loss_refine3"}
LOSSES = {
    "wsddn": set(),
    "oicr": STAGES,
    "pcl": STAGES,
    "mist": STAGES | {"loss_box1", "loss_box2", "loss_box3"},
    "oicr_regression": STAGES | {"loss_refine4", "loss_box4"},
}
PROPOSALS = np.array([[20.0, 20, 60, 50], [50, 10, 100, 70]])


def build(name, *options):
    cfg = load_config(f"methods/{name}.yaml", [*TINY, "DATASETS.CLASSES", "[a, b, c]", *options], CONFIGS)
    return cfg, build_model(cfg)


def sample(cfg, model, proposals, tags=(0, 2)):
    pixels = np.random.default_rng(0).integers(0, 256, (90, 120, 3), np.uint8)
    return Mapper(cfg, model, model.training)(Record(0, "", "", tags, 120, 90), proposals, 0, pixels)


@pytest.mark.parametrize("plugins", [(), ("WSOD.PLUGINS", "CPE")])
@pytest.mark.parametrize("name", LOSSES)
def test_each_method_trains_and_detects_with_one_and_two_proposals(name, plugins):
    cfg, model = build(name, *plugins)
    for count, tags in ((1, (0, 2)), (2, (0, 2)), (2, ())):
        model.train().zero_grad()
        losses = model([sample(cfg, model, PROPOSALS[:count], tags)])
        assert set(losses) == LOSSES[name] | {"loss_image"} | ({"loss_cpe"} if plugins else set())
        sum(losses.values()).backward()
        assert all(p.grad.isfinite().all() for p in model.parameters() if p.requires_grad)
        (detections,) = model.eval()([sample(cfg, model, PROPOSALS[:count])])
        assert len(detections.scores) == 3 * count


@pytest.mark.parametrize("option", ["regression_branch", "regress_stages"])
def test_regression_moves_foreground_to_its_seed(option):
    torch.manual_seed(0)
    boxes = torch.tensor([[20.0, 20, 60, 60], [26, 22, 68, 60], [90, 60, 120, 90]])
    bag = replace(random_bag(3, (0,)), boxes=boxes, features=torch.eye(3))

    class First(OICR):
        def select(self, bag, scores):
            return super().select(bag, torch.eye(3, 4))

    head = MIL(Sizes(4, 3, 5), First(), [], **{option: True})
    optimizer = torch.optim.SGD(head.parameters(), 0.5)
    for _ in range(40):
        optimizer.zero_grad()
        sum(head(bag).losses.values()).backward()
        optimizer.step()
    moved = head(replace(bag, labels=None)).boxes
    assert iou(boxes[1:2], boxes[:1]) < 0.7 and (iou(moved[:2], boxes[:1]) > 0.97).all()


def test_regressed_boxes_come_back_through_scaled_and_flipped_views():
    cfg, model = build("oicr_regression")
    regressors = model.eval().head.refinement.regressors.requires_grad_(False)
    regressors.weight.zero_()
    regressors.bias.copy_(torch.tensor([1.0, 2, 0, 0]))  # right by a tenth, down by a fifth
    whole = sample(cfg, model, PROPOSALS[:1])
    assert [view.flip for view in whole.views] == [False, True, False, True]
    for view, image in zip(whole.views, whole.images, strict=True):
        boxes, _ = model.score(replace(whole, views=[view], images=[image]))
        assert boxes[0].tolist() == pytest.approx([16, 26, 56, 56] if view.flip else [24, 26, 64, 56])
    assert model.score(whole)[0][0].tolist() == pytest.approx([20, 26, 60, 56])

from dataclasses import replace

import pytest
import torch

from cpe_core.assignment import Seeds
from cpe_core.geometry import iou
from cpe_core.parts import Sizes
from detectron2_ext.modeling.fast_rcnn import IGNORED, FastRCNN
from tests.strategies import random_bag

# Near the pseudo box, a part of it, and an object that the teacher missed
BOXES = torch.tensor([[26.0, 22, 68, 60], [20, 20, 40, 40], [90, 60, 120, 90]])
PSEUDO = Seeds(torch.tensor([[20.0, 20, 60, 60]]), torch.tensor([2]), torch.ones(1))
NONE = Seeds(*(x[:0] for x in PSEUDO))
SIZES, BACKGROUND = Sizes(4, 3, 5), 4


def bag_of(tags, pseudo):
    features = torch.eye(3, requires_grad=True)
    return replace(random_bag(3, tags), boxes=BOXES, features=features, pseudo_boxes=pseudo)


@pytest.mark.parametrize(
    ("tags", "pseudo", "ignore_iou", "classes"),
    [
        ((2,), PSEUDO, 0.1, [2, BACKGROUND, IGNORED]),
        ((2,), PSEUDO, 0.0, [2, BACKGROUND, BACKGROUND]),
        ((2,), NONE, 0.1, [IGNORED] * 3),
        ((), NONE, 0.1, [BACKGROUND] * 3),
    ],
)
def test_what_the_teacher_missed_is_not_learned_as_background(tags, pseudo, ignore_iou, classes):
    head, bag = FastRCNN(SIZES, ignore_iou=ignore_iou), bag_of(tags, pseudo)
    assert head.match(bag, pseudo)[0].tolist() == classes
    sum(head(bag).losses.values()).backward()
    assert bag.features.grad.any(1).tolist() == [c != IGNORED for c in classes]
    assert all(p.grad.isfinite().all() for p in head.parameters())


def test_it_learns_the_pseudo_box_and_its_class():
    torch.manual_seed(0)
    head, bag = FastRCNN(SIZES), bag_of((2,), PSEUDO)
    optimizer = torch.optim.SGD(head.parameters(), 1.0)
    for step in range(80):
        optimizer.param_groups[0]["lr"] = 1 - step / 80
        optimizer.zero_grad()
        sum(head(bag).losses.values()).backward()
        optimizer.step()
    output = head(replace(bag, labels=None, pseudo_boxes=None))
    assert output.scores[0, 2] > 0.9 and output.scores[1].sum() < 0.1
    assert iou(output.boxes[:1], PSEUDO.boxes) > 0.97

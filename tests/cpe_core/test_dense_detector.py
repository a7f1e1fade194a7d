from copy import deepcopy
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given

from cpe_core.assignment import Seeds
from cpe_core.contract import check_part
from cpe_core.fit.dense_detector import DenseDetector
from cpe_core.fit.dense_network import centre_offsets, dense_losses, match
from cpe_core.fit.edge_refiner import BINS, Edges
from cpe_core.geometry import iou, patch_centres
from cpe_core.parts import Bag, Sizes
from tests.strategies import random_boxes, seeds

SIDE, STRIDE, CHANNELS = 96, 8, 12


def scene():
    """Two rectangles of random classes. A patch's features tell only which class covers most of it."""
    boxes = random_boxes(2, SIDE - 8, SIDE // 2 - 8, smallest=14).round() + torch.tensor(
        [[4, 4] * 2, [52, 4] * 2]
    )
    classes, kinds = torch.randint(2, (2,)), torch.full((SIDE, SIDE), 2)
    for (x1, y1, x2, y2), label in zip(boxes.long().tolist(), classes, strict=True):
        kinds[y1:y2, x1:x2] = label
    image = torch.tensor([[220, 60, 40], [40, 200, 90], [90, 90, 90]], dtype=torch.uint8)[kinds]
    coarse = F.avg_pool2d(F.one_hot(kinds, 3).permute(2, 0, 1).float(), STRIDE).argmax(0)
    features = F.one_hot(coarse, 3).permute(2, 0, 1).repeat(CHANNELS // 3, 1, 1).float()
    labels = torch.zeros(2).index_fill(0, classes, 1)
    targets = Seeds(boxes, classes, torch.ones(2))
    empty = torch.zeros(0, 4)
    return Bag(empty, empty, features, STRIDE, (SIDE, SIDE), labels, None, targets, image)


@pytest.fixture(scope="module")
def trained():
    torch.manual_seed(0)
    head = DenseDetector(Sizes(2, 0, CHANNELS), width=24, crops=4, candidates=8, contrast=False)
    optimizer = torch.optim.AdamW([weight for weight in head.parameters() if weight.requires_grad])
    for step in range(400):
        optimizer.param_groups[0]["lr"] = 6e-3 * (1 - step / 400)
        optimizer.zero_grad()
        sum(head(scene()).losses.values()).backward()
        optimizer.step()
    return head.eval()


@torch.no_grad()
def mean_iou(head):
    """Of each object with the best-scoring box in its half of the image; 0 if that has the wrong class."""
    torch.manual_seed(1)
    overlaps = []
    for bag in (scene() for _ in range(20)):
        output = head(replace(bag, labels=None, pseudo_boxes=None))
        on_right = output.boxes[:, 0::2].mean(1) > SIDE / 2
        for right, (box, label) in enumerate(zip(*bag.pseudo_boxes[:2], strict=True)):
            row, predicted = divmod(int((output.scores * (on_right == right)[:, None]).argmax()), 2)
            overlaps.append(float(iou(box[None], output.boxes[row, None])) * (predicted == label))
    return sum(overlaps) / len(overlaps)


def test_it_learns_and_the_refiner_beats_the_grid(trained, monkeypatch):
    refined = mean_iou(trained)
    monkeypatch.setattr(trained, "refine_passes", 0)
    assert refined > 0.88 and 0.55 < mean_iou(trained) < refined - 0.05


@torch.no_grad()
def test_given_proposals_take_the_place_of_its_own(trained):
    torch.manual_seed(2)
    bag = scene()
    box, label = bag.pseudo_boxes.boxes[:1], bag.pseudo_boxes.classes[0]
    output = trained(replace(bag, boxes=torch.cat([box + 1, torch.tensor([[0.0, 0, 4, 4]])]), labels=None))
    assert len(output.boxes) == 2 and iou(output.boxes[:1], box) > 0.85
    assert output.scores[0, label] > 0.3 and output.scores[1].max() < 0.1


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
def test_on_cuda_it_trains_and_finds_the_same_boxes(trained):
    head, bag = deepcopy(trained).cuda(), scene()
    tensors = {name: value.cuda() for name, value in vars(bag).items() if torch.is_tensor(value)}
    moved = Bag(**vars(bag) | tensors | {"pseudo_boxes": Seeds(*(x.cuda() for x in bag.pseudo_boxes))})
    with torch.no_grad():
        there, here = head(replace(moved, labels=None)), trained(replace(bag, labels=None))
    torch.testing.assert_close(
        *(x.boxes[x.scores.amax(1).argmax()].cpu() for x in (there, here)), atol=0.5, rtol=0
    )
    sum(head.train()(moved).losses.values()).backward()
    assert head.project.weight.grad.isfinite().all() and head.project.weight.grad.any()


def test_it_keeps_the_contract():
    check_part(DenseDetector, width=12, paste=1.0)


@given(seeds)
def test_each_patch_learns_at_most_one_box_and_lies_in_it(seed):
    torch.manual_seed(seed)
    targets = Seeds(random_boxes(4, 9, 12, smallest=0.2), torch.randint(3, (4,)), torch.ones(4))
    centres = patch_centres(9, 12)
    matches = match(
        torch.randn(108, 3), random_boxes(108, 9, 12), targets, centre_offsets(targets.boxes, centres)
    )
    assert len(matches.patches.unique()) == len(matches.patches) > 0
    boxes, points = targets.boxes[matches.boxes], centres[matches.patches]
    assert ((points > boxes[:, :2] - 0.52) & (points < boxes[:, 2:] + 0.52)).all()


def test_an_ignored_patch_is_a_negative_only_inside_a_pseudo_box():
    centres, logits = patch_centres(1, 40), torch.zeros(40, 1, requires_grad=True)
    targets = Seeds(torch.tensor([[0.0, 0, 20, 1]]), torch.tensor([0]), torch.ones(1))
    ignore_mask = (torch.arange(40) < 30)[:, None]
    dense_losses(logits, targets.boxes.expand(40, 4), centres, targets, ignore_mask, torch.ones(1))[
        0
    ].backward()
    signs = logits.grad[:, 0].sign().tolist()
    assert signs[:5] == [1] * 5 and signs[5:15] == [-1] * 10 and signs[20:] == [0] * 10 + [1] * 10


def test_edges_count_inward_from_each_side():
    bins = torch.tensor([[0, 5, 2, 11]])
    edges = Edges(100.0 * F.one_hot(bins, BINS), torch.tensor([[10.0, 20, 10 + BINS, 20 + 2 * BINS]]))
    assert edges.boxes().tolist() == [pytest.approx([10.5, 31, 10 + BINS - 2.5, 20 + 2 * BINS - 23])]
    assert edges.loss(edges.boxes()) == pytest.approx(0, abs=1e-3) and edges.confidence() == 1

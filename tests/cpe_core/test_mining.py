from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from cpe_core.assignment import Seeds, assign
from cpe_core.methods.oicr import OICR
from tests.strategies import random_bag, seeds


def test_worked_assignment():
    boxes = torch.tensor([[0.0, 0, 10, 10], [0, 0, 10, 5], [0, 0, 10, 4], [0, 0, 9, 1], [50, 50, 60, 61]])
    chosen = Seeds(
        torch.tensor([[0.0, 0, 10, 10], [50, 50, 60, 60]]), torch.tensor([2, 0]), torch.tensor([0.5, 0.25])
    )
    targets = assign(boxes, chosen, background=3)
    assert targets.classes.tolist() == [2, 2, 3, 3, 0]
    assert targets.weights.tolist() == [0.5, 0.5, 0.5, 0, 0.25]


def test_the_stronger_tag_keeps_a_contested_proposal():
    bag = random_bag(3, tags=(0, 2), classes=3)
    scores = torch.tensor([[0.6, 1.0, 0.9], [0.1, 1.0, 0.8], [0.2, 1.0, 0.0]])
    chosen = OICR().select(bag, scores)
    assert chosen.classes.tolist() == [2, 0]
    assert chosen.scores.tolist() == pytest.approx([0.9, 0.2])
    assert torch.equal(chosen.boxes, bag.boxes[[0, 2]])


@given(seeds, st.integers(1, 8), st.sets(st.integers(0, 3), min_size=1))
def test_every_tag_gets_a_seed_whatever_the_order_of_proposals(seed, count, tags):
    torch.manual_seed(seed)
    bag, scores, order = random_bag(count, tags), torch.rand(count, 4), torch.randperm(count)
    chosen = OICR().select(bag, scores)
    assert sorted(chosen.classes.tolist()) == sorted(tags)
    assert len(chosen.boxes.unique(dim=0)) == min(count, len(tags))
    torch.testing.assert_close(OICR().select(replace(bag, boxes=bag.boxes[order]), scores[order]), chosen)

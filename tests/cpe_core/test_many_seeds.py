import math
from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from cpe_core.assignment import Targets
from cpe_core.methods.mist import MIST
from cpe_core.methods.pcl import PCL, top_group
from tests.reference import miners as plain
from tests.strategies import random_bag, seeds

MINERS = [PCL(), MIST(), MIST(thinning="any_better")]
tag_sets = st.sets(st.integers(0, 3), min_size=1)


def along_a_line(lefts, tags=(0,)):
    """A bag of 10 x 10 boxes. Two that are d apart have IoU (10 - d) / (10 + d)."""
    boxes = torch.tensor([[x, 0.0, x + 10, 10] for x in lefts])
    return replace(random_bag(len(lefts), tags), boxes=boxes)


def assert_seeds(chosen, bag, expected):
    rows, scores = zip(*expected, strict=True)
    assert torch.equal(chosen.boxes, bag.boxes[list(rows)])
    assert chosen.scores.tolist() == pytest.approx(scores)


@pytest.mark.parametrize(
    ("scores", "top"),
    [
        ([0.0, 0.1, 0.5, 0.55, 0.9, 1.0], [4, 5]),
        ([0.0, 0.3, 0.3, 0.3, 0.74, 1.0], [4, 5]),  # 0.74 starts in the middle group, and moves
        ([0.2, 0.2, 0.2], [0, 1, 2]),
        ([1e-30, 3e-30], [1]),
        ([0.0], [0]),
    ],
)
def test_worked_top_groups(scores, top):
    assert top_group(torch.tensor(scores), 3).nonzero()[:, 0].tolist() == top


def test_a_pcl_centre_has_most_links_and_its_best_neighbours_score():
    bag = along_a_line([0, 3, 6, 50, 70, 90])
    scores = torch.tensor([[0.98], [0.9], [0.92], [0.95], [0.5], [0.0]])
    assert_seeds(PCL().select(bag, scores), bag, [(1, 0.98), (3, 0.95)])
    assert_seeds(PCL(centres=1).select(bag, scores), bag, [(1, 0.98)])


def test_worked_pcl_loss():
    probabilities = torch.tensor([[0.8, 0.2], [0.2, 0.8], [0.9, 0.1], [0.75, 0.25], [0.5, 0.5]])
    classes, weights, seed = [0, 0, 0, 1, 1], [0.5, 0.5, 0.2, 0.5, 0.0], [0, 0, 2, 0, 1]
    targets = Targets(*map(torch.tensor, (classes, weights, seed)), torch.zeros(5, 4))
    expected = -(1.0 * math.log(0.5) + 0.2 * math.log(0.9) + 0.5 * math.log(0.25)) / 5
    assert PCL().loss(probabilities.log(), targets).item() == pytest.approx(expected)


def test_pcl_learns_from_a_bag_whose_probability_rounds_to_zero():
    bag, logits = along_a_line([0, 1]), torch.tensor([[-200.0, 0], [-200, 0]], requires_grad=True)
    loss = PCL().loss(logits, PCL().assign(bag, PCL().select(bag, torch.ones(2, 1)), 1))
    loss.backward()
    assert loss.item() == pytest.approx(200) and (logits.grad[:, 0] < 0).all()


@pytest.mark.parametrize(("thinning", "rows"), [("greedy", [0, 2]), ("any_better", [0])])
def test_only_mists_released_rule_lets_a_dropped_box_drop_another(thinning, rows):
    bag = along_a_line([0, 5, 10, *range(100, 440, 20)])  # 15% of 20 is the first three
    scores = torch.linspace(1, 0, 20)[:, None]
    assert_seeds(MIST(thinning=thinning).select(bag, scores), bag, [(i, scores[i].item()) for i in rows])


def test_mist_ignores_nothing():
    bag = along_a_line([0, 100])
    targets = MIST().assign(bag, MIST().select(bag, torch.tensor([[0.5], [0.25]])), 1)
    assert (targets.classes.tolist(), targets.weights.tolist()) == ([0, 1], [0.5, 0.5])


@given(seeds, st.integers(1, 120), st.sampled_from([1, 8]))
def test_one_tag_matches_the_plain_references(seed, count, skew):
    torch.manual_seed(seed)
    bag, scores = random_bag(count, (1,)), torch.rand(count, 4) ** skew
    lists = bag.boxes.tolist(), scores[:, 1].tolist()
    assert_seeds(PCL().select(bag, scores), bag, plain.pcl(*lists))
    for thinning in ("greedy", "any_better"):
        assert_seeds(MIST(thinning=thinning).select(bag, scores), bag, plain.mist(*lists, thinning))


@given(seeds, st.integers(1, 60), tag_sets)
def test_the_pcl_loss_matches_the_plain_reference(seed, count, tags):
    torch.manual_seed(seed)
    bag, logits = random_bag(count, tags), torch.randn(count, 5)
    targets = PCL().assign(bag, PCL().select(bag, torch.rand(count, 4)), 4)
    expected = plain.pcl_loss(logits.softmax(1).tolist(), *(x.tolist() for x in targets[:3]))
    assert PCL().loss(logits, targets).item() == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("miner", [*MINERS, MIST(top_share=1.0)])
def test_the_stronger_tag_keeps_a_contested_proposal_and_leaves_the_next(miner):
    bag = along_a_line([0, 50], tags=(0, 1))
    chosen = miner.select(bag, torch.tensor([[0.6, 0.9], [0.2, 0.9]]))
    assert chosen.classes.tolist() == [1, 0]
    assert_seeds(chosen, bag, [(0, 0.9), (1, 0.2)])


@pytest.mark.parametrize("miner", MINERS)
@given(seeds, st.integers(1, 40), tag_sets)
def test_tags_that_agree_get_their_own_seeds_whatever_the_order_of_proposals(miner, seed, count, tags):
    torch.manual_seed(seed)
    bag, order = random_bag(count, tags), torch.randperm(count)
    scores = torch.rand(count, 1) * torch.rand(4)
    chosen = miner.select(bag, scores)
    assert set(chosen.classes.tolist()) == tags
    assert len(chosen.boxes.unique(dim=0)) == (len(chosen.boxes) if count >= len(tags) else count)
    torch.testing.assert_close(miner.select(replace(bag, boxes=bag.boxes[order]), scores[order]), chosen)

from dataclasses import replace

import pytest
import torch
from hypothesis import given

from cpe_core.dcpe import sequences
from cpe_core.methods.cpe import CPE
from cpe_core.parts import Bag, Sizes
from tests.reference import dcpe as reference
from tests.strategies import random_bag, seeds

ALL = ("R2L", "L2R", "B2T", "T2B")
START = {"directions": ALL, "rescale": "proposals", "merge": "sum", "gain": 3.0, "normalise": True}
SWITCHES = [
    {},
    *({"directions": (direction,)} for direction in ALL),
    {"shared": False, "merge": "product", "gain": 1.0, "normalise": False},
    {"shared": False, "attention": False, "decoder": "none"},
    {"cell": "gru", "query": "mean", "rescale": "classes"},
    {"cell": "rnn", "decoder": "sigmoid", "rescale": "none", "merge": "concat", "t": 2.0, "alpha": 0.3},
]


@pytest.mark.parametrize("switches", SWITCHES, ids=str)
def test_values_and_gradients_match_the_one_box_reference(switches):
    torch.manual_seed(0)
    options = START | switches
    plugin = CPE(Sizes(4, 6, 5), hidden=8, **options).double()
    for parameter in plugin.parameters():  # away from the special starting values
        parameter.data += 0.3 * torch.randn_like(parameter)
    bag = random_bag(6)
    borders = torch.tensor([[0.0, 0, 128, 96], [0, 20, 30, 96], [90, 0, 128, 17]])
    feature_map = bag.feature_map.double().requires_grad_()
    bag = replace(bag, boxes=torch.cat([bag.boxes, borders]).double(), feature_map=feature_map)
    bag.labels = bag.labels.double()
    logits, probe = torch.randn(2, 2, 9, 4, dtype=torch.float64).requires_grad_()

    fused, losses = plugin(bag, logits)
    known = ("directions", "t", "alpha", "rescale", "merge", "gain", "normalise")
    expected, loss = reference.cpe(plugin, bag, logits, **{k: options[k] for k in known if k in options})

    torch.testing.assert_close(fused, expected)
    torch.testing.assert_close(sum(losses.values()), loss, rtol=1e-5, atol=0, check_dtype=False)
    inputs = [feature_map, logits, *plugin.parameters()]
    ours = torch.autograd.grad((fused * probe).sum() + sum(losses.values()), inputs)
    theirs = torch.autograd.grad((expected * probe).sum() + loss, inputs)
    torch.testing.assert_close(ours, theirs, rtol=1e-5, atol=1e-6)
    assert ours[0].abs().sum() > 0


@given(seeds)
def test_mirroring_swaps_what_opposite_encoders_read(seed):
    torch.manual_seed(seed)
    bag = random_bag()
    bag.boxes[0] = torch.tensor([0.0, 16, 40, 96])  # on two borders and on the grid
    x1, y1, x2, y2 = bag.boxes.T
    left, right, top, bottom = sequences(bag, ALL, 4.0, 7, 2, True, False).unbind(1)

    mirrored = replace(
        bag, boxes=torch.stack([128 - x2, y1, 128 - x1, y2], 1), feature_map=bag.feature_map.flip(2)
    )
    torch.testing.assert_close(sequences(mirrored, ALL[:2], 4.0, 7, 2, True, False).unbind(1), (right, left))
    upturned = replace(
        bag, boxes=torch.stack([x1, 96 - y2, x2, 96 - y1], 1), feature_map=bag.feature_map.flip(1)
    )
    torch.testing.assert_close(sequences(upturned, ALL[2:], 4.0, 7, 2, True, False).unbind(1), (bottom, top))


def test_steps_run_through_the_box_and_out_into_the_strip():
    ramp = torch.arange(20.0).expand(1, 20, 20)  # each cell holds its column
    bag = Bag(torch.tensor([[6.0, 6, 13, 13]]), torch.zeros(1, 0), ramp, 1, (20, 20))
    steps = sequences(bag, ("R2L", "L2R"), 3.5, 7, 2, True, False)[:, :, 0, 0]
    assert steps.T.tolist() == [[12, 11, 10, 9, 8, 7, 6, 5, 4], [6, 7, 8, 9, 10, 11, 12, 13, 14]]


def test_an_empty_strip_reads_as_zeros_on_every_border():
    bag = Bag(torch.tensor([[0.0, 0, 64, 48]]), torch.zeros(1, 0), torch.ones(1, 6, 8), 8, (48, 64))
    assert sequences(bag, ALL, 4.0, 7, 2, True, False)[7:].abs().sum() == 0
    assert sequences(bag, ALL, 4.0, 7, 2, False, False)[7:, 0].min() == 1


def test_the_scale_of_the_features_changes_no_contrast():
    torch.manual_seed(0)
    plugin, bag = CPE(Sizes(4, 6, 5)), random_bag(6)
    louder = replace(bag, feature_map=50 * bag.feature_map)
    torch.testing.assert_close(plugin.explain(louder), plugin.explain(bag), rtol=0, atol=1e-3)


@pytest.mark.parametrize("shared", [False, True])
def test_before_training_a_whole_object_has_more_contrast_than_its_part(shared):
    torch.manual_seed(0)
    plane = torch.zeros(1, 40, 40)
    plane[:, 10:30, 10:30] = 1
    bag = Bag(torch.tensor([[10.0, 10, 30, 30], [16, 16, 24, 24]]), torch.zeros(2, 0), plane, 1, (40, 40))
    plugin = CPE(Sizes(20, 0, 1), shared=shared, rescale="none")
    whole, part = plugin.contrast(plugin.encode(bag)).mean((0, 1))
    assert whole > 5 * part

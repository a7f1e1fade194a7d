from dataclasses import replace

import pytest
import torch
from hypothesis import given

from cpe_core import dcpe
from cpe_core.contract import check_part
from cpe_core.methods.cpe import CPE
from cpe_core.parts import Bag, Sizes
from cpe_core.readings import channel_mean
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
    {"reads": "projection", "projections": 2},
    {"reads": "projection", "normalise": False, "directions": ALL[1:3]},
    {"reads": "class_maps", "shared_scores": True},
    {
        "reads": "class_maps",
        "classes_read": 1,
        "decoder": "sigmoid",
        "normalise": False,
        "directions": ALL[:1],
    },
    {"reads": "class_maps", "classes_read": 9, "rescale": "classes", "shared": False, "directions": ALL[2:3]},
]
READS = ("channel_mean", "projection", "class_maps")


def sequences(bag, directions, t=4.0, mask_empty=True):
    """[9, D, 7, N] of the channel mean."""
    return dcpe.sequences(channel_mean(bag), bag, directions, t, 7, 2, mask_empty)[:, :, 0]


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
    left, right, top, bottom = sequences(bag, ALL).unbind(1)

    mirrored = replace(
        bag, boxes=torch.stack([128 - x2, y1, 128 - x1, y2], 1), feature_map=bag.feature_map.flip(2)
    )
    torch.testing.assert_close(sequences(mirrored, ALL[:2]).unbind(1), (right, left))
    upturned = replace(
        bag, boxes=torch.stack([x1, 96 - y2, x2, 96 - y1], 1), feature_map=bag.feature_map.flip(1)
    )
    torch.testing.assert_close(sequences(upturned, ALL[2:]).unbind(1), (bottom, top))


def test_steps_run_through_the_box_and_out_into_the_strip():
    ramp = torch.arange(20.0).expand(1, 20, 20)  # each cell holds its column
    bag = Bag(torch.tensor([[6.0, 6, 13, 13]]), torch.zeros(1, 0), ramp, 1, (20, 20))
    steps = sequences(bag, ("R2L", "L2R"), 3.5)[:, :, 0, 0]
    assert steps.T.tolist() == [[12, 11, 10, 9, 8, 7, 6, 5, 4], [6, 7, 8, 9, 10, 11, 12, 13, 14]]


def test_an_empty_strip_reads_as_zeros_on_every_border():
    bag = Bag(torch.tensor([[0.0, 0, 64, 48]]), torch.zeros(1, 0), torch.ones(1, 6, 8), 8, (48, 64))
    assert sequences(bag, ALL)[7:].abs().sum() == 0
    assert sequences(bag, ALL, mask_empty=False)[7:, 0].min() == 1


@pytest.mark.parametrize("reads", READS)
def test_the_scale_of_the_features_changes_no_contrast(reads):
    torch.manual_seed(0)
    plugin, bag = CPE(Sizes(4, 6, 5), reads=reads), random_bag(6)
    for parameter in plugin.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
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


@given(seeds)
def test_a_monotone_start_ranks_boxes_by_the_step_at_their_edge(seed):
    torch.manual_seed(seed)
    feature_map = torch.zeros(1, 30, 150)
    boxes = torch.tensor([[8.0 + 30 * i, 8, 22 + 30 * i, 22] for i in range(5)])
    for i, (x1, y1, x2, y2) in enumerate(boxes.int()):
        feature_map[:, y1:y2, x1:x2] = 0.5 * i
    bag = Bag(boxes, torch.zeros(5, 0), feature_map, 1, (30, 150))
    contrast = CPE(Sizes(3, 0, 1), start_monotone=True, normalise=False).explain(bag)
    assert (contrast.diff(dim=1) > 0).all()


def test_every_weight_learns_after_a_monotone_start():
    torch.manual_seed(0)
    plugin, bag = CPE(Sizes(4, 6, 5), start_monotone=True), random_bag()
    optimizer = torch.optim.SGD(plugin.parameters(), 0.1)
    for _ in range(2):  # the attention's query has no gradient until its value layer has moved
        fused, losses = plugin(bag, torch.randn(2, 12, 4))
        (fused.square().mean() + losses["loss_cpe"]).backward()
        optimizer.step()
    assert all(parameter.grad.any() for parameter in plugin.parameters())


def test_a_projection_starts_as_the_papers_reading():
    contrasts = []
    for reads in READS[:2]:
        torch.manual_seed(0)
        contrasts.append(CPE(Sizes(4, 6, 5), reads=reads).explain(random_bag()))
    assert torch.equal(*contrasts)


def test_class_maps_learn_from_tags_to_box_each_class_apart():
    torch.manual_seed(0)
    boxes = torch.tensor([[4.0, 4, 18, 18], [24, 4, 38, 18], [4, 4, 38, 18], [8, 8, 14, 14]])

    def scene(*tags):
        """Class 0 fills the first box in channel 0, and class 1 the second in channel 1."""
        feature_map = torch.zeros(3, 24, 44)
        feature_map[2] = 1
        for tag in tags:
            feature_map[tag, 4:18, 4 + 20 * tag : 18 + 20 * tag] = 1
        labels = torch.tensor([float(c in tags) for c in range(2)])
        return Bag(boxes, torch.zeros(4, 0), feature_map, 1, (24, 44), labels)

    plugin = CPE(Sizes(2, 0, 3), reads="class_maps", start_monotone=True, classes_read=1)
    optimizer = torch.optim.SGD(plugin.class_activation.parameters(), 0.5)
    for tags in [(), (0,), (1,), (0, 1)] * 10:
        optimizer.zero_grad()
        plugin(scene(*tags), torch.zeros(2, 4, 2))[1]["loss_class_maps"].backward()
        optimizer.step()
    assert plugin.explain(replace(scene(0, 1), labels=None)).mean(0).argmax(0).tolist() == [0, 1]
    assert plugin.encode(replace(scene(1), labels=None)).classes.tolist() == [1]


@pytest.mark.parametrize("reads", READS[1:])
def test_our_readings_keep_the_contract(reads):
    check_part(CPE, reads=reads)

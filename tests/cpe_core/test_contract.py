from dataclasses import replace

import pytest
import torch
from torch import nn

import detectron2_ext.modeling  # noqa: F401 (both register built-in components)
from cpe_core.contract import ContractError, check_part
from cpe_core.methods.oicr import OICR
from cpe_core.parts import PARTS, Head, Output, ScorePlugin


@pytest.mark.parametrize("name", sorted(PARTS))
def test_every_registered_part_keeps_the_contract(name):
    before = torch.get_rng_state()
    check_part(PARTS[name])
    assert torch.equal(torch.get_rng_state(), before)


class Scorer(Head):
    """A sound head, until `spoil` changes its output."""

    def __init__(self, sizes, *, spoil=lambda bag, output: output):
        super().__init__()
        self.spoil, self.layer = spoil, nn.Linear(sizes.features, sizes.classes)

    def forward(self, bag):
        scores = self.layer(bag.features).sigmoid()
        losses = {} if bag.labels is None else {"loss_tags": (scores.amax(0) - bag.labels).square().mean()}
        return self.spoil(bag, Output(scores, losses))


class Picker(OICR):
    def __init__(self, *, spoil=None):
        super().__init__()
        self.spoil = spoil

    def select(self, bag, scores):
        return self.spoil(bag, super().select(bag, scores))


class Shifter(ScorePlugin):
    def __init__(self, sizes, *, spoil=None):
        super().__init__()
        self.spoil, self.shift = spoil, nn.Parameter(torch.zeros(sizes.classes))

    def forward(self, bag, logits):
        return self.spoil(bag, logits + self.shift)


@pytest.mark.filterwarnings("ignore:std")
@pytest.mark.parametrize(
    ("part", "spoil", "message"),
    [
        (Scorer, lambda b, o: o.scores, "must return an Output, not Tensor"),
        (Scorer, lambda b, o: replace(o, scores=o.scores.T), r"scores is \[4, 30\], and must be \[30, 4\]"),
        (Scorer, lambda b, o: replace(o, scores=o.scores / o.scores.std(0)), "one proposal: .* not finite"),
        (Scorer, lambda b, o: replace(o, boxes=b.boxes[:, :2]), "shape of Output.boxes"),
        (Scorer, lambda b, o: replace(o, losses={}), "there is no loss"),
        (Scorer, lambda b, o: replace(o, losses={"x": o.scores.sum(0)}), r"shape of x is \[4\]"),
        (Scorer, lambda b, o: replace(o, losses={"x": o.scores.sum().detach()}), "no loss has a gradient"),
        (Scorer, lambda b, o: replace(o, losses={"x": o.scores[:, b.tags].mean()}), "no tags: x is not fin"),
        (Scorer, lambda b, o: replace(o, losses={"x": (0 * o.scores).sqrt().sum()}), "gradient of layer"),
        (Scorer, lambda b, o: replace(o, scores=o.scores * b.labels), "without labels: it raised TypeError"),
        (Picker, lambda b, s: tuple(s), "must be Seeds, not tuple"),
        (Picker, lambda b, s: s._replace(classes=s.classes + 1), r"but the tags are \[0, 2\]"),
        (Picker, lambda b, s: s._replace(classes=s.classes.float()), "must be int64"),
        (Picker, lambda b, s: s._make(x[:0] for x in s), "at least one seed"),
        (Picker, lambda b, s: s._replace(boxes=b.boxes[[0, 1]]), "one proposal: it raised IndexError"),
        (Shifter, lambda b, x: x, r"must return \(logits, losses\)"),
        (Shifter, lambda b, x: (x[0], {}), "shape of the logits"),
        (Shifter, lambda b, x: (x.detach(), {"x": b.features.sum()}), "shift gets no gradient"),
        (Shifter, lambda b, x: (x, {"x": x.sum()}), "without labels: there must be no losses"),
        (Shifter, lambda b, x: (x + (b.feature_map @ torch.ones(16)).mean(), {}), "bf16 feature map"),
    ],
)
def test_a_broken_part_is_named_with_its_fault(part, spoil, message):
    with pytest.raises(ContractError, match=f"^{part.__name__}, .*{message}"):
        check_part(part, spoil=spoil)


def test_a_wrong_class_or_option_is_named():
    with pytest.raises(ContractError, match="Linear, when built: it is not a Miner"):
        check_part(nn.Linear)
    with pytest.raises(ContractError, match=r"no option ignore.*ignore_iou"):
        check_part(OICR, ignore=0.2)


def test_prepare_comes_first_and_gets_training_bags():
    calls = []

    class Prepared(Scorer):
        def prepare(self, bags):
            calls.append([(b.labels is not None, b.saliency.shape == b.feature_map.shape[1:]) for b in bags])

    check_part(Prepared, spoil=lambda bag, output: calls.append("forward") or output)
    assert set(calls[0]) == {(True, True)} and set(calls[1:]) == {"forward"}

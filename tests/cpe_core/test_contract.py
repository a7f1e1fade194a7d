from dataclasses import replace

import pytest
import torch
from torch import nn

import detectron2_ext.modeling  # noqa: F401 (both register built-in components)
from cpe_core.contract import ContractError, check_part
from cpe_core.methods.oicr import OICR
from cpe_core.parts import PARTS, Head, Memory, Output, ScorePlugin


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


class Keeper(ScorePlugin):
    """Calls `during` in each training forward pass, `after` after each step, and `testing` at test time."""

    def __init__(self, sizes, *, during=None, after=None, testing=lambda self: 0):
        super().__init__()
        self.during, self.after, self.testing = during, after, testing
        self.layer, self.norm = nn.Linear(sizes.features, 1), nn.BatchNorm2d(sizes.channels)
        self.teacher = nn.LSTM(2, 2).requires_grad_(False)
        self.bank, self.memory = nn.Buffer(torch.zeros(sizes.features)), Memory()
        self.calls, self.seen, self.generator = 0, {"ids": []}, torch.Generator()

    def forward(self, bag, logits):
        if not self.training:
            return logits + self.testing(self), {}
        bag.record(self, mean=bag.features.mean(0))
        if self.during:
            self.during(self, bag)
        return logits + self.layer(bag.features) + self.norm(bag.feature_map[None].float()).mean(), {}

    def after_step(self, step):
        if self.after:
            self.after(self, step.records[0].values["mean"])


@pytest.mark.parametrize(
    ("during", "name"),
    [
        (lambda self, bag: self.bank.lerp_(bag.features.detach().mean(0), 0.1), "bank"),
        (lambda self, bag: self.teacher.bias_ih_l0.data.mul_(0.99), "teacher.bias_ih_l0"),
        (lambda self, bag: setattr(self, "calls", self.calls + 1), "calls"),
        (lambda self, bag: setattr(self, "previous", bag.features), "previous"),
        (lambda self, bag: self.seen["ids"].append(bag.image_id), "seen"),
        (lambda self, bag: self.memory.update({bag.image_id: 1}), "memory"),
        (lambda self, bag: torch.rand(1, generator=self.generator), "generator"),
    ],
)
def test_state_that_changes_in_a_forward_pass_is_named_with_the_remedy(during, name):
    with pytest.raises(ContractError, match=f"in training: the forward pass changes {name}\\. .*after_step"):
        check_part(Keeper, during=during)


@pytest.mark.parametrize(
    ("after", "message"),
    [
        (lambda self, x: self.seen.update(a=x), "changes seen, which a checkpoint would not restore"),
        (lambda self, x: setattr(self, "bank", torch.cat([self.bank, x])), "changes bank, which"),
        (lambda self, x: self.memory.update(a=[x.numpy()]), "memory holds a ndarray"),
    ],
)
def test_state_that_a_resume_would_lose_is_named(after, message):
    with pytest.raises(ContractError, match=f"after a step in training: .*{message}"):
        check_part(Keeper, after=after)


def test_batch_norms_and_saved_state_pass_but_test_time_may_not_read_a_memory():
    def after(self, x):
        self.bank = self.bank + x
        self.teacher.bias_ih_l0.mul_(0.99)
        self.memory["a"] = (x, 1)

    check_part(Keeper, after=after)
    with pytest.raises(ContractError, match="without labels: the scores depend on memory"):
        check_part(Keeper, after=after, testing=lambda self: torch.arange(4) * len(self.memory))


def test_what_prepare_learns_must_be_saved():
    class Prepared(Scorer):
        def prepare(self, bags):
            self.prior = sum(bag.labels for bag in bags)

    with pytest.raises(ContractError, match="in prepare: it changes prior"):
        check_part(Prepared)

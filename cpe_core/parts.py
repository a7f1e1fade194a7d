"""The three kinds of component that a method is made of, what they exchange, and their registry.

N proposals, C classes, S seeds. Boxes are x1 y1 x2 y2 in the pixels of the view. Each call sees one image.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor, nn

from .assignment import Seeds, Targets, assign
from .losses import refinement_loss

type Losses = dict[str, Tensor]


class Sizes(NamedTuple):
    """What a component needs to size its layers."""

    classes: int  # C
    features: int  # D, the width of Bag.features
    channels: int  # K, the depth of Bag.feature_map


class Record(NamedTuple):
    """What one call of `Bag.record` handed over."""

    image_id: str
    values: dict[str, Tensor]


class Step(NamedTuple):
    """An optimizer step that has just been taken."""

    iteration: int  # from 0
    max_iter: int  # the run's length
    records: list[Record]  # this component's, from the whole batch, in the batch's order


class Memory(dict):
    """A dict that checkpoints keep for a resume, if it is a component's attribute. A Detector's is empty.

    Its keys are strings or numbers. Its values are tensors, numbers, strings, or lists and dicts of them.
    """


@dataclass
class Bag:
    """One view of one image: in multiple instance learning, the bag whose instances are the proposals.

    It has at least one proposal, but for a head that sets `needs_proposals = False`. That gets only
    those that a user gives at test time.
    """

    boxes: Tensor  # [N, 4]
    features: Tensor  # [N, D] float32; D is 0 when the config has no box head
    feature_map: Tensor  # [K, H, W] in the backbone's precision
    stride: int
    image_size: tuple[int, int]  # height, width
    labels: Tensor | None = None  # [C] 0 or 1; None at test time
    saliency: Tensor | None = None  # [H, W] with mean 1: where the backbone looks, if it can tell
    pseudo_boxes: Seeds | None = None  # in training, for a head that sets `needs_teacher`
    image: Tensor | None = None  # uint8 RGB [height, width, 3], for a head that sets `needs_image`
    image_id: str | None = None  # in training: a key for the image's content, the same in every view
    fully_boxed: bool = False  # a user drew `pseudo_boxes`, so the image has no other objects
    file_name: str = ""
    flipped: bool = False  # the view is mirrored left to right
    # In an iteration's forward pass only:
    iteration: int | None = None  # from 0
    max_iter: int | None = None  # the run's length
    second: "Bag | None" = None  # another view with the same proposals, given `needs_second_view`
    records: list[tuple["Component", Record]] = field(default_factory=list, repr=False)  # see `record`

    @cached_property
    def tags(self) -> Tensor:
        """[T] the indices of the tagged classes."""
        assert self.labels is not None, "a bag has tags only in training"
        return self.labels.nonzero()[:, 0]

    def record(self, component: "Component", /, **values: Tensor) -> None:
        """Hand detached copies of `values` to the `component`'s next `after_step`."""
        if self.iteration is not None:
            copies = {name: torch.as_tensor(value).detach().clone() for name, value in values.items()}
            self.records.append((component, Record(self.image_id or self.file_name, copies)))


@dataclass
class Output:
    """A head's result. One that needs no proposals gives M `boxes` of its own, and `scores` [M, C]."""

    scores: Tensor  # [N, C]
    losses: Losses = field(default_factory=dict)
    boxes: Tensor | None = None  # [N, 4] when the head moves the proposals
    seeds: Seeds | None = None  # the current pseudo boxes, for the logs


class Registrable(nn.Module):
    """The base of all that `register` takes: the components, and MapBackbone."""


class Component(Registrable):
    """What a Miner, a ScorePlugin and a Head have in common."""

    needs_second_view = False  # True when it reads Bag.second

    def after_step(self, step: Step) -> None:
        """Called without gradients after each optimizer step, with the same `step` in every process.

        Only here may a component change its state: each process's forward passes see just a shard of a batch.
        """


class Miner(Component):
    """Chooses the seeds, or pseudo ground-truth boxes, that supervise a refinement stage."""

    def select(self, bag: Bag, scores: Tensor) -> Seeds:
        """Seeds from the previous stage's `scores` [N, C]. The bag has at least one tag."""
        raise NotImplementedError

    def assign(self, bag: Bag, seeds: Seeds, background: int) -> Targets:
        return assign(bag.boxes, seeds, background)

    def loss(self, logits: Tensor, targets: Targets) -> Tensor:
        """The loss of one stage's `logits` [N, C + 1]."""
        return refinement_loss(logits, targets.classes, targets.weights)


class ScorePlugin(Component):
    """Adjusts the two streams' logits before their softmaxes."""

    def forward(self, bag: Bag, logits: Tensor) -> tuple[Tensor, Losses]:
        """`logits` [2, N, C] are the classification and the detection stream. No losses at test time."""
        raise NotImplementedError


class Head(Component):
    """Scores an image's proposals, and in training gives the losses."""

    needs_teacher = False  # True when it learns from Bag.pseudo_boxes
    needs_proposals = True  # False when it finds its own boxes: then none are searched for or read
    needs_image = False  # True when it reads Bag.image
    calibrated = False  # True when a score is roughly the chance that its box is right

    def prepare(self, bags: Iterable[Bag]) -> None:
        """Called once, without gradients, before a new run's first iteration.

        `bags` are the training images in random order, and each is made only when it is read.
        """

    def forward(self, bag: Bag) -> Output:
        raise NotImplementedError


KINDS_IN_WORDS = "a Miner, a ScorePlugin, a Head or a MapBackbone"
PARTS: dict[str, type[nn.Module]] = {}


def registered(kind: type) -> list[str]:
    """The registered names of this `kind`, such as Miner."""
    return [name for name, part in PARTS.items() if issubclass(part, kind)]


def register[P: type[nn.Module]](part: P) -> P:
    """Make a Miner, ScorePlugin, Head or MapBackbone available to configs under its class name.

    A component's constructor may ask for `sizes`, and a head's for `miner` and `plugins` too. A backbone's
    may ask for `freeze_at`. Keyword-only arguments become config keys.
    """
    if not issubclass(part, Registrable):
        raise TypeError(f"{part.__name__} is not {KINDS_IN_WORDS}")
    if part.__name__ in PARTS:
        raise ValueError(f"a component named {part.__name__} is already registered")
    PARTS[part.__name__] = part
    return part

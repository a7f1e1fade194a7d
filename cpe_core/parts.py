"""The three kinds of component that a method is made of, what they exchange, and their registry.

N proposals, C classes, S seeds. Boxes are x1 y1 x2 y2 in the pixels of the view. Each call sees one image.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from torch import Tensor, nn

from .assignment import Seeds, Targets, assign
from .losses import refinement_loss

type Losses = dict[str, Tensor]


class Sizes(NamedTuple):
    """What a component needs to size its layers."""

    classes: int  # C
    features: int  # D, the width of Bag.features
    channels: int  # K, the depth of Bag.feature_map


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

    @cached_property
    def tags(self) -> Tensor:
        """[T] the indices of the tagged classes."""
        assert self.labels is not None, "a bag has tags only in training"
        return self.labels.nonzero()[:, 0]


@dataclass
class Output:
    """A head's result. One that needs no proposals gives M `boxes` of its own, and `scores` [M, C]."""

    scores: Tensor  # [N, C]
    losses: Losses = field(default_factory=dict)
    boxes: Tensor | None = None  # [N, 4] when the head moves the proposals
    seeds: Seeds | None = None  # the current pseudo boxes, for the logs


class Miner(nn.Module):
    """Chooses the seeds, or pseudo ground-truth boxes, that supervise a refinement stage."""

    def select(self, bag: Bag, scores: Tensor) -> Seeds:
        """Seeds from the previous stage's `scores` [N, C]. The bag has at least one tag."""
        raise NotImplementedError

    def assign(self, bag: Bag, seeds: Seeds, background: int) -> Targets:
        return assign(bag.boxes, seeds, background)

    def loss(self, logits: Tensor, targets: Targets) -> Tensor:
        """The loss of one stage's `logits` [N, C + 1]."""
        return refinement_loss(logits, targets.classes, targets.weights)


class ScorePlugin(nn.Module):
    """Adjusts the two streams' logits before their softmaxes."""

    def forward(self, bag: Bag, logits: Tensor) -> tuple[Tensor, Losses]:
        """`logits` [2, N, C] are the classification and the detection stream. No losses at test time."""
        raise NotImplementedError


class Head(nn.Module):
    """Scores an image's proposals, and in training gives the losses."""

    needs_teacher = False  # True when it learns from Bag.pseudo_boxes
    needs_proposals = True  # False when it finds its own boxes: then none are searched for or read
    needs_image = False  # True when it reads Bag.image

    def prepare(self, bags: Iterable[Bag]) -> None:
        """Called once, without gradients, before a new run's first iteration.

        `bags` are the training images in random order, and each is made only when it is read.
        """

    def forward(self, bag: Bag) -> Output:
        raise NotImplementedError


PARTS: dict[str, type[nn.Module]] = {}


def register[P: type[nn.Module]](part: P) -> P:
    """Make a Miner, ScorePlugin or Head available to configs under its class name.

    Its constructor may ask for `sizes`, and a head's for `miner` and `plugins` too.
    Its keyword-only arguments become config keys.
    """
    if not issubclass(part, Miner | ScorePlugin | Head):
        raise TypeError(f"{part.__name__} is not a Miner, a ScorePlugin or a Head")
    if part.__name__ in PARTS:
        raise ValueError(f"a component named {part.__name__} is already registered")
    PARTS[part.__name__] = part
    return part

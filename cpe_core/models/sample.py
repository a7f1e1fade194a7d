"""The detector's input: views of an image, with its proposals and, in training, its supervision."""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from ..assignment import Seeds
from ..geometry import clipped
from ..parts import Component, Record

SHORTEST_SIDE = 32  # a sliver of an image still gets a feature map


@dataclass(frozen=True)
class View:
    """An image resized and perhaps flipped horizontally. Sizes are height, width."""

    original: tuple[int, int]
    size: tuple[int, int]
    flip: bool

    @staticmethod
    def of(original: tuple[int, int], longest_side: int, flip: bool, multiple: int = 1) -> "View":
        """The view whose longest side is `longest_side`, with both sides rounded to a `multiple`."""
        scale = longest_side / max(original)
        height, width = (round(max(side * scale, SHORTEST_SIDE) / multiple) * multiple for side in original)
        return View(original, (height, width), flip)

    def from_original(self, boxes: Tensor) -> Tensor:
        return _move(boxes, self.original, self.size, self.flip)

    def to_original(self, boxes: Tensor) -> Tensor:
        return _move(boxes, self.size, self.original, self.flip)


@dataclass
class Sample:
    """One image as the detector takes it: one or two views in training, and any number at test time.

    Each list of tensors has an entry for every view, or is empty, but a second view in training has no
    `roi_features`. Boxes are x1 y1 x2 y2 in original pixels.
    """

    file_name: str
    views: list[View]
    proposals: Tensor  # [N, 4]; N is 0 for a head that needs none
    images: list[Tensor] = field(default_factory=list)  # uint8 RGB [H, W, 3]
    # Cached results of frozen layers, which are then not run:
    feature_maps: list[Tensor] = field(default_factory=list)  # of DetectionModel.frozen_map
    roi_features: list[Tensor] = field(default_factory=list)  # of BoxHead.roi_features
    # In training only:
    tags: Tensor | None = None  # [T] int64 class indices
    pseudo_boxes: Seeds | None = None
    fully_boxed: bool = False  # see Bag.fully_boxed
    image_id: str | None = None  # see Bag.image_id
    seed: int = 0  # for the random numbers of the forward pass
    # The trainer sets these two, and reads the third. See Bag.
    iteration: int | None = None
    max_iter: int | None = None
    records: list[tuple[Component, Record]] = field(default_factory=list)


def _move(boxes: Tensor, old: tuple[int, int], new: tuple[int, int], flip: bool) -> Tensor:
    """`boxes` [N, 4] from a frame of size `old` to one of size `new`, clipped to it."""
    x, y = boxes[:, 0::2] * (new[1] / old[1]), boxes[:, 1::2] * (new[0] / old[0])
    return clipped(torch.stack([new[1] - x.flip(1) if flip else x, y], 2).flatten(1), new)

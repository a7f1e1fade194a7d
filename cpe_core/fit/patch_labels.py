"""Labelled patches for the class maps, from an image's chosen masks or drawn boxes. G boxes, P = H * W."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ..assignment import Seeds
from ..geometry import area, patch_centres
from .dense_network import centre_offsets

PATCHES = 128  # from each image
CORE = 0.75  # the middle of a box, by this fraction of its sides, is taken to lie on the object


def from_masks(seeds: Seeds, coverage: Tensor, foreground: Tensor, background: int) -> tuple[Tensor, Tensor]:
    """PATCHES patches drawn at random, and their classes. `coverage` [G, P] holds the masks of the `seeds`.

    About a third lie in the masks. The rest are `background`, and are seldom drawn where the tagged classes'
    `foreground` [H, W] is high, as that may be an object that got no box.
    """
    classes = torch.full((foreground.numel(),), background)
    for index in seeds.scores.argsort(stable=True):  # the best mask comes last, and keeps its patches
        classes[coverage[index]] = seeds.classes[index]
    in_masks = classes < background
    chances = torch.where(
        in_masks, 1 / in_masks.sum(), (2 - 1.6 * (foreground.flatten() > 0.5)) / len(classes)
    )
    patches = chances.multinomial(PATCHES, replacement=True)
    return patches, classes[patches]


def from_boxes(drawn: Seeds, grid: Sequence[int], background: int) -> tuple[Tensor, Tensor]:
    """The same for boxes as fractions of a `grid` of H x W patches. The smaller of two keeps its patches."""
    height, width = grid
    boxes = drawn.boxes * torch.tensor([width, height] * 2)
    offsets = centre_offsets(boxes, patch_centres(height, width))
    nearest = offsets == offsets.amin(1, keepdim=True)
    in_any = (offsets <= 1).any(0).float()
    return from_masks(drawn._replace(scores=-area(boxes)), (offsets <= CORE) | nearest, in_any, background)

"""From a few seeds to a target for every proposal."""

from typing import NamedTuple

import torch
from torch import Tensor

from .geometry import iou


class Seeds(NamedTuple):
    """S pseudo ground-truth boxes of one image."""

    boxes: Tensor  # [S, 4]
    classes: Tensor  # [S] int64
    scores: Tensor  # [S]


class Targets(NamedTuple):
    """What a refinement stage is to predict for each of N proposals."""

    classes: Tensor  # [N] int64; C is background
    weights: Tensor  # [N]
    seed: Tensor  # [N] int64, the index of the seed that each proposal overlaps most
    boxes: Tensor  # [N, 4] that seed's box


def assign(
    boxes: Tensor, seeds: Seeds, background: int, foreground_iou: float = 0.5, ignore_iou: float = 0.1
) -> Targets:
    """Give each of `boxes` [N, 4] the score of its nearest seed as weight, and its class if near enough."""
    overlap, nearest = iou(boxes, seeds.boxes).max(1)
    classes = torch.where(overlap >= foreground_iou, seeds.classes[nearest], background)
    return Targets(classes, seeds.scores[nearest] * (overlap >= ignore_iou), nearest, seeds.boxes[nearest])


def all_background(boxes: Tensor, background: int) -> Targets:
    """The targets of an image without tags."""
    zeros = boxes.new_zeros(len(boxes), dtype=torch.int64)
    return Targets(zeros + background, boxes.new_ones(len(boxes)), zeros, boxes)

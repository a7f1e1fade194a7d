"""Box arithmetic. Boxes are x1 y1 x2 y2 in continuous pixels, in float32."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

SIDES = ("left", "right", "top", "bottom")


def strips(boxes: Tensor, image_size: tuple[int, int], t: float = 4.0) -> Tensor:
    """The strips that extend `boxes` [N, 4], as [4, N, 4] in the order of SIDES (Eq. 5).

    A strip reaches w^2 / (h t) sideways or h^2 / (w t) up or down, and stops at the image's border.
    """
    height, width = image_size
    x1, y1, x2, y2 = boxes.unbind(-1)
    w, h = (x2 - x1).clamp(min=1e-6), (y2 - y1).clamp(min=1e-6)
    dx, dy = w * w / (h * t), h * h / (w * t)
    left = ((x1 - dx).clamp(min=0), y1, x1, y2)
    right = (x2, y1, (x2 + dx).clamp(max=width), y2)
    top = (x1, (y1 - dy).clamp(min=0), x2, y1)
    bottom = (x1, y2, x2, (y2 + dy).clamp(max=height))
    return torch.stack(left + right + top + bottom).unflatten(0, (4, 4)).transpose(1, 2)


def is_empty(boxes: Tensor) -> Tensor:
    """[...] True where a box [..., 4] is thinner than a hundredth of a pixel, which is rounding."""
    return (boxes[..., 2:] - boxes[..., :2]).amin(-1) < 0.01


def covered_cells(boxes: Tensor, stride: int) -> Tensor:
    """[..., 4] the first and last column and row of the cells that each box touches.

    Unlike ROIPool's own rounding, this treats left and right alike.
    """
    first = (boxes[..., :2] / stride).floor()
    last = (boxes[..., 2:] / stride).ceil() - 1
    return torch.cat([first, last.maximum(first)], -1)


def area(boxes: Tensor) -> Tensor:
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def intersection(a: Tensor, b: Tensor) -> Tensor:
    """[A, B] the area shared by each of `a` [A, 4] and each of `b` [B, 4]."""
    w = a[:, None, 2].minimum(b[:, 2]) - a[:, None, 0].maximum(b[:, 0])
    h = a[:, None, 3].minimum(b[:, 3]) - a[:, None, 1].maximum(b[:, 1])
    return w.clamp(min=0) * h.clamp(min=0)


def iou(a: Tensor, b: Tensor) -> Tensor:
    """[A, B]; 0 between boxes without area."""
    shared = intersection(a, b)
    return shared / (area(a)[:, None] + area(b) - shared).clamp(min=1e-12)


def giou(a: Tensor, b: Tensor) -> Tensor:
    """[N] the generalised IoU (Rezatofighi et al., 2019) of each of `a` [N, 4] with its row of `b`."""
    low, high = a.minimum(b), a.maximum(b)
    shared = (low[:, 2:] - high[:, :2]).clamp(min=0).prod(1)
    union, hull = area(a) + area(b) - shared, (high[:, 2:] - low[:, :2]).prod(1)
    return shared / (union + 1e-7) + union / (hull + 1e-7) - 1


def widened(boxes: Tensor, fraction: float) -> Tensor:
    """[N, 4] with a margin of `fraction` of the width or height on each side."""
    margin = (boxes[:, 2:] - boxes[:, :2]) * fraction
    return boxes + torch.cat([-margin, margin], 1)


def clipped(boxes: Tensor, size: Sequence[int]) -> Tensor:
    """[N, 4] within a frame whose `size` is height, width."""
    return torch.stack([boxes[:, 0::2].clamp(0, size[1]), boxes[:, 1::2].clamp(0, size[0])], 2).flatten(1)


def voted(chosen: Tensor, boxes: Tensor, scores: Tensor, overlap: float) -> Tensor:
    """Each of `chosen` [S, 4] as the mean of the `boxes` [N, 4] within `overlap` IoU of it, weighted by
    the squares of its row of `scores` [S, N]. An `overlap` of 0 leaves them as they are.
    """
    if not overlap:
        return chosen
    weights = (iou(chosen, boxes) > overlap) * scores.square()
    total = weights.sum(1, keepdim=True)
    return torch.where(total > 1e-20, weights @ boxes / total, chosen)


def _centre_and_size(boxes: Tensor) -> tuple[Tensor, Tensor]:
    return (boxes[:, :2] + boxes[:, 2:]) / 2, (boxes[:, 2:] - boxes[:, :2]).clamp(min=1e-6)


def to_deltas(boxes: Tensor, targets: Tensor) -> Tensor:
    """[N, 4] the R-CNN offsets from `boxes` to `targets`, scaled by 10, 10, 5, 5."""
    (centre, size), (target_centre, target_size) = _centre_and_size(boxes), _centre_and_size(targets)
    return torch.cat([10 * (target_centre - centre) / size, 5 * (target_size / size).log()], 1)


def apply_deltas(boxes: Tensor, deltas: Tensor) -> Tensor:
    """[N, 4] the inverse of `to_deltas`."""
    centre, size = _centre_and_size(boxes)
    centre = centre + size * deltas[:, :2] / 10
    half = size * (deltas[:, 2:] / 5).clamp(max=math.log(64)).exp() / 2
    return torch.cat([centre - half, centre + half], 1)


def patch_centres(height: int, width: int, device: torch.device | None = None) -> Tensor:
    """[height * width, 2] the x and y of each cell's centre in a grid, row by row."""
    rows, columns = (torch.arange(size, device=device) + 0.5 for size in (height, width))
    return torch.cartesian_prod(rows, columns).flip(1)

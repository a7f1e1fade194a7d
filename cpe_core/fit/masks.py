"""An image's candidate masks: where to prompt for them, and what is kept of each. M masks, P points."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..cpu.nms import nms
from ..geometry import patch_centres

MIN_FOREGROUND = 0.04  # added to the foreground, so that objects which the class maps miss are prompted too
POINT_SPACING = 6.0  # patches: a point further than this from all others gains nothing more
MIN_PIXELS = 3
DUPLICATE_IOU = 0.9
SPECK = 0.15  # a mask loses its pieces that are smaller than this fraction of its largest


class Masks(NamedTuple):
    """Masks on a square S x S grid that is stretched over the whole image."""

    pixels: Tensor  # [M, S, S] bool
    boxes: Tensor  # [M, 4] x1 y1 x2 y2, as fractions of the image's width and height
    quality: Tensor  # [M] the segmenter's own estimate of each mask's IoU with an object
    stability: Tensor  # [M] the IoU of the mask cut at logit 1 with the mask cut at -1


def prompt_points(foreground: Tensor, count: int) -> Tensor:
    """`count` points [P, 2] that spread over `foreground` [H, W], as x and y from 0 to 1.

    Each is the patch with the largest product of foreground and distance from the earlier points.
    """
    height, width = foreground.shape
    positions = patch_centres(height, width)
    weights, distances = foreground.flatten().cpu() + MIN_FOREGROUND, torch.tensor(POINT_SPACING)
    points = []
    for _ in range(min(count, len(positions))):
        points.append(positions[(weights * distances).argmax()])
        distances = distances.minimum((positions - points[-1]).norm(dim=1))
    return torch.stack(points) / torch.tensor([width, height])


def mask_boxes(logits: Tensor) -> Tensor:
    """[M, 4] the boxes, from 0 to 1, of non-empty masks' `logits` [M, S, S].

    An edge lies where the logits cross 0 between two pixels, so it is finer than the grid.
    """
    columns, rows = logits.amax(1), logits.amax(2)
    profiles = torch.stack([columns, rows, columns.flip(1), rows.flip(1)], 1)  # each runs inward from a side
    first = (profiles > 0).byte().argmax(2, keepdim=True)
    inside, outside = profiles.gather(2, first), profiles.gather(2, (first - 1).clamp(min=0))
    crossing = first + 0.5 - inside / (inside - outside).clamp(min=1e-6)
    margins = torch.where(first > 0, crossing, 0)[..., 0] / logits.shape[2]
    return torch.cat([margins[:, :2], 1 - margins[:, 2:]], 1)


def distinct_masks(logits: Tensor, quality: Tensor) -> Masks:
    """The masks of `logits` [M, S, S] and `quality` [M], without empty ones, duplicates and specks."""
    from scipy import ndimage  # slow to import, and needed only in training

    filled = (logits > 0).sum((1, 2)) >= MIN_PIXELS
    logits, quality = logits[filled].float().cpu(), quality[filled].float().cpu()
    stability = (logits > 1).sum((1, 2)) / (logits > -1).sum((1, 2))
    kept = nms(mask_boxes(logits), quality * stability, DUPLICATE_IOU, len(logits))
    logits = logits[kept]
    for mask in logits.numpy():
        pieces, count = ndimage.label(mask > 0, np.ones((3, 3)))
        if count > 1:
            sizes = np.bincount(pieces.ravel())[1:]
            mask[np.append(False, sizes < SPECK * sizes.max())[pieces]] = -2
    return Masks(logits > 0, mask_boxes(logits), quality[kept], stability[kept])

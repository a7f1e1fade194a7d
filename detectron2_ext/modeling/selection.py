"""From scored proposals to detections."""

import torch
from detectron2.structures import Boxes, Instances
from torch import Tensor
from torchvision.ops import nms

from cpe_core.geometry import clipped, voted


def _instances(
    size: tuple[int, int], boxes: Tensor, scores: Tensor, rows: Tensor, classes: Tensor, vote: float
) -> Instances:
    found = Boxes(clipped(voted(boxes[rows], boxes, scores.T[classes], vote), size))
    return Instances(size, pred_boxes=found, scores=scores[rows, classes], pred_classes=classes)


def select(
    size: tuple[int, int],
    boxes: Tensor,
    scores: Tensor,
    threshold: float,
    overlap: float,
    limit: int,
    vote: float = 0.0,
) -> Instances:
    """The best `limit` of `boxes` [N, 4] and `scores` [N, C] above `threshold`, after NMS within each class.

    A box's fate depends only on better ones, so NMS reads no further down the ranking than it must.
    With `vote`, the boxes within that IoU of a kept one vote on its place.
    """
    rows, classes = (scores > threshold).nonzero().T
    order = scores[rows, classes].argsort(descending=True, stable=True)
    rows, classes = rows[order], classes[order]
    depth = 16 * limit
    while True:
        top = slice(depth)
        apart = boxes[rows[top]].double() + classes[top, None] * 2.0 * max(size)  # classes never overlap
        rank = -torch.arange(len(apart), dtype=apart.dtype, device=apart.device)
        keep = nms(apart, rank, overlap)[:limit]
        if len(keep) == limit or depth >= len(rows):
            return _instances(size, boxes, scores, rows[keep], classes[keep], vote)
        depth *= 4


def best_of_each_class(size: tuple[int, int], boxes: Tensor, scores: Tensor, vote: float = 0.0) -> Instances:
    """Each class's best box, whatever its score."""
    classes = torch.arange(scores.shape[1] if len(boxes) else 0, device=boxes.device)
    return _instances(size, boxes, scores, scores.argmax(0) if len(boxes) else classes, classes, vote)

"""How well a set of boxes, such as proposals, covers the ground truth."""

from collections.abc import Iterable, Sequence

import numpy as np

from detectron2_ext.data.dataset import Truth
from detectron2_ext.utils.boxes import iou


def recall(truth: Sequence[Truth], boxes: Iterable[np.ndarray], threshold: float = 0.5) -> float:
    """The percentage of non-difficult objects that a box of their image overlaps by over `threshold`.

    `boxes` gives [N, 4] for each image. The result is NaN when there is no such object.
    """
    covered = total = 0
    for ground_truth, image_boxes in zip(truth, boxes, strict=True):
        objects = ground_truth.boxes[~ground_truth.difficult]
        covered += int((iou(objects, image_boxes) > threshold).any(axis=1).sum())
        total += len(objects)
    return 100 * covered / total if total else float("nan")

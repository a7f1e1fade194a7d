"""Box geometry in NumPy.

Boxes are continuous x1 y1 x2 y2, so plain IoU equals the VOC devkit's IoU of inclusive pixels.
"""

import numpy as np


def to_xywh(boxes: np.ndarray) -> np.ndarray:
    """[N, 4] -> [N, 4] as COCO's x y w h, in float64, from which float32 corners come back whole."""
    boxes = np.asarray(boxes, np.float64).reshape(-1, 4)
    return np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]])


def area(boxes: np.ndarray) -> np.ndarray:
    """[..., 4] -> [...]"""
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def intersection(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Shared areas: [N, 4] and [M, 4] -> [N, M]."""
    width = np.minimum(a[:, None, 2], b[:, 2]) - np.maximum(a[:, None, 0], b[:, 0])
    height = np.minimum(a[:, None, 3], b[:, 3]) - np.maximum(a[:, None, 1], b[:, 1])
    return np.maximum(width, 0) * np.maximum(height, 0)


def iou(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Intersection over union: [N, 4] and [M, 4] of any number type -> [N, M] float64."""
    a, b = (np.asarray(boxes, np.float64).reshape(-1, 4) for boxes in (a, b))
    shared = intersection(a, b)
    return shared / np.maximum(area(a)[:, None] + area(b) - shared, 1e-12)

"""The loops of COCO's evaluation: COCOeval's `evaluateImg` and `accumulate`, compiled."""

import numpy as np
from numba import njit

# Computed as pycocotools does, so that they are equal to the last bit.
IOUS = np.linspace(0.5, 0.95, 10)
RECALLS = np.linspace(0.0, 1.0, 101)
AREAS = np.array([[0, 1e10], [0, 32**2], [32**2, 96**2], [96**2, 1e10]])  # all, small, medium, large
MAX_DETECTIONS = (1, 10, 100)  # per image and class

# What became of one detection. For each range of areas there is a bit for each IoU threshold.
# A detection that is neither a true nor a false positive is ignored.
OUTCOME = np.dtype([("true", "u2", len(AREAS)), ("false", "u2", len(AREAS)), ("rank", "u2")])


@njit(cache=True)
def match_image(
    boxes: np.ndarray,
    labels: np.ndarray,
    order: np.ndarray,
    true_boxes: np.ndarray,
    true_labels: np.ndarray,
    true_areas: np.ndarray,
    crowd: np.ndarray,
    outcomes: np.ndarray,
    objects: np.ndarray,
) -> None:
    """Match one image's D detections to its G objects, greedily from the highest score down.

    `order` [D] sorts the detections by class and then by falling score. This fills `outcomes` [D], which
    starts as zeros, and adds the objects that count to `objects` [class, area].
    """
    count = len(true_labels)
    ignored = np.empty((len(AREAS), count), np.bool_)
    for size in range(len(AREAS)):
        for g in range(count):
            ignored[size, g] = crowd[g] or not AREAS[size, 0] <= true_areas[g] <= AREAS[size, 1]
            objects[true_labels[g], size] += not ignored[size, g]
    taken = np.zeros((len(AREAS), len(IOUS), count), np.bool_)
    candidates, overlaps = np.empty(count, np.int64), np.empty(count)

    rank = 0
    for position, d in enumerate(order):
        rank = rank + 1 if position and labels[d] == labels[order[position - 1]] else 0
        if rank >= MAX_DETECTIONS[-1]:
            continue
        outcome, box = outcomes[d], boxes[d]
        outcome["rank"] = rank
        near = 0
        for g in range(count):
            if true_labels[g] == labels[d]:
                candidates[near], overlaps[near] = g, _iou(box, true_boxes[g], crowd[g])
                near += overlaps[near] >= IOUS[0]
        for size in range(len(AREAS)):
            in_range = AREAS[size, 0] <= _area(box) <= AREAS[size, 1]
            for level in range(len(IOUS)):
                # The best free object. One that counts goes before one that is ignored; ties go to the last.
                best, best_key = -1, (False, 0.0)
                for i in range(near):
                    g = candidates[i]
                    key = (not ignored[size, g], overlaps[i])
                    if overlaps[i] >= IOUS[level] and not taken[size, level, g] and key >= best_key:
                        best, best_key = g, key
                if best >= 0:
                    taken[size, level, best] = not crowd[best]
                    if not ignored[size, best]:
                        outcome["true"][size] |= 1 << level
                elif in_range:
                    outcome["false"][size] |= 1 << level


@njit(cache=True)
def accumulate(outcomes: np.ndarray, objects: np.ndarray, ap: np.ndarray, recall: np.ndarray) -> None:
    """Fill one class's `ap` [area, IoU] and `recall` [area, IoU, limit], for the areas that have objects.

    `outcomes` run from the highest score down, and `objects` [area] counts the class's ground truth.
    """
    for size in range(len(AREAS)):
        if not objects[size]:
            continue
        for level in range(len(IOUS)):
            precision = np.zeros(objects[size] + 1)  # at each true positive; 0 past the last
            within_limit = np.zeros(len(MAX_DETECTIONS))
            true = false = 0
            for outcome in outcomes:
                false += outcome["false"][size] >> level & 1
                if outcome["true"][size] >> level & 1:
                    precision[true] = (true + 1) / (true + 1 + false)
                    true += 1
                    for i, limit in enumerate(MAX_DETECTIONS):
                        within_limit[i] += outcome["rank"] < limit
            for i in range(true - 1, -1, -1):
                precision[i] = max(precision[i], precision[i + 1])
            reached, total = 0, 0.0
            for target in RECALLS:
                while (reached + 1) / objects[size] < target:
                    reached += 1
                total += precision[reached]
            ap[size, level] = total / len(RECALLS)
            for i in range(len(MAX_DETECTIONS)):
                recall[size, level, i] = within_limit[i] / objects[size]


@njit(cache=True)
def _area(box: np.ndarray) -> float:
    return (box[2] - box[0]) * (box[3] - box[1])


@njit(cache=True)
def _iou(box: np.ndarray, true_box: np.ndarray, crowd: bool) -> float:
    """Against a crowd, the union is the detection alone."""
    width = min(box[2], true_box[2]) - max(box[0], true_box[0])
    height = min(box[3], true_box[3]) - max(box[1], true_box[1])
    if width <= 0 or height <= 0:
        return 0.0
    shared = width * height
    return shared / (_area(box) if crowd else _area(box) + _area(true_box) - shared)

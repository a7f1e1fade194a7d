"""Choosing the detections that stand in for ground truth."""

from collections.abc import Mapping, Sequence

import numpy as np

from detectron2_ext.data.dataset import Dataset
from detectron2_ext.evaluation.detections import Detections, Results
from detectron2_ext.evaluation.matching import class_map
from detectron2_ext.evaluation.thresholds import confident, fit_thresholds


def passing(
    detections: Detections, classes: Sequence[str], thresholds: Mapping[str, float], threshold: float | None
) -> np.ndarray:
    """[D] bool: the confident boxes, or else all that reach the user's own `threshold`."""
    return confident(detections, classes, thresholds) if threshold is None else detections.scores >= threshold


def pseudo_boxes(
    dataset: Dataset,
    results: Results,
    thresholds: Mapping[str, float] | None = None,
    threshold: float | None = None,
) -> Results:
    """Each image's pseudo boxes, best first: the best box of each tag, and the confident boxes of its tags.

    An image whose tags are unknown gets its confident boxes. Without `thresholds`, they are fitted to the
    dataset's tags. See `passing` for `threshold`. No ground-truth box is read.
    """
    thresholds = thresholds or fit_thresholds([(dataset, results)])
    labels = class_map(dataset, results)
    chosen = []
    for row, record in enumerate(dataset.records):
        detections = Detections.joined([results.detections[row], *(results.spare or [])[row : row + 1]])
        detections = detections[np.argsort(-detections.scores, kind="stable")]
        keep = passing(detections, results.classes, thresholds, threshold)
        if record.tags is not None:
            keep[np.unique(detections.classes, return_index=True)[1]] = True
            keep &= np.isin(labels[detections.classes], record.tags)
        chosen.append(detections[keep])
    return Results(results.classes, results.category_ids, chosen)

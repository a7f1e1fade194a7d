"""Detections set against true boxes by the VOC rule, for AP, CorLoc and the error breakdown."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from detectron2_ext.data.dataset import Dataset, Truth
from detectron2_ext.errors import InputError
from detectron2_ext.evaluation.detections import Detections, Results
from detectron2_ext.evaluation.overlap import iou

HIT_IOU = 0.5  # A hit overlaps by more than this.

# One detection: its image's position in the dataset, and the object of its class that it hits, or -1.
ROW = np.dtype(
    [
        ("image", "i8"),
        ("label", "i8"),
        ("box", "f8", 4),
        ("score", "f8"),
        ("object", "i8"),
        ("difficult", "?"),
    ]
)


@dataclass(frozen=True)
class ClassMatches:
    """One class's detections, as arrays of ROW from the highest score down. Ties keep the dataset's order."""

    objects: int  # true objects that are not difficult
    images: int  # images with a true object, difficult or not
    ranked: np.ndarray  # [R] what AP counts: all but those that hit a difficult object
    first: np.ndarray  # [R] bool: the first hit on its object
    best: np.ndarray  # [at most `images`] what CorLoc counts: the best box in each of those images


def truth_of(dataset: Dataset) -> tuple[Truth, ...]:
    if dataset.truth is None:
        raise InputError(f"{dataset.name}: no true boxes to score against")
    return dataset.truth


def class_map(dataset: Dataset, results: Results) -> np.ndarray:
    """For each of the model's classes, the index of the dataset's class of that name, or -1."""
    index = {name: i for i, name in enumerate(dataset.classes)}
    return np.array([index.get(name, -1) for name in results.classes], np.int64)


def match(dataset: Dataset, results: Results) -> dict[str, ClassMatches]:
    """Matches for each class that the model knows and that has a true box."""
    truth, labels = truth_of(dataset), class_map(dataset, results)
    rows = _rows(truth, results.detections, labels)
    counted = np.ones(len(rows), bool)
    if results.spare is not None:
        rows = np.concatenate([rows, _rows(truth, results.spare, labels)])
        counted = np.arange(len(rows)) < len(counted)
    order = np.lexsort((-rows["score"], rows["label"]))
    starts = np.searchsorted(rows["label"][order], np.arange(len(dataset.classes) + 1))

    true_image = np.repeat(np.arange(len(truth)), [len(true.classes) for true in truth])
    true_label = np.concatenate([true.classes for true in truth])
    easy = ~np.concatenate([true.difficult for true in truth])

    matches = {}
    for label in np.intersect1d(labels, true_label):
        own = order[starts[label] : starts[label + 1]]
        images = np.unique(true_image[true_label == label])
        ranked = rows[own[counted[own] & ~rows["difficult"][own]]]
        present = rows[own[np.isin(rows["image"][own], images)]]
        matches[dataset.classes[label]] = ClassMatches(
            objects=int(easy[true_label == label].sum()),
            images=len(images),
            ranked=ranked,
            first=_is_first(ranked["object"]) & (ranked["object"] >= 0),
            best=present[_is_first(present["image"])],
        )
    return matches


def _rows(truth: Sequence[Truth], detections: Sequence[Detections], labels: np.ndarray) -> np.ndarray:
    rows = np.zeros(sum(map(len, detections)), ROW)
    rows["image"] = np.repeat(np.arange(len(detections)), list(map(len, detections)))
    rows["object"] = -1
    if not len(rows):
        return rows
    rows["label"] = labels[np.concatenate([found.classes for found in detections if len(found)])]
    rows["box"] = np.concatenate([found.boxes for found in detections if len(found)])
    rows["score"] = np.concatenate([found.scores for found in detections])
    start = first_object = 0
    for true, found in zip(truth, detections, strict=True):
        own = rows[start : start + len(found)]
        if len(true.classes) and len(found):
            overlaps = iou(own["box"], true.boxes) * (own["label"][:, None] == true.classes)
            nearest, hit = overlaps.argmax(axis=1), overlaps.max(axis=1) > HIT_IOU
            own["object"] = np.where(hit, first_object + nearest, -1)
            own["difficult"] = hit & true.difficult[nearest]
        start += len(found)
        first_object += len(true.classes)
    return rows


def _is_first(values: np.ndarray) -> np.ndarray:
    first = np.zeros(len(values), bool)
    first[np.unique(values, return_index=True)[1]] = True
    return first

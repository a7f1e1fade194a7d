"""Detections matched to the ground truth by the VOC rule, for AP, CorLoc and the error breakdown."""

from dataclasses import dataclass

import numpy as np

from detectron2_ext.data.dataset import Dataset, Truth
from detectron2_ext.evaluation.detections import Detections, Results, rows_by_class
from detectron2_ext.utils.boxes import iou
from detectron2_ext.utils.errors import InputError

MATCH_IOU = 0.5  # A true positive overlaps by more than this.

# Where a detection is: its image's position in the dataset, and its row in `with_spare(results, image)`.
PLACE = np.dtype([("image", "i4"), ("row", "i4")])
# What a detection matched, where it is not the number of an object.
NOTHING, DIFFICULT = -1, -2


@dataclass(frozen=True)
class ClassMatches:
    """One class's detections, from the highest score down. Ties keep the dataset's order.

    AP counts R of them: all but those that match a difficult object. CorLoc counts the best box in each image
    that has the class. Boxes are not copied, since there may be millions.
    """

    objects: int  # ground-truth objects that are not difficult
    images: int  # images with an object, difficult or not
    scores: np.ndarray  # [R]
    true_positive: np.ndarray  # [R] bool: the first match of its object
    top: np.ndarray  # [at most `objects`] PLACE of the first of the R
    best: np.ndarray  # [at most `images`] PLACE of CorLoc's boxes
    localized: int  # how many of CorLoc's boxes match an object


type Matches = dict[str, ClassMatches]  # by class name


def require_ground_truth(dataset: Dataset) -> tuple[Truth, ...]:
    if dataset.truth is None:
        raise InputError(f"{dataset.name}: no ground-truth boxes to score against")
    return dataset.truth


def class_map(dataset: Dataset, results: Results) -> np.ndarray:
    """For each of the model's classes, the index of the dataset's class of that name, or -1."""
    index = {name: i for i, name in enumerate(dataset.classes)}
    return np.array([index.get(name, -1) for name in results.classes], np.int64)


def with_spare(results: Results, image: int) -> Detections:
    """An image's detections, followed by its spare boxes."""
    if results.spare is None or not len(results.spare[image]):
        return results.detections[image]
    return Detections.joined([results.detections[image], results.spare[image]])


def match(dataset: Dataset, results: Results) -> Matches:
    """Matches for each class that the model knows and that has a ground-truth box."""
    truth, dataset_class = require_ground_truth(dataset), class_map(dataset, results)
    total = sum(map(len, [*results.detections, *(results.spare or ())]))
    labels, scores, places = np.empty(total, np.int32), np.empty(total), np.empty(total, PLACE)
    matched, is_spare = np.full(total, NOTHING, np.int32), np.zeros(total, bool)
    start = first_object = 0
    for image, ground_truth in enumerate(truth):
        if len(detections := with_spare(results, image)):
            rows = slice(start, start := start + len(detections))
            labels[rows], scores[rows] = dataset_class[detections.classes], detections.scores
            places["image"][rows], places["row"][rows] = image, np.arange(len(detections))
            is_spare[rows][len(results.detections[image]) :] = True
            if len(ground_truth.classes):
                overlaps = iou(detections.boxes, ground_truth.boxes) * (
                    labels[rows, None] == ground_truth.classes
                )
                nearest = overlaps.argmax(axis=1)
                objects = np.where(ground_truth.difficult[nearest], DIFFICULT, first_object + nearest)
                matched[rows] = np.where(overlaps.max(axis=1) > MATCH_IOU, objects, NOTHING)
        first_object += len(ground_truth.classes)

    object_images = np.repeat(np.arange(len(truth)), [len(ground_truth.classes) for ground_truth in truth])
    objects_by_class = rows_by_class(
        np.concatenate([ground_truth.classes for ground_truth in truth]), len(dataset.classes)
    )
    difficult = np.concatenate([ground_truth.difficult for ground_truth in truth])
    known, matches = set(dataset_class.tolist()), {}
    for label, members in enumerate(rows_by_class(labels, len(dataset.classes))):
        if label not in known or not len(objects_by_class[label]):
            continue
        members[:] = members[np.argsort(-scores[members], kind="stable")]
        images, count = (
            np.unique(object_images[objects_by_class[label]]),
            int((~difficult[objects_by_class[label]]).sum()),
        )
        best = members[np.isin(places["image"][members], images) & _is_first(places["image"][members])]
        ranked = members[~is_spare[members] & (matched[members] != DIFFICULT)]
        matches[dataset.classes[label]] = ClassMatches(
            objects=count,
            images=len(images),
            scores=scores[ranked],
            true_positive=_is_first(matched[ranked]) & (matched[ranked] != NOTHING),
            top=places[ranked[:count]],
            best=places[best],
            localized=int((matched[best] != NOTHING).sum()),
        )
    return matches


def _is_first(values: np.ndarray) -> np.ndarray:
    first = np.zeros(len(values), bool)
    first[np.unique(values, return_index=True)[1]] = True
    return first

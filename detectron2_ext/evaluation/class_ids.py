"""Telling when another tool's `category_id`s are not the dataset's, which would score as AP 0."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from detectron2_ext.data.dataset import Dataset
from detectron2_ext.evaluation.detections import Detections
from detectron2_ext.evaluation.matching import MATCH_IOU
from detectron2_ext.utils.boxes import iou

SAMPLE = 5000  # objects looked at
# Another numbering must explain this many objects, this fraction of those whose detection it renames,
# and this many times as many of them as the dataset's numbering does.
MIN_OBJECTS, MIN_FRACTION, MIN_RATIO = 2, 0.25, 4
REMEDY = "Write the dataset's ids, or give each detection a category_name"


def check_class_ids(dataset: Dataset, detections: Sequence[Detections]) -> None:
    """Raise ValueError if the boxes show that the classes were numbered in another way.

    `detections` hold indices into the dataset's classes. Every id may exist and still be wrong: results
    that count from 0 lack id 0 if their first class has no detection, and some datasets have an id 0.
    A model that is merely poor is not refused: its errors follow no numbering that covers all of its ids.
    """
    ids, pairs = dataset.category_ids, _class_pairs(dataset, detections)
    used = np.zeros(len(ids), bool)
    for image_detections in detections:
        used[image_detections.classes] = True
    best, message = MIN_OBJECTS - 1, None
    for cause, numbering in _numberings(ids, pairs):
        if not all(ids[label] in numbering for label in np.flatnonzero(used)):
            continue
        renamed = Counter({pair: n for pair, n in pairs.items() if numbering[ids[pair[0]]] != pair[0]})
        explained = Counter({pair: n for pair, n in renamed.items() if numbering[ids[pair[0]]] == pair[1]})
        correct, count = sum(n for (label, true), n in renamed.items() if label == true), explained.total()
        if count > best and count >= max(MIN_FRACTION * renamed.total(), MIN_RATIO * correct):
            label, true = explained.most_common(1)[0][0]
            best, message = (
                count,
                f"its category ids {cause}, unlike those of {dataset.name}. Read that way, {count} of "
                f"{renamed.total()} boxes that fit an object have its class; as written, {correct} do. "
                f"For example, boxes with category_id {ids[label]} ({dataset.classes[label]}) lie on "
                f"{dataset.classes[true]}, whose id is {ids[true]}. {REMEDY}",
            )
    if message:
        raise ValueError(message)


def _class_pairs(dataset: Dataset, detections: Sequence[Detections]) -> Counter[tuple[int, int]]:
    """Counts of (detected class, true class), for the best-scoring box that fits each sampled object."""
    pairs: Counter[tuple[int, int]] = Counter()
    if dataset.truth is None:
        return pairs
    for image in np.random.default_rng(0).permutation(len(detections)):  # files may be sorted by class
        candidates, truth = detections[image], dataset.truth[image]
        if len(candidates):
            fits = iou(truth.boxes, candidates.boxes) > MATCH_IOU  # [G, D]
            top, detected = np.where(fits, candidates.scores, -np.inf).argmax(axis=1), fits.any(axis=1)
            pairs.update(
                zip(candidates.classes[top[detected]].tolist(), truth.classes[detected].tolist(), strict=True)
            )
        if pairs.total() >= SAMPLE:
            break
    return pairs


def _numberings(ids: Sequence[int], pairs: Counter[tuple[int, int]]) -> Iterator[tuple[str, dict[int, int]]]:
    """Other ways to number the classes: a description, and the class of each id."""
    orders = {"": sorted(range(len(ids)), key=ids.__getitem__), " in the order of the names": range(len(ids))}
    for description, order in orders.items():
        for start in (0, 1):
            yield f"count the classes from {start}{description}", dict(enumerate(order, start))
    shifts = Counter(ids[label] - ids[true] for label, true in pairs.elements() if label != true)
    for shift, _ in shifts.most_common(1):
        cause = f"are {abs(shift)} too {'high' if shift > 0 else 'low'}"
        if min(ids) + shift == 0:
            cause += " (they count from 0)"
        yield cause, {key + shift: label for label, key in enumerate(ids)}

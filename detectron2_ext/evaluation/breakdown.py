"""Why detections fail: the kinds of error that training on tags is known for."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from detectron2_ext.data.dataset import Dataset, Truth
from detectron2_ext.evaluation.detections import Results, rows_by_class
from detectron2_ext.evaluation.matching import (
    MATCH_IOU,
    PLACE,
    Matches,
    class_map,
    match,
    require_ground_truth,
    with_spare,
)
from detectron2_ext.evaluation.tables import format_table
from detectron2_ext.utils.boxes import area, intersection, iou

HIT = "hit"  # a true positive
PART = "part of the object"
MERGED = "several objects merged"
LOOSE = "too loose or shifted"
BACKGROUND = "background"
WRONG_CLASS = "wrong class"
NO_PROPOSAL = "no good proposal"
DUPLICATE = "duplicate"
MISSED = "missed"
HEADINGS = {
    HIT: "hit",
    PART: "part",
    MERGED: "merged",
    LOOSE: "loose",
    BACKGROUND: "background",
    WRONG_CLASS: "wrong class",
    NO_PROPOSAL: "no proposal",
    DUPLICATE: "duplicate",
    MISSED: "missed",
}
KINDS = tuple(HEADINGS)

type View = Literal["best", "ranked"]
VIEWS: tuple[View, ...] = ("best", "ranked")

INSIDE = 0.8  # One box is inside another when this much of its area is.
NEAR_IOU = 0.1


def kinds_of(
    boxes: np.ndarray, labels: np.ndarray, truth: Truth, proposals: np.ndarray | None = None
) -> np.ndarray:
    """The kind of each of an image's detections, as [D] indices into KINDS.

    `boxes` is [D, 4], `labels` [D] holds the dataset's classes, and `proposals` is [N, 4].
    """
    boxes = boxes.astype(np.float64)
    same_class = labels[:, None] == truth.classes  # [D, G], as are the next four
    overlaps = iou(boxes, truth.boxes)
    same_iou, other_iou = overlaps * same_class, overlaps * ~same_class
    intersections = intersection(boxes, truth.boxes) * same_class
    contained = (intersections > area(truth.boxes) / 2).sum(axis=1)
    unreachable = np.zeros(len(boxes), bool)
    if proposals is not None:
        # No proposal fits any object that the box touches or, if it touches none, any object of its class.
        touched = same_iou > 0
        targets = np.where(touched.any(axis=1, keepdims=True), touched, same_class)
        covered = (iou(truth.boxes, proposals) > MATCH_IOU).any(axis=1)
        unreachable = targets.any(axis=1) & ~(targets & covered).any(axis=1)
    best_same, best_other = same_iou.max(axis=1, initial=0), other_iou.max(axis=1, initial=0)
    rules = (  # the first that holds decides
        (HIT, best_same > MATCH_IOU),
        (NO_PROPOSAL, unreachable),
        (PART, intersections.max(axis=1, initial=0) > INSIDE * area(boxes)),
        (MERGED, contained > 1),
        (WRONG_CLASS, best_other > MATCH_IOU),
        (LOOSE, (contained > 0) | (best_same >= NEAR_IOU)),
        (WRONG_CLASS, best_other >= NEAR_IOU),
    )
    kinds = np.full(len(boxes), KINDS.index(BACKGROUND))
    for kind, holds in reversed(rules):
        kinds[holds] = KINDS.index(kind)
    return kinds


def breakdown(
    dataset: Dataset,
    results: Results,
    proposals: Sequence[np.ndarray] | None = None,
    view: View = "best",
    matches: Matches | None = None,
) -> dict[str, dict[str, int]]:
    """Counts by class and kind.

    "best" is CorLoc's view: the best box of the class in each image that has it; `missed` images have no box.
    "ranked" is AP's: the top detections, as many as there are objects; `missed` objects are not among them.
    A caller that has `match(dataset, results)` may pass it, to save the time.
    """
    truth, dataset_class = require_ground_truth(dataset), class_map(dataset, results)
    matches = matches or match(dataset, results)
    chosen = [
        class_matches.best if view == "best" else class_matches.top for class_matches in matches.values()
    ]
    places = np.concatenate([np.empty(0, PLACE), *chosen])
    totals = np.zeros((len(dataset.classes), len(KINDS)), np.int64)
    for image, members in enumerate(rows_by_class(places["image"], len(truth))):
        if len(members):
            detections = with_spare(results, image)[places["row"][members]]
            labels, boxes = dataset_class[detections.classes], None if proposals is None else proposals[image]
            np.add.at(totals, (labels, kinds_of(detections.boxes, labels, truth[image], boxes)), 1)

    left_out = {NO_PROPOSAL: proposals is None, DUPLICATE: view == "best"}
    counts = {}
    for name, row in zip(dataset.classes, totals.tolist(), strict=True):
        if (class_matches := matches.get(name)) is None:
            continue
        kinds = dict(zip(KINDS, row, strict=True))
        if view == "best":
            kinds[MISSED] = class_matches.images - len(class_matches.best)
        else:
            true_positives = int(class_matches.true_positive[: class_matches.objects].sum())
            kinds[HIT], kinds[DUPLICATE] = true_positives, kinds[HIT] - true_positives
            kinds[MISSED] = class_matches.objects - true_positives
        counts[name] = {kind: count for kind, count in kinds.items() if not left_out.get(kind)}
    return counts


def format_breakdown(counts: dict[str, dict[str, int]]) -> str:
    kinds = list(next(iter(counts.values()), ()))
    rows = [[name, *by_kind.values()] for name, by_kind in counts.items()]
    total = ["(all)", *(sum(by_kind[kind] for by_kind in counts.values()) for kind in kinds)]
    return format_table(["class", *(HEADINGS[kind] for kind in kinds)], [*rows, total])

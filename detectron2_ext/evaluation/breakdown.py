"""Why detections fail: the kinds of error that training on tags is known for."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal

import numpy as np

from detectron2_ext.data.dataset import Dataset, Truth
from detectron2_ext.evaluation.detections import Results
from detectron2_ext.evaluation.matching import HIT_IOU, match, truth_of
from detectron2_ext.evaluation.overlap import area, intersection, iou
from detectron2_ext.evaluation.tables import format_table

HIT = "hit"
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

INSIDE = 0.8  # One box is inside another when this much of its area is.
NEAR_IOU = 0.1


def label_detection(box: np.ndarray, label: int, truth: Truth, proposals: np.ndarray | None = None) -> str:
    """The kind of one detection, a box [4] of the dataset's class `label`. `proposals` is [N, 4]."""
    own = truth.classes == label
    overlaps = iou(box, truth.boxes)[0]
    if (overlaps[own] > HIT_IOU).any():
        return HIT
    if proposals is not None and own.any():
        # The objects that the box touches, or failing that any: was there a box to choose for one of them?
        touched = own & (overlaps > 0)
        if not (iou(truth.boxes[touched if touched.any() else own], proposals) > HIT_IOU).any():
            return NO_PROPOSAL
    shared = intersection(box[None], truth.boxes[own])[0]
    if (shared > INSIDE * area(box)).any():
        return PART
    held = int((shared > area(truth.boxes[own]) / 2).sum())
    if held > 1:
        return MERGED
    if (overlaps[~own] > HIT_IOU).any():
        return WRONG_CLASS
    if held or (overlaps[own] >= NEAR_IOU).any():
        return LOOSE
    return WRONG_CLASS if (overlaps[~own] >= NEAR_IOU).any() else BACKGROUND


def breakdown(
    dataset: Dataset,
    results: Results,
    proposals: Sequence[np.ndarray] | None = None,
    view: Literal["best", "ranked"] = "best",
) -> dict[str, dict[str, int]]:
    """Counts by class and kind.

    "best" is CorLoc's view: the best box of the class in each image that has it; `missed` images have no box.
    "ranked" is AP's: the top detections, as many as there are objects; `missed` objects get no hit there.
    """
    truth = truth_of(dataset)
    left_out = {NO_PROPOSAL: proposals is None, DUPLICATE: view == "best"}
    counts = {}
    for name, matches in match(dataset, results).items():
        rows = matches.best if view == "best" else matches.ranked[: matches.objects]
        kinds = Counter(
            label_detection(box, label, truth[image], None if proposals is None else proposals[image])
            for image, label, box in zip(rows["image"], rows["label"], rows["box"], strict=True)
        )
        if view == "best":
            kinds[MISSED] = matches.images - len(rows)
        else:
            hits = int(matches.first[: matches.objects].sum())
            kinds[HIT], kinds[DUPLICATE], kinds[MISSED] = hits, kinds[HIT] - hits, matches.objects - hits
        counts[name] = {kind: kinds[kind] for kind in HEADINGS if not left_out.get(kind)}
    return counts


def format_breakdown(counts: dict[str, dict[str, int]]) -> str:
    kinds = list(next(iter(counts.values()), ()))
    rows = [[name, *own.values()] for name, own in counts.items()]
    total = ["(all)", *(sum(own[kind] for own in counts.values()) for kind in kinds)]
    return format_table(["class", *(HEADINGS[kind] for kind in kinds)], [*rows, total])

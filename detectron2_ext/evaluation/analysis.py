"""What a report shows beyond the scores. It is saved with them, so that it outlives the dataset."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from detectron2_ext.data.dataset import Dataset
from detectron2_ext.evaluation.breakdown import MISSED, PART, VIEWS, breakdown
from detectron2_ext.evaluation.detections import Results
from detectron2_ext.evaluation.matching import match
from detectron2_ext.evaluation.score import area_under, curve_of, mean_of_known
from detectron2_ext.evaluation.thresholds import BestScores, best_scores, ranking

CURVE_POINTS = 100


def analyse(
    dataset: Dataset, results: Results, proposals: Sequence[np.ndarray] | None = None
) -> dict[str, Any]:
    """How well the detections agree with the tags and, given ground-truth boxes, their curves and errors.

    Figures are in percent, and a curve is a list of [recall, precision] from 0 to 1. `proposals` holds
    [N, 4] for each image. For a model that uses none, no error is blamed on them.
    """
    if proposals is not None and not any(map(len, proposals)):
        proposals = None
    tags = {
        name: agreement(best) for name, best in best_scores([(dataset, results)]).items() if len(best.tagged)
    }
    analysis = without_certain_tags({"images": len(dataset.records), "tags": tags}, images_with_tags(dataset))
    if dataset.truth is not None:
        matches = match(dataset, results)
        errors = {view: breakdown(dataset, results, proposals, view, matches) for view in VIEWS}
        # The fraction of object parts leaves the proposals out, so that runs with different ones compare.
        counts = errors["best"] if proposals is None else breakdown(dataset, results, None, "best", matches)
        boxes = sum(sum(kinds.values()) - kinds[MISSED] for kinds in counts.values())
        analysis["part"] = 100 * sum(kinds[PART] for kinds in counts.values()) / boxes if boxes else None
        analysis["errors"] = errors
        analysis["curves"] = {
            name: _thinned(*curve_of(class_matches)[:2])
            for name, class_matches in matches.items()
            if class_matches.objects
        }
    return analysis


def images_with_tags(dataset: Dataset) -> int:
    """How many images have known tags, even if none."""
    return sum(record.tags is not None for record in dataset.records)


def without_certain_tags(analysis: dict[str, Any], images: int) -> dict[str, Any]:
    """The analysis with its "tag_mAP", and with no tag AP for a class that all `images` are tagged with.

    Every ranking of those images is perfect, so that AP would be 100 for any boxes at all.
    """
    tags = {
        name: figures | {"AP": None, "curve": None} if figures["images"] >= images else figures
        for name, figures in analysis["tags"].items()
    }
    return analysis | {"tag_mAP": mean_of_known(figures["AP"] for figures in tags.values()), "tags": tags}


def agreement(best: BestScores) -> dict[str, Any]:
    """Images ranked by their best box of a class, against its tag."""
    _, tagged, untagged = ranking(best)
    precision, recall = tagged / (tagged + untagged), tagged / len(best.tagged)
    return {
        "images": len(best.tagged),
        "AP": area_under(precision, recall),
        "curve": _thinned(precision, recall),
    }


def _thinned(precision: np.ndarray, recall: np.ndarray) -> list[list[float]]:
    """At most CURVE_POINTS of the points where recall rises."""
    rises = np.flatnonzero(np.diff(recall, prepend=0))
    rows = rises[np.linspace(0, len(rises) - 1, min(len(rises), CURVE_POINTS)).round().astype(int)]
    return np.stack([recall[rows], precision[rows]], 1).round(4).tolist()

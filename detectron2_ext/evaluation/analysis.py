"""What a report shows beyond the scores. It is saved with them, so that it outlives the dataset."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from detectron2_ext.data.dataset import Dataset
from detectron2_ext.evaluation.breakdown import MISSED, PART, breakdown
from detectron2_ext.evaluation.detections import Results
from detectron2_ext.evaluation.score import area_under, curves, mean_of_known
from detectron2_ext.evaluation.thresholds import BestScores, best_scores, ranking

CURVE_POINTS = 100


def analyse(
    dataset: Dataset, results: Results, proposals: Sequence[np.ndarray] | None = None
) -> dict[str, Any]:
    """How well the detections agree with the tags and, given true boxes, their curves and errors.

    Figures are in percent, and a curve is a list of [recall, precision] from 0 to 1.
    """
    best = best_scores([(dataset, results)])
    tags = {name: _agreement(own) for name, own in best.items() if len(own.tagged)}
    analysis: dict[str, Any] = {
        "images": len(dataset.records),
        "tag_mAP": mean_of_known(own["AP"] for own in tags.values()),
        "tags": tags,
    }
    if dataset.truth is not None:
        # The share of parts leaves the proposals out, so that runs with different ones compare.
        counts = breakdown(dataset, results).values()
        boxes = sum(sum(own.values()) - own[MISSED] for own in counts)
        analysis["part"] = 100 * sum(own[PART] for own in counts) / boxes if boxes else None
        analysis["errors"] = {
            "best": breakdown(dataset, results, proposals, "best"),
            "ranked": breakdown(dataset, results, proposals, "ranked"),
        }
        analysis["curves"] = {
            name: _thinned(own.precision, own.recall) for name, own in curves(dataset, results).items()
        }
    return analysis


def _agreement(best: BestScores) -> dict[str, Any]:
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

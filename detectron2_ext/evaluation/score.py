"""AP and CorLoc, in percent. None stands for "not applicable", and stays out of every mean."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from detectron2_ext.data.dataset import Dataset
from detectron2_ext.evaluation.coco_ap import coco_ap
from detectron2_ext.evaluation.detections import Results
from detectron2_ext.evaluation.matching import ClassMatches, Matches, match
from detectron2_ext.evaluation.tables import format_table


class Curve(NamedTuple):
    """A precision-recall curve, with a point after each of R detections, from the highest score down.

    Args:
        precision, recall: [R], from 0 to 1.
        scores: [R], the detections' scores.
    """

    precision: np.ndarray
    recall: np.ndarray
    scores: np.ndarray


def score(dataset: Dataset, results: Results, matches: Matches | None = None) -> dict[str, Any]:
    """The metrics of the dataset's benchmark, overall and under "classes". Classes are matched by name.

    A caller that has `match(dataset, results)` may pass it, to save the time.
    """
    matches = matches or match(dataset, results)
    names = sorted({*dataset.classes, *results.classes})
    if dataset.metric == "coco":
        overall, by_class = coco_ap(dataset, results)
        classes = {name: by_class.get(name, dict.fromkeys(("AP", "AP50", "AP75"))) for name in names}
    else:
        classes = {name: _voc_aps(matches.get(name), dataset.metric) for name in names}
        keys = ("AP", "AP_11point", "AP_area")
        overall = {f"m{key}": mean_of_known(figures[key] for figures in classes.values()) for key in keys}
    for name, figures in classes.items():
        figures["CorLoc"] = _corloc(matches[name]) if name in matches else None
    return {
        **overall,
        "CorLoc": mean_of_known(figures["CorLoc"] for figures in classes.values()),
        "classes": classes,
    }


def curves(dataset: Dataset, results: Results) -> dict[str, Curve]:
    """The precision-recall curve, by the VOC rule, of each class that has an AP."""
    return {name: curve_of(matches) for name, matches in match(dataset, results).items() if matches.objects}


def format_scores(scores: dict[str, Any]) -> str:
    """A plain table of what `score` returns."""
    if not scores:
        return "There are no scores, since there are no ground-truth boxes."
    overall = {key: value for key, value in scores.items() if key != "classes"}
    keys = ["AP", "CorLoc"] if "mAP" in scores else ["AP", "AP50", "AP75", "CorLoc"]
    rows = [[name, *(_percent(figures[key]) for key in keys)] for name, figures in scores["classes"].items()]
    summary = "  ".join(f"{key} {_percent(value)}" for key, value in overall.items())
    return f"{format_table(['class', *keys], rows)}\n\n{summary}"


def area_under(precision: np.ndarray, recall: np.ndarray) -> float:
    """AP by the area rule, from a curve's [R] and [R]."""
    return 100 * float(_precision_envelope(precision) @ np.diff(recall, prepend=0))


def _precision_envelope(precision: np.ndarray) -> np.ndarray:
    return np.maximum.accumulate(precision[::-1])[::-1]


def curve_of(matches: ClassMatches) -> Curve:
    true_positives = np.cumsum(matches.true_positive)
    precision = true_positives / np.arange(1, len(true_positives) + 1)
    return Curve(precision, true_positives / matches.objects, matches.scores)


def _voc_aps(matches: ClassMatches | None, metric: str) -> dict[str, float | None]:
    points = area = None
    if matches and matches.objects:
        precision, recall, _ = curve_of(matches)
        area = area_under(precision, recall)
        # The levels are Detectron2's to the last bit: its 0.3, 0.6 and 0.7 lie just above those numbers.
        reached = np.searchsorted(recall, np.arange(0.0, 1.1, 0.1))
        points = 100 * float(np.append(_precision_envelope(precision), 0)[reached].mean())
    return {"AP": area if metric == "voc12" else points, "AP_11point": points, "AP_area": area}


def _corloc(matches: ClassMatches) -> float:
    return 100 * matches.localized / matches.images


def mean_of_known(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return sum(known) / len(known) if known else None


def _percent(value: float | None) -> str:
    return "n/a" if value is None else f"{value:.1f}"

"""The score from which a run's boxes count as confident, fitted to tags alone."""

import json
from array import array
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from detectron2_ext.data.dataset import Dataset
from detectron2_ext.data.parsing import naming, read_json
from detectron2_ext.evaluation.detections import Detections, Results, rows_by_class
from detectron2_ext.evaluation.matching import class_map
from detectron2_ext.utils.boxes import area, intersection
from detectron2_ext.utils.files import write_text

FILE = "thresholds.json"
PRIOR_IMAGES = 10  # see fit_thresholds
FRACTION_OF_BEST = 0.5  # a box with less than this fraction of a best box's score is not confident
CALIBRATED_FRACTION = 0.3  # the same for scores that are chances, which fall faster
MIN_SCORE = 0.1  # for a run with no thresholds
NESTED = 0.85  # a box lies in another when this fraction of its area does


class BestScores(NamedTuple):
    """The score of one class's best box in each image."""

    tagged: np.ndarray  # [T] for images with its tag; 0 where there is no box
    untagged: np.ndarray  # [U] for images without it; those with no box are left out


def best_scores(evaluated: Iterable[tuple[Dataset, Results]]) -> dict[str, BestScores]:
    """For each class that both a model and its dataset know. Images with unknown tags are left out."""
    by_name: dict[str, list[BestScores]] = defaultdict(list)
    for dataset, results in evaluated:
        dataset_class = class_map(dataset, results)
        labels, scores, tagged = array("i"), array("d"), array("b")  # an entry for each image and class
        for record, detections in zip(dataset.records, results.detections, strict=True):
            if record.tags is None:
                continue
            best = dict.fromkeys(record.tags, 0.0)
            if len(detections):
                top = detections[detections.best_per_class()]
                best.update(
                    zip(dataset_class[top.classes].tolist(), top.scores.clip(0).tolist(), strict=True)
                )
            labels.extend(best)
            scores.extend(best.values())
            tagged.extend([True] * len(record.tags) + [False] * (len(best) - len(record.tags)))
        known = set(results.classes)
        groups = rows_by_class(np.asarray(labels), len(dataset.classes))
        for name, rows in zip(dataset.classes, groups, strict=True):
            if name in known and len(rows):
                class_scores, has_tag = np.asarray(scores)[rows], np.asarray(tagged)[rows] > 0
                by_name[name].append(BestScores(class_scores[has_tag], class_scores[~has_tag]))
    return {name: _joined(by_name[name]) for name in sorted(by_name)}


def _joined(scores: Iterable[BestScores]) -> BestScores:
    return BestScores(*map(np.concatenate, zip(*scores, strict=True)))


def ranking(best: BestScores) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each distinct score above 0, highest first, and how many tagged and untagged images reach it."""
    levels = np.unique(np.concatenate(best))[::-1]
    levels = levels[levels > 0]
    tagged, untagged = (len(scores) - np.searchsorted(np.sort(scores), levels) for scores in best)
    return levels, tagged, untagged


def _best_f1_threshold(best: BestScores, fraction: float) -> float:
    """A level in the gap that tells tagged from untagged images with the best F1.

    When untagged images are few or easy, that is low enough to let in poor boxes of the tagged ones. So it
    is raised to at least this `fraction` of the tagged images' median score.
    """
    levels, tagged, untagged = ranking(best)
    last = int((tagged / (tagged + untagged + len(best.tagged))).argmax())
    gap = fraction * levels[last] + (1 - fraction) * np.append(levels, 0)[last + 1]
    return float(max(gap, fraction * np.median(best.tagged)))


def fit_thresholds(
    evaluated: Sequence[tuple[Dataset, Results]], calibrated: bool = False
) -> dict[str, float]:
    """A threshold for each of the model's classes, or {} when no tagged image has a box of its class.

    Rare classes are pulled toward the global threshold: for a class with n tagged images the result is
    class_threshold ** w * global_threshold ** (1 - w), where w = n / (n + PRIOR_IMAGES).
    """
    best, fraction = best_scores(evaluated), CALIBRATED_FRACTION if calibrated else FRACTION_OF_BEST
    usable = {name: scores for name, scores in best.items() if scores.tagged.any()}
    if not usable:
        return {}
    global_threshold = _best_f1_threshold(_joined(usable.values()), fraction)
    thresholds = dict.fromkeys(evaluated[0][1].classes, global_threshold)
    for name, scores in usable.items():
        weight = len(scores.tagged) / (len(scores.tagged) + PRIOR_IMAGES)
        thresholds[name] = _best_f1_threshold(scores, fraction) ** weight * global_threshold ** (1 - weight)
    return thresholds


def store_thresholds(
    folder: Path, evaluated: Sequence[tuple[Dataset, Results]], trained_on: bool, calibrated: bool = False
) -> None:
    """Fit and save them in a run's evaluation folder. Other data never replaces the training set's."""
    if not trained_on and load_thresholds(folder, trained_on_only=True):
        return
    if thresholds := fit_thresholds(evaluated, calibrated):
        write_text(folder / FILE, json.dumps({"trained_on": trained_on, "classes": thresholds}, indent=1))


def load_thresholds(folder: Path, trained_on_only: bool = False) -> dict[str, float]:
    """What `store_thresholds` saved, or {}."""
    if not (folder / FILE).exists():
        return {}
    with naming(folder / FILE):
        saved = read_json(folder / FILE)
        if trained_on_only and not saved["trained_on"]:
            return {}
        return {name: float(value) for name, value in saved["classes"].items()}


def confident(detections: Detections, classes: Sequence[str], thresholds: Mapping[str, float]) -> np.ndarray:
    """[D] bool: the boxes that reach their class's threshold and lie in no better box of their class.

    A class without a threshold needs half the score of the image's best box.
    """
    otherwise = max(FRACTION_OF_BEST * detections.scores.max(initial=0), MIN_SCORE)
    keep = detections.scores >= np.array([thresholds.get(classes[c], otherwise) for c in detections.classes])
    rows = np.flatnonzero(keep)
    rows = rows[np.argsort(-detections.scores[rows], kind="stable")]
    boxes, labels = detections.boxes[rows], detections.classes[rows]
    inside = (intersection(boxes, boxes) >= NESTED * area(boxes)[:, None]) & (labels[:, None] == labels)
    keep[rows] = ~np.tril(inside, -1).any(axis=1)
    return keep

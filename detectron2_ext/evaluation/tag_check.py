"""A fit's tag check, as a run keeps it. `engine.tag_check` makes it, and the report shows it."""

import json
from pathlib import Path
from typing import NamedTuple

import numpy as np

from detectron2_ext.data.parsing import naming, read_json
from detectron2_ext.evaluation.analysis import agreement
from detectron2_ext.evaluation.thresholds import BestScores
from detectron2_ext.utils.errors import InputError
from detectron2_ext.utils.files import write_text

FILE = "eval/tag_check.json"  # in the run folder
FORMAT_KEY, FORMAT = "tag_check_format", 1
PROBABILITIES = (0.2, 0.5, 0.8)  # the classifier's thresholds


class ClassFigures(NamedTuple):
    """How well the cross-validated classifier finds one class's tag."""

    ap: float  # in percent
    errors: list[list[int]]  # see count_errors; a row for each of TagCheck.thresholds


class SuspectTags(NamedTuple):
    """An image whose tags the classifier disagrees with."""

    name: str
    path: str
    tags: list[str]
    wrong: str | None  # the tag that it does not seem to show
    missing: str | None  # the class that it seems to show
    score: float


class TagCheck(NamedTuple):
    """Cross-validated figures of a tag classifier on the training images."""

    data: str  # a fingerprint of the images, their names and their tags
    images: int
    copies: int  # images that repeat another's picture, or nearly
    counts: dict[str, int]  # the images with each class's tag
    together: list[list[str]]  # pairs of classes that seldom occur apart
    thresholds: list[float]
    classes: dict[str, ClassFigures]  # those with enough pictures to be checked
    suspects: list[SuspectTags]  # the likeliest first


def count_errors(scores: BestScores, threshold: float) -> list[int]:
    """Misses and false alarms: the tagged images below the threshold, and the others that reach it."""
    return [int((scores.tagged < threshold).sum()), int((scores.untagged >= threshold).sum())]


def class_figures(probs: np.ndarray, tagged: np.ndarray) -> ClassFigures:
    """From each image's probability of the class [I], and whether it has the tag [I]."""
    scores = BestScores(probs[tagged], probs[~tagged])
    return ClassFigures(agreement(scores)["AP"], [count_errors(scores, x) for x in PROBABILITIES])


def store_tag_check(folder: Path, check: TagCheck) -> None:
    classes = {name: figures._asdict() for name, figures in check.classes.items()}
    nested = {"classes": classes, "suspects": [suspect._asdict() for suspect in check.suspects]}
    write_text(folder / FILE, json.dumps({FORMAT_KEY: FORMAT} | check._asdict() | nested))


def load_tag_check(folder: Path) -> TagCheck | None:
    """That of the run in `folder`, if it has one."""
    if not (folder / FILE).exists():
        return None
    with naming(folder / FILE):
        saved = read_json(folder / FILE)
        if saved.pop(FORMAT_KEY) > FORMAT:
            raise InputError(f"{folder / FILE} was written by a later release")
        saved["classes"] = {name: ClassFigures(**figures) for name, figures in saved["classes"].items()}
        saved["suspects"] = [SuspectTags(**suspect) for suspect in saved["suspects"]]
        return TagCheck(**saved)

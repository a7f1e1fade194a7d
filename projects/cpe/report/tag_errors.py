"""Each class's misses and false alarms at a few thresholds, counted in images."""

import json
import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from detectron2_ext.data.dataset import Dataset
from detectron2_ext.data.parsing import naming
from detectron2_ext.evaluation.analysis import images_with_tags
from detectron2_ext.evaluation.detections import Results
from detectron2_ext.evaluation.evaluate import TAG_ERRORS
from detectron2_ext.evaluation.tag_check import TagCheck, count_errors
from detectron2_ext.evaluation.thresholds import best_scores
from detectron2_ext.utils.files import write_text

from .runs import Evaluation, read_versioned

FORMAT_KEY, FORMAT = "tag_errors_format", 1
ROUND_SCORES = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, *(tenths / 10 for tenths in range(1, 10)))
USUAL_THRESHOLD = 0.3  # for a run that has none


class ErrorRow(NamedTuple):
    """One class."""

    name: str
    tagged: int  # images
    untagged: int
    errors: list[list[int]]  # misses and false alarms, for each of the table's thresholds
    default: list[int] | None = None  # the same at the run's threshold for this class


class ErrorTable(NamedTuple):
    """Thresholds that all classes share, and a row for each class."""

    thresholds: list[float]
    rows: list[ErrorRow]


def classifier_errors(check: TagCheck) -> ErrorTable:
    rows = [
        ErrorRow(name, check.counts[name], check.images - check.counts[name], figures.errors)
        for name, figures in check.classes.items()
    ]
    return ErrorTable(check.thresholds, rows)


def saved_errors(evaluation: Evaluation) -> dict[str, Any]:
    """What an earlier report counted, or {}. A file of that name that is not ours is refused."""
    return read_versioned(evaluation.folder / TAG_ERRORS, FORMAT_KEY, FORMAT)


def detector_errors(
    evaluation: Evaluation,
    defaults: Mapping[str, float],
    load: Callable[[], tuple[Dataset, Results] | None],
) -> ErrorTable | None:
    """None without tags. They are counted once, and saved, so that they outlive the dataset.

    `defaults` are the run's thresholds by class, and `load` stands for `evaluation.load`.
    """
    saved = saved_errors(evaluation)
    if saved.get("defaults") != defaults:
        if not evaluation.analysis.get("tags") or not (loaded := load()):
            return None
        table = _count(*loaded, defaults)
        rows = [row._asdict() for row in table.rows]
        saved = {FORMAT_KEY: FORMAT, "defaults": defaults, "thresholds": table.thresholds, "rows": rows}
        write_text(evaluation.folder / TAG_ERRORS, json.dumps(saved))
    with naming(evaluation.folder / TAG_ERRORS):
        return ErrorTable(saved["thresholds"], [ErrorRow(**row) for row in saved["rows"]])


def _count(dataset: Dataset, results: Results, defaults: Mapping[str, float]) -> ErrorTable:
    thresholds, images = _around(list(defaults.values()) or [USUAL_THRESHOLD]), images_with_tags(dataset)
    rows = [
        ErrorRow(
            name,
            len(best.tagged),
            images - len(best.tagged),
            [count_errors(best, threshold) for threshold in thresholds],
            count_errors(best, defaults[name]) if name in defaults else None,
        )
        for name, best in best_scores([(dataset, results)]).items()
    ]
    return ErrorTable(thresholds, rows)


def _around(defaults: Sequence[float]) -> list[float]:
    """Round scores below, at and above the median of the `defaults`. Methods score on different scales."""
    median = max(statistics.median(defaults), ROUND_SCORES[0])
    nearest = ROUND_SCORES.index(min(ROUND_SCORES, key=lambda score: abs(math.log(score / median))))
    return sorted({ROUND_SCORES[min(max(nearest + step, 0), len(ROUND_SCORES) - 1)] for step in (-1, 0, 1)})

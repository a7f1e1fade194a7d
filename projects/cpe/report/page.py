"""RUN/report.html: one page that needs no script and no network."""

import math
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from detectron2_ext.data.parsing import naming
from detectron2_ext.evaluation.breakdown import MISSED
from detectron2_ext.evaluation.score import mean_of_known
from detectron2_ext.evaluation.tag_check import TagCheck
from detectron2_ext.evaluation.thresholds import load_thresholds
from detectron2_ext.runs import EVAL, REPORT, SUSPECT_TABLE, check_report, read_metrics
from detectron2_ext.utils.errors import join_truncated
from detectron2_ext.utils.files import atomic_write

from .advice import next_steps
from .galleries import galleries, saved_galleries
from .origin import counted, pretrained_models, supervision
from .paths import short_paths, short_value
from .runs import Evaluation, Run, read_run
from .suspects import saved_pictures, write_suspects
from .tag_errors import classifier_errors, detector_errors, saved_errors

LOSS_POINTS = 200
CURVES = 100  # the most precision-recall curves drawn for a dataset


def write_page(run: str | os.PathLike[str]) -> Path:
    """Write the run's report.html, and return its path."""
    check_page(content := read_run(Path(run).expanduser()))
    return write_page_of(content)


def check_page(run: Run) -> None:
    """Refuse a run that has someone else's file where its page or pictures belong."""
    check_report(run.folder)
    if run.tag_check:
        saved_pictures(run.folder)
    for evaluation in run.evaluations:
        saved_galleries(evaluation)
        saved_errors(evaluation)


def write_page_of(run: Run) -> Path:
    """Write the page of a run that has passed `check_page`."""
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    thresholds, log = load_thresholds(run.folder / EVAL), read_metrics(run.folder)
    names = sorted({key for row in log for key in row if "loss" in key}, key=lambda k: (k != "total_loss", k))
    held_out = any(not evaluation.trained_on for evaluation in run.evaluations)
    with naming(run.folder):
        classes = set(run.settings.get("DATASETS.CLASSES") or ())
        environment.filters["short"] = lambda value: short_value(value, classes)
        environment.filters["counted"] = counted
        text = environment.get_template("page.html").render(
            run=run,
            settings={key: short_value(value, classes) for key, value in run.settings.items()},
            warnings=_warnings(run, classes),
            iterations=max((row["iteration"] + 1 for row in log), default=0),
            losses=[chart for name in names if (chart := _loss_chart(name, log))],
            thresholds=thresholds,
            supervision=supervision(run),
            pretrained=pretrained_models(run.settings),
            sections=[_section(x, thresholds, not (held_out and x.trained_on)) for x in run.evaluations],
            tag_check=run.tag_check and _tag_check(run.folder, run.tag_check),
            steps=next_steps(run),
        )
    with atomic_write(run.folder / REPORT) as file:
        file.write(text.encode(errors="replace"))  # a file name may not be valid Unicode
    return run.folder / REPORT


def _warnings(run: Run, classes: set[str]) -> list[tuple[str, str]]:
    """Each warning with its dataset's name. Those of the training sets come first."""
    evaluations = sorted(run.evaluations, key=lambda evaluation: not evaluation.trained_on)
    return [(each.name, short_paths(text, classes)) for each in evaluations for text in each.warnings]


def _relation_to_training(evaluation: Evaluation) -> str:
    # Without an analysis the number of images is unknown. Unless most are training images, some are not.
    images = evaluation.analysis.get("images", evaluation.overlap if evaluation.trained_on else math.inf)
    if 0 < evaluation.overlap < images:
        return "partly trained on"
    return "trained on" if evaluation.trained_on else "not trained on"


def _tag_check(folder: Path, check: TagCheck) -> dict[str, Any]:
    pictures = write_suspects(folder, check.suspects)
    return {
        "images": check.images,
        "classes": len(check.counts),
        "copies": check.copies,
        "aps": {name: figures.ap for name, figures in check.classes.items()},
        "map": mean_of_known(figures.ap for figures in check.classes.values()),
        "guessing": mean_of_known(100 * check.counts[name] / check.images for name in check.classes),
        "errors": classifier_errors(check),
        "unchecked": join_truncated((name for name in check.counts if name not in check.classes), 20),
        "suspects": len(check.suspects),
        "shown": list(zip(check.suspects, pictures, strict=False)),
        "table": SUSPECT_TABLE,
    }


def _section(evaluation: Evaluation, thresholds: Mapping[str, float], with_errors: bool) -> dict[str, Any]:
    load = cache(evaluation.load)  # for this section alone: there may be millions of detections
    analysis, scores = evaluation.analysis, evaluation.scores.get("classes", {})
    tags, errors = analysis.get("tags", {}), analysis.get("errors", {})
    curves = analysis.get("curves") or {name: agreement["curve"] for name, agreement in tags.items()}
    classes = [
        {
            "name": name,
            "images": tags.get(name, {}).get("images"),
            "tag_ap": tags.get(name, {}).get("AP"),
            "ap": scores.get(name, {}).get("AP"),
            "ap50": scores.get(name, {}).get("AP50"),
            "corloc": scores.get(name, {}).get("CorLoc"),
            "errors": errors.get("best", {}).get(name),
            "curve": curves.get(name),
        }
        for name in sorted(
            {*tags, *(name for name, figures in scores.items() if figures["CorLoc"] is not None)}
        )
    ]
    commonest = sorted(
        (row for row in classes if row["curve"] is not None), key=lambda x: -(x["images"] or 0)
    )
    totals: dict[str, Counter[str]] = {view: Counter() for view in errors}
    for view, by_class in errors.items():
        for counts in by_class.values():
            totals[view].update(counts)
    return {
        "evaluation": evaluation,
        "figures": {name: value for name, value in evaluation.figures().items() if value is not None},
        "in_every_image": join_truncated(
            (name for name, agreement in tags.items() if agreement["AP"] is None), 20
        ),
        "excluded": join_truncated(map(short_value, evaluation.excluded)),
        "images": analysis.get("images"),
        "relation": _relation_to_training(evaluation),
        "classes": classes,
        "absent": len(scores.keys() - {row["name"] for row in classes}),
        "curves": sorted(commonest[:CURVES], key=lambda row: row["name"]),
        "more_curves": len(commonest[CURVES:]),
        "missed": totals.get("ranked", Counter()).pop(MISSED, 0),  # objects, where the rest are detections
        "totals": totals,
        "galleries": galleries(evaluation, load),
        "errors": detector_errors(evaluation, thresholds, load) if with_errors else None,
    }


def _loss_chart(name: str, log: Sequence[dict[str, Any]]) -> dict[str, Any] | None:
    """Points and ticks as fractions of the axes. A long log is averaged down to LOSS_POINTS."""
    points = np.array([(row["iteration"] + 1, row[name]) for row in log if name in row], np.float64)
    points = points[np.isfinite(points).all(axis=1)]
    if not len(points):
        return None
    last_iteration = points[:, 0].max()
    points = np.array([chunk.mean(0) for chunk in np.array_split(points, min(len(points), LOSS_POINTS))])
    low = min(points[:, 1].min(), 0)
    span = 1.05 * (points[:, 1].max() - low) or 1
    return {
        "name": name.removeprefix("loss_").replace("_", " "),
        "last": points[-1, 1],
        "points": ((points - (0, low)) / (last_iteration, span)).tolist(),
        "x_ticks": _ticks(0, last_iteration),
        "y_ticks": _ticks(low, span),
    }


def _ticks(low: float, span: float) -> list[tuple[float, str]]:
    """Three to five round values, each as its fraction of the axis and its label."""
    power = 10 ** math.floor(math.log10(span / 4.5))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= span / 4.5)
    values = np.arange(math.ceil(low / step), math.floor((low + span) / step + 1e-9) + 1) * step
    return [((x - low) / span, f"{x / 1000:g}k" if step >= 1000 and x else f"{x:g}") for x in values]

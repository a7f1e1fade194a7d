"""Scoring detections, and reporting on runs. Neither imports torch."""

import os
from collections.abc import Iterable
from typing import Any

from detectron2_ext.utils.errors import InputError

from .arguments import StrPath, as_list, as_path, check_choice

TABLE_FORMATS = ("markdown", "csv", "latex")


def score(
    dataset: StrPath, detections: StrPath, *, errors: bool = False, proposals: StrPath | None = None
) -> dict[str, Any]:
    """Score saved detections. The result is what `cpe score --json` prints, in percent.

    Args:
        dataset: a dataset with ground-truth boxes, by name or path.
        detections: detections.json, or any COCO result list.
        errors: also count the kinds of error in each class, under "errors".
        proposals: a proposal file. It implies `errors`, and tells apart the objects that no proposal fits.
    """
    from detectron2_ext.data.load import load_dataset
    from detectron2_ext.evaluation.breakdown import VIEWS, breakdown
    from detectron2_ext.evaluation.matching import match, require_ground_truth
    from detectron2_ext.evaluation.results_file import load_results
    from detectron2_ext.evaluation.score import score as score_results

    loaded = load_dataset(os.fspath(dataset))
    require_ground_truth(loaded)
    if not as_path(detections).exists():
        raise InputError(f"{detections}: no such file of detections")
    results = load_results(as_path(detections), loaded)
    matches = match(loaded, results)
    scores = score_results(loaded, results, matches)
    boxes = None
    if proposals:
        from detectron2_ext.data.images import inspect_images
        from detectron2_ext.proposals.source import get_proposals

        boxes = get_proposals(inspect_images(loaded.records), os.fspath(proposals))
    if errors or proposals:
        scores["errors"] = {view: breakdown(loaded, results, boxes, view, matches) for view in VIEWS}
    return scores


def report_runs(runs: StrPath | Iterable[StrPath], *, format: str = "markdown") -> str:
    """Write each run's report.html, and return one table of their results. This is `cpe report`.

    Args:
        runs: run folders, or one. Runs that differ only in their seed share a row.
        format: markdown, csv or latex.
    """
    check_choice("format", format, TABLE_FORMATS)

    from ..report.page import check_page, write_page_of
    from ..report.runs import read_run
    from ..report.table import FORMATS, results_table

    folders = {folder.resolve(): folder for folder in map(as_path, as_list(runs))}
    if not folders:
        raise InputError("no run folder is given")
    stored = [read_run(folder) for folder in folders.values()]
    for run in stored:
        check_page(run)
    table = FORMATS[format](results_table(stored))
    for run in stored:
        write_page_of(run)
    return table

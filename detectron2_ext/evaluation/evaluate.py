"""Everything that one evaluation leaves behind."""

import json
from pathlib import Path
from typing import Any

from detectron2_ext.data.dataset import Dataset
from detectron2_ext.evaluation.detections import Results
from detectron2_ext.evaluation.results_file import save_results
from detectron2_ext.evaluation.score import score
from detectron2_ext.evaluation.submission import wants_submission, write_submission
from detectron2_ext.utils.files import write_text

DETECTIONS = "detections.json"
SCORES = "scores.json"
SUBMISSION = "submission.tar.gz"
# A run's evaluations also have these.
ABOUT = "dataset.json"
ANALYSIS = "analysis.json"
GALLERIES = "galleries.json"
TAG_ERRORS = "tag_errors.json"


def evaluate(dataset: Dataset, results: Results, folder: str | Path) -> dict[str, Any]:
    """Save the detections, their scores and, for VOC12, the server's archive.

    Returns the scores, or {} for a dataset without ground-truth boxes.
    """
    folder = Path(folder)
    save_results(folder / DETECTIONS, dataset, results)
    for stale in (SCORES, SUBMISSION, ANALYSIS, GALLERIES, TAG_ERRORS):
        (folder / stale).unlink(missing_ok=True)
    if wants_submission(dataset):
        write_submission(folder / SUBMISSION, dataset, results)
    if dataset.truth is None:
        return {}
    scores = score(dataset, results)
    write_text(folder / SCORES, json.dumps(scores, indent=1) + "\n")
    return scores

"""What a review needs of a stored run: its training images and its detections on them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from detectron2_ext import runs
from detectron2_ext.data.dataset import Dataset
from detectron2_ext.data.drawn_boxes import BoxedImage, load_drawn_boxes
from detectron2_ext.data.load import load_dataset
from detectron2_ext.data.parsing import naming, read_json
from detectron2_ext.evaluation.detections import Results
from detectron2_ext.evaluation.evaluate import ABOUT, DETECTIONS
from detectron2_ext.evaluation.results_file import load_results
from detectron2_ext.evaluation.thresholds import load_thresholds
from detectron2_ext.utils.errors import InputError


@dataclass(frozen=True)
class StoredFit:
    """A finished run that was evaluated on its one training set, as every fit is.

    Args:
        folder: the run folder.
        settings: its config, by dotted key.
        dataset: the training set, read without its boxes.
        results: the run's detections on it.
        thresholds: the score from which each class's boxes are confident.
        boxed: the images whose drawn boxes trained the run.
    """

    folder: Path
    settings: dict[str, Any]
    dataset: Dataset
    results: Results
    thresholds: dict[str, float]
    boxed: list[BoxedImage]


def read_fit(folder: Path) -> StoredFit:
    settings = runs.required_settings(folder)
    evaluation, spec = _training_evaluation(folder, settings)
    try:
        dataset = load_dataset(spec, boxes=False).unsized()
        results = load_results(evaluation / DETECTIONS, dataset)
    except InputError as error:
        raise InputError(
            f"{folder}: its training set has moved or changed: {error}\n"
            "If it has only moved, repeat the run's cpe fit command with the new path"
        ) from None
    thresholds = load_thresholds(folder / runs.EVAL)
    return StoredFit(folder, settings, dataset, results, thresholds, load_drawn_boxes(folder))


def _training_evaluation(folder: Path, settings: dict[str, Any]) -> tuple[Path, str]:
    """The folder of the evaluation on the training set, and that set's DATASET string."""
    for evaluation in runs.evaluation_folders(folder):
        with naming(evaluation / ABOUT):
            spec = read_json(evaluation / ABOUT)["dataset"]
        if [spec] == settings.get("DATASETS.TRAIN") and (evaluation / DETECTIONS).exists():
            return evaluation, spec
    raise InputError(
        f"{folder} has no detections on its training set. Review a run that cpe fit has finished"
    )

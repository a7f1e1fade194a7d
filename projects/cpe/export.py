"""From a run and a dataset to a new dataset of pseudo boxes."""

import logging
from dataclasses import replace
from pathlib import Path

from detectron2_ext.data.dataset import Dataset
from detectron2_ext.data.load import load_dataset
from detectron2_ext.engine.inference import detect
from detectron2_ext.errors import InputError, some
from detectron2_ext.evaluation.detections import Results
from detectron2_ext.evaluation.pseudo_boxes import pseudo_boxes
from detectron2_ext.evaluation.thresholds import fit_thresholds, load_thresholds
from detectron2_ext.evaluation.writers import WRITERS

from .detector import Detector

logger = logging.getLogger(__name__)


def export(
    run: str | Path, spec: str, kind: str, output: Path, link: bool = False, proposal_file: str = ""
) -> tuple[Path, Results]:
    """Write the export in one of WRITERS' formats. Returns its main file and its boxes."""
    if output.exists() and (not output.is_dir() or any(output.iterdir())):
        raise InputError(f"{output} is not an empty folder, and may hold corrected boxes. Choose another")
    dataset, detector = load_dataset(spec, boxes=False), Detector(run)
    output.mkdir(parents=True, exist_ok=True)
    split = detector.split(_with_usable_tags(dataset, detector.classes), proposal_file)
    results = detect(detector.cfg, detector.model, split)
    assert results is not None
    # A test set's tags come last, so that they do not shape what a second detector is trained on.
    thresholds = (
        load_thresholds(detector.run / "eval", trained_on_only=True)
        or fit_thresholds([(split.dataset, results)])
        or detector.thresholds
    )
    chosen = pseudo_boxes(split.dataset, results, thresholds)
    return WRITERS[kind](output, split.dataset, chosen, link), chosen


def _with_usable_tags(dataset: Dataset, classes: tuple[str, ...]) -> Dataset:
    """Folders such as 2023/ and 2024/ are read as classes, and would leave every image without a box."""
    unknown = [name for name in dataset.classes if name not in classes]
    if unknown and len(unknown) == len(dataset.classes):
        logger.warning(
            f"{dataset.name}: its tags ({some(unknown)}) are not the model's classes ({some(classes)}), "
            "so they are ignored"
        )
        records = tuple(replace(record, tags=None) for record in dataset.records)
        return replace(dataset, classes=(), category_ids=(), records=records)
    if unknown:
        logger.warning(f"{dataset.name}: the model does not know {some(unknown)}, so these get no boxes")
    return dataset

"""From a run and a dataset to a new dataset of pseudo boxes."""

import logging
from dataclasses import replace
from functools import partial
from pathlib import Path

from detectron2_ext import runs
from detectron2_ext.data.checks import check_left_out
from detectron2_ext.data.dataset import Dataset
from detectron2_ext.data.export_images import ExportedImage, plan_image
from detectron2_ext.data.images import inspect_images
from detectron2_ext.data.load import load_dataset
from detectron2_ext.engine.inference import detect
from detectron2_ext.evaluation.detections import Results
from detectron2_ext.evaluation.export_folder import ExportFolder, export_folder
from detectron2_ext.evaluation.pseudo_boxes import pseudo_boxes
from detectron2_ext.evaluation.thresholds import fit_thresholds, load_thresholds
from detectron2_ext.evaluation.writers import WRITERS
from detectron2_ext.utils.errors import join_truncated
from detectron2_ext.utils.progress import parallel

from .detector import Detector

logger = logging.getLogger(__name__)

LABEL_BYTES = 8192  # for each image: a disk block for its boxes, and one for its link or its last bytes


def export(
    run: str | Path,
    spec: str,
    kind: str,
    output: Path,
    link: bool = False,
    proposal_file: str = "",
    device: str = "auto",
    trust_code: bool = False,
    threshold: float | None = None,
) -> tuple[Path, Results]:
    """Write the export in one of WRITERS' formats. Returns its main file and its boxes."""
    with export_folder(output) as folder:
        dataset, detector = load_dataset(spec, boxes=False), Detector(run, device, trust_code)
        for warning in check_left_out(dataset):
            logger.warning(warning)
        images = _plan_images(folder, dataset, link, only_jpeg=kind == "voc")
        split = detector.split(_with_usable_tags(dataset, detector.classes), proposal_file)
        results = detect(detector.model, detector.mapper, split, reuse=True)
        assert results is not None
        # A test set's tags come last, so that they do not shape what a second detector is trained on.
        thresholds = (
            load_thresholds(detector.run / runs.EVAL, trained_on_only=True)
            or fit_thresholds([(split.dataset, results)], detector.model.head.calibrated)
            or detector.thresholds
        )
        chosen = pseudo_boxes(split.dataset, results, thresholds, threshold)
        return output / WRITERS[kind](folder, split.dataset, chosen, images), chosen


def _plan_images(folder: ExportFolder, dataset: Dataset, link: bool, only_jpeg: bool) -> list[ExportedImage]:
    """Decide how each image is written, and check that the disk has room, before the slow detection."""
    if link and not folder.allows_links():
        logger.warning(f"Links cannot be made in {folder.output}, so the images are copied")
        link = False
    # A size that an annotation states does not matter here, since its boxes are not used.
    records = inspect_images([replace(record, width=0, height=0) for record in dataset.records])
    images = list(parallel(partial(plan_image, link=link, only_jpeg=only_jpeg), records, "Sizing images"))
    folder.check_space(sum(image.size + LABEL_BYTES for image in images))
    return images


def _with_usable_tags(dataset: Dataset, classes: tuple[str, ...]) -> Dataset:
    """Folders such as 2023/ and 2024/ are read as classes, and would leave every image without a box."""
    unknown = [name for name in dataset.classes if name not in classes]
    if unknown and len(unknown) == len(dataset.classes):
        logger.warning(
            f"{dataset.name}: its tags ({join_truncated(unknown)}) are not the model's classes "
            f"({join_truncated(classes)}), so they are ignored"
        )
        return dataset.untagged()
    if unknown:
        logger.warning(
            f"{dataset.name}: the model does not know {join_truncated(unknown)}, so these get no boxes"
        )
    return dataset

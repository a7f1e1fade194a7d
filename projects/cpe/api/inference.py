"""Using a trained run: counting and drawing its detections, and exporting them or the model."""

import logging
import math
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from detectron2_ext.utils.errors import InputError

from .arguments import StrPath, as_list, as_path, check_choice

if TYPE_CHECKING:
    from ..detector import Detector

logger = logging.getLogger(__name__)

EXPORT_FORMATS = ("coco", "voc", "yolo")
CLASS_FOLDERS = ("copy", "link")
FPS = 2.0


@dataclass(frozen=True)
class Written:
    """What `predict_images` or `export_boxes` wrote.

    Args:
        path: the main file: detections.json, or the one that other tools open an export by.
        images: how many images were processed.
        boxes: how many boxes were counted or exported.
        skipped: the names of the files that `predict_images` could not use. skipped.csv has the reasons.
        frames: how many frames of videos were processed.
    """

    path: Path
    images: int
    boxes: int
    skipped: tuple[str, ...] = ()
    frames: int = 0


def predict_images(
    run: "StrPath | Detector",
    inputs: StrPath | Iterable[StrPath],
    output: StrPath,
    *,
    threshold: float | None = None,
    pictures: bool = True,
    class_folders: str | None = None,
    fps: float = FPS,
    explain: bool = False,
    proposals: StrPath | None = None,
    device: str = "auto",
    trust_code: bool = False,
) -> Written:
    """Detect in images and videos, and write counts, boxes and pictures. This is `cpe predict`.

    A second call, as after an interruption or with another threshold, does not detect again.

    Args:
        run: a run folder, or its `Detector`.
        inputs: images, videos, folders or datasets, or one of them.
        output: the folder to write to. An earlier call's files there are replaced.
        threshold: use every box that scores this or more, in place of the run's confident boxes.
        pictures: draw the boxes on each image and video, in pictures/ and videos/.
        class_folders: copy or link, to put the photos into a folder for each class under by_class/.
        fps: how many frames to take from each second of a video. 0 takes all.
        explain: also draw the strips and the contrast of the best boxes.
        proposals: a proposal file, in place of the built-in search.
        device, trust_code: as for `Detector`, when `run` is a folder.
    """
    _check_threshold(threshold)
    if not 0 <= fps < math.inf:
        raise InputError(f"--fps is {fps:g}, and must be above 0, or 0 for every frame")
    if class_folders is not None:
        check_choice("class_folders", class_folders, CLASS_FOLDERS)
    if not (specs := as_list(inputs)):
        raise InputError("no images are given")

    from detectron2_ext.data.checks import check_left_out
    from detectron2_ext.evaluation.evaluate import DETECTIONS

    from ..predict import Choices, gather, list_reasons, predict

    folder = as_path(output)
    (dataset, videos), detector = gather(specs, folder), _as_detector(run, device, trust_code)
    for warning in check_left_out(dataset):
        logger.warning(warning)
    if threshold is None and not detector.thresholds:
        logger.warning(
            f"{detector.run} has not been evaluated on tagged images, so it has no thresholds. Boxes with "
            "half the score of their image's best are used. --threshold sets your own."
        )
    choices = Choices(threshold, pictures, explain, class_folders, os.fspath(proposals or ""), fps)
    summary = predict(detector, dataset, videos, folder, choices)
    if summary.unusable:
        logger.warning(f"these files cannot be used:\n  {list_reasons(summary.unusable)}")
    skipped = (*summary.unusable, *dataset.left_out)
    return Written(folder / DETECTIONS, summary.images, summary.boxes, skipped, summary.frames)


def export_boxes(
    run: "StrPath | Detector",
    dataset: StrPath,
    output: StrPath,
    *,
    format: str,
    threshold: float | None = None,
    link: bool = False,
    proposals: StrPath | None = None,
    device: str = "auto",
    trust_code: bool = False,
) -> Written:
    """Write a dataset's images with model-labelled boxes, for other tools. This is `cpe export`.

    Args:
        run: a run folder, or its `Detector`.
        dataset: the images. Their tags, where known, limit the boxes.
        output: a new or empty folder.
        format: coco, voc or yolo.
        threshold: use every box that scores this or more, in place of the run's confident boxes. Each tag
            keeps its best box in any case.
        link: link to the images, in place of copying them.
        proposals: a proposal file, in place of the built-in search.
        device, trust_code: as for `Detector`, when `run` is a folder.
    """
    check_choice("format", format, EXPORT_FORMATS)
    _check_threshold(threshold)

    from ..detector import Detector
    from ..export import export

    if isinstance(run, Detector):
        device, trust_code, run = run.cfg.MODEL.DEVICE, bool(run.cfg.IMPORTS), run.run
    spec, proposal_file = os.fspath(dataset), os.fspath(proposals or "")
    path, results = export(
        as_path(run), spec, format, as_path(output), link, proposal_file, device, trust_code, threshold
    )
    return Written(path, len(results.detections), sum(map(len, results.detections)))


def export_model(
    run: "StrPath | Detector", output: StrPath, *, threshold: float | None = None, trust_code: bool = False
) -> Path:
    """Write the detector as one ONNX file, and return its path. This is `cpe export --format onnx`.

    Args:
        run: a run folder of `cpe fit`'s default recipe, or its `Detector`.
        output: the file. Only an earlier export is replaced.
        threshold: the threshold of every class in the file's metadata, in place of the run's.
        trust_code: as for `Detector`, when `run` is a folder.
    """
    _check_threshold(threshold)

    from ..onnx_export import export_onnx

    export_onnx(_as_detector(run, "cpu", trust_code), as_path(output), threshold)
    return as_path(output)


def _check_threshold(threshold: float | None) -> None:
    if threshold is not None and not 0 <= threshold <= 1:
        raise InputError(f"--threshold is {threshold:g}, and must be from 0 to 1")


def _as_detector(run: "StrPath | Detector", device: str, trust_code: bool) -> "Detector":
    from ..detector import Detector

    return run if isinstance(run, Detector) else Detector(run, device, trust_code)

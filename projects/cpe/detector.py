"""A trained run, ready to detect in any image."""

import logging
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import overload

import numpy as np
import torch
from PIL import Image

from cpe_core.models.sample import Sample
from detectron2_ext import runs
from detectron2_ext.config import load_run_config
from detectron2_ext.data.dataset import Dataset, Record
from detectron2_ext.data.images import as_rgb, inspect_images, read_image
from detectron2_ext.engine import checkpoints
from detectron2_ext.engine.build import build_model
from detectron2_ext.engine.inference import detect_one
from detectron2_ext.engine.mapper import Mapper
from detectron2_ext.engine.splits import Split, with_proposals
from detectron2_ext.evaluation.detections import Detections
from detectron2_ext.evaluation.pseudo_boxes import passing
from detectron2_ext.evaluation.thresholds import load_thresholds
from detectron2_ext.utils.drawing import draw_boxes
from detectron2_ext.utils.errors import InputError, join_truncated
from detectron2_ext.utils.progress import prefetch

logger = logging.getLogger(__name__)

type AnyImage = str | os.PathLike | Image.Image | np.ndarray


@dataclass(frozen=True, eq=False)
class Prediction:
    """One image's detections, best first. Iterating gives each one's box, score and name."""

    boxes: np.ndarray  # [D, 4] x1 y1 x2 y2 in pixels of the upright, full-size image
    scores: np.ndarray  # [D]
    labels: np.ndarray  # [D] indices into `classes`
    classes: tuple[str, ...]
    thresholds: Mapping[str, float] = field(repr=False)
    image: np.ndarray = field(repr=False)  # uint8 [H, W, 3]

    @property
    def names(self) -> list[str]:
        return [self.classes[label] for label in self.labels]

    def __len__(self) -> int:
        return len(self.scores)

    def __iter__(self) -> Iterator[tuple[list[float], float, str]]:
        return zip(self.boxes.tolist(), self.scores.tolist(), self.names, strict=True)

    def confident(self, threshold: float | None = None) -> "Prediction":
        """The boxes that the run is confident of, or else all that score `threshold` or more."""
        detections = Detections(self.boxes, self.scores, self.labels)
        keep = passing(detections, self.classes, self.thresholds, threshold)
        return replace(self, boxes=self.boxes[keep], scores=self.scores[keep], labels=self.labels[keep])

    def draw(self, longest_side: int = 0) -> Image.Image:
        """The image with all these boxes on it. `longest_side` resizes it."""
        return draw_boxes(self.image, self.boxes, self.labels, self.classes, self.scores, longest_side)


class Detector:
    """A trained detector: `Detector("RUN")("photo.jpg")`.

    Args:
        run: a run folder. Nothing outside it is read.
        device: auto, cpu, cuda, cuda:N or mps.
        trust_code: needed for a run with plug-in files, since loading it runs them.
    """

    def __init__(self, run: str | os.PathLike, device: str = "auto", trust_code: bool = False):
        self.run = Path(run).expanduser()
        if not (self.run / runs.CONFIG).is_file():
            raise InputError(f"{run}: not a run folder, since it has no {runs.CONFIG}")
        if not (saved := runs.checkpoints(self.run)):
            raise InputError(f"{run} has no checkpoint: its training has not saved one")
        if saved[-1].name != runs.FINAL:
            logger.warning(f"{run} has not finished training, so {saved[-1].name} is used")
        self.cfg = load_run_config(self.run, ["MODEL.DEVICE", str(device)], trust_code)
        self.stretch: bool = self.cfg.INPUT.STRETCH_16_BIT
        with torch.random.fork_rng(devices=[]):  # the caller keeps their random state
            self.model = build_model(self.cfg).eval()
        checkpoints.load(saved[-1], self.model)
        self.classes = self.model.classes
        self.thresholds = load_thresholds(self.run / runs.EVAL)
        self.mapper = Mapper(self.cfg, self.model, training=False)
        self._unmentioned_files = [file for file in self.cfg.DATASETS.PROPOSAL_FILES_TRAIN if file]

    @overload
    def __call__(self, image: AnyImage, proposals: np.ndarray | None = None) -> Prediction: ...
    @overload
    def __call__(self, image: list[AnyImage] | tuple[AnyImage, ...]) -> list[Prediction]: ...
    @overload
    def __call__(self, image: Iterator[AnyImage]) -> Iterator[Prediction]: ...

    def __call__(
        self,
        image: AnyImage | list[AnyImage] | tuple[AnyImage, ...] | Iterator[AnyImage],
        proposals: np.ndarray | None = None,
    ) -> Prediction | list[Prediction] | Iterator[Prediction]:
        """Detect in a file, a PIL image or a uint8 RGB array. `proposals` [N, 4] replace the run's own.

        A list of images gives a list. An iterator gives an iterator, which holds only a few images at a time.
        """
        if not isinstance(image, list | tuple | Iterator):
            return self._detect(*self.load(image, proposals))
        if proposals is not None:
            raise InputError("proposals belong to one image, so call the detector on each image in turn")
        # An iterator may close or overwrite an image when it is asked for the next.
        images = (x if isinstance(x, str | os.PathLike) else _pixels(x, self.stretch).copy() for x in image)
        predictions = (self._detect(*loaded) for loaded in prefetch(self.load, images, 1))
        return predictions if isinstance(image, Iterator) else list(predictions)

    def _detect(self, pixels: np.ndarray, sample: Sample) -> Prediction:
        return self.prediction(pixels, detect_one(self.model, sample)[0])

    def load(self, image: AnyImage, proposals: np.ndarray | None = None) -> tuple[np.ndarray, Sample]:
        """The image's pixels and the model's input. Proposals are searched for if they are needed."""
        pixels = _pixels(image, self.stretch)
        if proposals is not None:
            proposals = _checked(proposals, pixels)
        elif self.model.head.needs_proposals:
            from detectron2_ext.proposals.search import selective_search  # Numba is slow to import

            self._note_the_search()
            proposals = _checked(selective_search(pixels), pixels)
        name = str(image) if isinstance(image, str | os.PathLike) else "the image"
        return pixels, self.sample(name, pixels, proposals)

    def sample(self, name: str, pixels: np.ndarray, proposals: np.ndarray | None) -> Sample:
        """The model's input for uint8 `pixels` [H, W, 3] and their `proposals` [N, 4], if it needs any."""
        record = Record(name, name, name, None, width=pixels.shape[1], height=pixels.shape[0])
        return self.mapper(record, proposals, pixels=pixels)

    def prediction(self, pixels: np.ndarray, detections: Detections) -> Prediction:
        return Prediction(
            detections.boxes, detections.scores, detections.classes, self.classes, self.thresholds, pixels
        )

    def split(self, dataset: Dataset, proposal_file: str = "") -> Split:
        """The dataset with its images checked, and its proposals from the file or the cached search."""
        records = inspect_images(dataset.unsized().records, self.stretch)
        return self.add_proposals(replace(dataset, records=tuple(records)), proposal_file)

    def add_proposals(self, dataset: Dataset, proposal_file: str = "") -> Split:
        """`split`, for a dataset whose images are checked already."""
        if not proposal_file:
            if not self.model.head.needs_proposals:
                return Split(dataset, None)
            self._note_the_search()
        return with_proposals(dataset, proposal_file)

    def _note_the_search(self) -> None:
        if self._unmentioned_files:
            logger.warning(
                f"{self.run} was trained on proposals from {join_truncated(self._unmentioned_files)}. "
                "The built-in search is used here, which may find less. Give your own with --proposals, "
                "or proposals= in Python"
            )
            self._unmentioned_files.clear()


def _pixels(image: AnyImage, stretch: bool) -> np.ndarray:
    if isinstance(image, str | os.PathLike):
        return read_image(Path(image).expanduser(), stretch)
    pixels = as_rgb(image, stretch) if isinstance(image, Image.Image) else np.asarray(image)
    if pixels.dtype != np.uint8 or pixels.shape[2:] != (3,) or not pixels.size:
        raise InputError(
            "an image is a path, a PIL image or a uint8 RGB array of shape [H, W, 3], "
            f"not {pixels.dtype} of shape {list(pixels.shape)}"
        )
    return pixels


def _checked(proposals: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """The proposals [N, 4], clipped to the image."""
    boxes = np.asarray(proposals, np.float32)
    if boxes.shape[1:] != (4,) or not np.isfinite(boxes).all():
        raise InputError(
            f"proposals are finite numbers of shape [N, 4]; these have shape {list(boxes.shape)}"
        )
    boxes = boxes.clip(0, np.tile(pixels.shape[1::-1], 2))
    if (empty := (boxes[:, 2:] <= boxes[:, :2]).any(axis=1)).any():
        raise InputError(
            f"proposal {empty.argmax()} has no area inside the image. Give x1 y1 x2 y2 in pixels"
        )
    return boxes

"""A trained run, ready to detect in any image."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import overload

import numpy as np
import torch
from PIL import Image

from cpe_core.models.sample import Sample
from detectron2_ext import runs
from detectron2_ext.config import load_run_config
from detectron2_ext.data.dataset import Dataset, Record
from detectron2_ext.data.decoding import jpeg_size
from detectron2_ext.data.images import as_rgb, inspect_images, read_image
from detectron2_ext.engine import checkpoints
from detectron2_ext.engine.build import build_model
from detectron2_ext.engine.inference import detect_one
from detectron2_ext.engine.mapper import Mapper
from detectron2_ext.engine.pixels import reduction
from detectron2_ext.engine.splits import Split, with_proposals
from detectron2_ext.engine.throughput import map_samples
from detectron2_ext.evaluation.detections import Detections
from detectron2_ext.evaluation.pseudo_boxes import passing
from detectron2_ext.evaluation.thresholds import load_thresholds
from detectron2_ext.utils.drawing import draw_boxes
from detectron2_ext.utils.errors import InputError, join_truncated

from .explain import find_explainer, find_module, measure, middle_view

logger = logging.getLogger(__name__)

type AnyImage = str | os.PathLike | Image.Image | np.ndarray
type Source = np.ndarray | Callable[[], np.ndarray]  # an image's pixels, or what decodes them


@dataclass(frozen=True, eq=False)
class Prediction:
    """One image's detections, best first. Iterating gives each one's box, score and name."""

    boxes: np.ndarray  # [D, 4] x1 y1 x2 y2 in pixels of the upright, full-size image
    scores: np.ndarray  # [D]
    labels: np.ndarray  # [D] indices into `classes`
    classes: tuple[str, ...]
    thresholds: Mapping[str, float] = field(repr=False)
    _source: Source = field(repr=False)

    @property
    def image(self) -> np.ndarray:
        """uint8 [H, W, 3]."""
        return self._source if isinstance(self._source, np.ndarray) else self._source()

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
            self.model = build_model(self.cfg, initialise=False).eval()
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
        images: Iterable[AnyImage] = image
        if isinstance(image, Iterator):  # it may close or overwrite an image when it is asked for the next
            images = (
                x if isinstance(x, str | os.PathLike) else _pixels(x, self.stretch).copy() for x in image
            )
        predictions = map_samples(self.model, images, self.load, self._detect)
        return predictions if isinstance(image, Iterator) else list(predictions)

    def _detect(self, sample: Sample | None, source: Source) -> Prediction:
        assert sample
        kept = detect_one(self.model, sample)[0]
        return Prediction(kept.boxes, kept.scores, kept.classes, self.classes, self.thresholds, source)

    def class_maps(self, image: AnyImage) -> np.ndarray:
        """float32 [rows, columns, C]: each class's probability in each patch, for a run of `cpe fit`.

        The patches divide the upright image evenly, and the classes are in the order of `classes`.
        """
        if not (head := find_module(self.model, "class_probs")):
            raise InputError(f"{self.run} has no class maps: only the heads of `cpe fit` have them")
        sample, _ = self.load(image, np.zeros((0, 4)))
        with torch.no_grad():
            return head.class_probs(self.model.bag(sample, middle_view(sample))).float().cpu().numpy()

    def contrast(self, image: AnyImage, boxes: np.ndarray) -> np.ndarray:
        """float32 [N, 4, C]: each class's contrast between `boxes` [N, 4] and their four strips.

        The sides are left, right, top and bottom. One that the run does not use has NaN.
        """
        explainer, (sample, _) = find_explainer(self.model, self.run), self.load(image)
        boxes = _checked(boxes, sample.views[0].original, "box")
        if not len(boxes):
            return np.zeros((0, 4, len(self.classes)), np.float32)
        return measure(self.model, explainer, sample, torch.from_numpy(boxes))[0]

    def load(self, image: AnyImage, proposals: np.ndarray | None = None) -> tuple[Sample, Source]:
        """The model's input, and the image's pixels. Proposals are searched for if they are needed."""
        is_file = isinstance(image, str | os.PathLike)
        name = os.path.expanduser(image) if isinstance(image, str | os.PathLike) else "the image"
        width, height = (is_file and jpeg_size(name)) or (0, 0)
        record = Record(name, name, name, None, width, height)
        source: Source
        if width and max(map(reduction, self.mapper.views(record))) > 1:
            # The mapper decodes a large JPEG as in training. Its full size waits until it is asked for.
            pixels, source = None, partial(read_image, name, content=Path(name).read_bytes())
        else:
            pixels = source = _pixels(image, self.stretch)
            record = replace(record, width=pixels.shape[1], height=pixels.shape[0])
        if proposals is None and self.model.head.needs_proposals:
            from detectron2_ext.proposals.search import selective_search  # Numba is slow to import

            self._note_the_search()
            proposals = selective_search(record.read() if pixels is None else pixels)
        if proposals is not None:
            proposals = _checked(proposals, (record.height, record.width), "proposal")
        return self.mapper(record, proposals, pixels=pixels), source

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


def _checked(given: np.ndarray, size: tuple[int, int], kind: str) -> np.ndarray:
    """The user's boxes [N, 4], clipped to an image of this height and width. Messages call each a `kind`."""
    boxes = np.asarray(given, np.float32)
    if boxes.shape[1:] != (4,) or not np.isfinite(boxes).all():
        raise InputError(
            f"each {kind} is 4 finite numbers in an array [N, 4]; this one has shape {list(boxes.shape)}"
        )
    boxes = boxes.clip(0, np.tile(size[::-1], 2)).astype(np.float32)
    if (empty := (boxes[:, 2:] <= boxes[:, :2]).any(axis=1)).any():
        raise InputError(f"{kind} {empty.argmax()} has no area inside the image. Give x1 y1 x2 y2 in pixels")
    return boxes

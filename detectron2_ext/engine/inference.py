"""The prediction loop. Evaluation, `cpe predict`, `cpe export` and `Detector` all come through here."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from cpe_core.models.detector import DetectionModel
from cpe_core.models.postprocess import ScoredBoxes
from cpe_core.models.sample import Sample

from ..data.dataset import Dataset, Record
from ..data.images import ImageError
from ..evaluation.detections import Detections, Results
from ..utils.progress import prefetch, track
from . import comm
from .loader import Item, load_sample
from .mapper import Mapper
from .splits import Split


class Detected(NamedTuple):
    """What the model finds in one image."""

    record: Record
    sample: Sample
    pixels: np.ndarray | None  # uint8 [H, W, 3] at full size, if they were asked for
    detections: Detections
    spare: Detections  # see Results.spare


def to_detections(scored: ScoredBoxes) -> Detections:
    return Detections(*(tensor.cpu().numpy() for tensor in scored))


def detect_one(
    model: DetectionModel, sample: Sample, present: Iterable[str] = ()
) -> tuple[Detections, Detections]:
    """An image's detections, and the best box of each `present` class that has none among them."""
    kept, best = map(to_detections, model.detect(sample))
    lacking = set(present) - {model.classes[c] for c in kept.classes}
    return kept, best[np.array([model.classes[c] in lacking for c in best.classes], dtype=bool)]


def detect_each(
    model: DetectionModel, mapper: Mapper, split: Split, shard: slice = slice(None), keep_pixels: bool = False
) -> Iterator[Detected | ImageError]:
    """The result for each image in this `shard` of the split, or why it cannot be read.

    The model must be in eval mode. `keep_pixels` is for drawing.
    """

    def read(item: Item) -> tuple[Sample, np.ndarray | None] | ImageError:
        try:
            pixels = item.record.read() if keep_pixels else None
            return load_sample(mapper, item, pixels=pixels), pixels
        except ImageError as error:
            return error

    items = split.items()[shard]
    threads = 1 if keep_pixels else mapper.threads  # full-size images would pile up in memory
    inputs = prefetch(read, items, threads) if threads else map(read, items)
    for loaded, item in zip(track(inputs, "Detecting", len(items)), items, strict=True):
        if isinstance(loaded, ImageError):
            yield loaded
        else:
            sample, pixels = loaded
            present = _classes_in(split.dataset, item.row)
            yield Detected(item.record, sample, pixels, *detect_one(model, sample, present))


def detect(model: DetectionModel, mapper: Mapper, split: Split) -> Results | None:
    """Each process takes a shard of the images. The main one gets the results, and the others None."""
    shard, was_training = [], model.training
    model.eval()
    for result in detect_each(model, mapper, split, slice(comm.get_rank(), None, comm.get_world_size())):
        if isinstance(result, ImageError):
            raise result
        shard.append((result.detections, result.spare))
    model.train(was_training)
    rows = comm.interleave(comm.gather(shard))
    if not comm.is_main_process():
        return None
    return Results(model.classes, model.category_ids, [row[0] for row in rows], [row[1] for row in rows])


def _classes_in(dataset: Dataset, row: int) -> list[str]:
    present = dataset.truth[row].classes if dataset.truth else dataset.records[row].tags or ()
    return [dataset.classes[c] for c in present]

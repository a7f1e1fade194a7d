"""The prediction loop. Evaluation, `cpe predict`, `cpe export` and `Detector` all come through here."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from cpe_core.models.detector import DetectionModel
from cpe_core.models.postprocess import ScoredBoxes
from cpe_core.models.sample import Sample

from ..data.dataset import Dataset
from ..data.images import ImageError
from ..evaluation.detections import Detections, Results
from ..utils.progress import track
from . import comm
from .detection_cache import DetectionCache
from .loader import Item, load_sample
from .mapper import Mapper
from .pixels import read_reduced, reduction
from .splits import Split
from .throughput import map_samples

type _Loaded = tuple[Item, np.ndarray | None, tuple[Detections, ...]]  # with its pixels and cached result


class Detected(NamedTuple):
    """What the model finds in one image."""

    item: Item
    pixels: np.ndarray | None  # uint8 [H, W, 3] if they were asked for; a large JPEG's are reduced
    detections: Detections
    spare: Detections  # see Results.spare


def to_detections(scored: ScoredBoxes) -> Detections:
    return Detections(*(tensor.cpu().numpy() for tensor in scored))


def detect_one(model: DetectionModel, sample: Sample) -> tuple[Detections, ...]:
    """An image's detections, and each class's best box whatever its score."""
    return tuple(map(to_detections, model.detect(sample)))


def detect_each(
    model: DetectionModel,
    mapper: Mapper,
    split: Split,
    shard: slice = slice(None),
    cache: DetectionCache | None = None,
    reuse: bool = True,
    wants_pixels: Callable[[Item], bool] | None = None,
) -> Iterator[Detected | ImageError]:
    """The result for each image in this `shard` of the split, or why it cannot be read.

    The model must be in eval mode. Each new result is saved in the `cache`. With `reuse`, an image that is
    there already skips the model, and is decoded only if it `wants_pixels`, as for drawing.
    """

    def load(item: Item) -> tuple[Sample | None, _Loaded | ImageError]:
        try:
            pixels, factors = None, set(map(reduction, mapper.views(item.record)))
            if wants_pixels and wants_pixels(item):
                pixels = read_reduced(item.record, min(factors))
            if entry := cache.read(item) if cache and reuse else None:
                return None, (item, pixels, entry)
            return load_sample(mapper, item, pixels=pixels if len(factors) == 1 else None), (item, pixels, ())
        except ImageError as error:
            return None, error

    def finish(sample: Sample | None, loaded: _Loaded | ImageError) -> Detected | ImageError:
        if isinstance(loaded, ImageError):
            return loaded
        item, pixels, entry = loaded
        if sample:
            entry = detect_one(model, sample)
            if cache:
                cache.write(item, entry)
        kept, best = entry
        lacking = set(_classes_in(split.dataset, item.row)) - {model.classes[c] for c in kept.classes}
        spare = best[np.array([model.classes[c] in lacking for c in best.classes], dtype=bool)]
        return Detected(item, pixels, kept, spare)

    items = split.items()[shard]
    loaders = 1 if wants_pixels else mapper.threads  # pictures would pile up
    return track(map_samples(model, items, load, finish, loaders), "Detecting", len(items))


def detect(model: DetectionModel, mapper: Mapper, split: Split, reuse: bool = False) -> Results | None:
    """Each process takes a shard of the images. The main one gets the results, and the others None.

    `reuse` takes what the cache of detections has. An evaluation always detects. On a frozen backbone, as in
    `cpe fit`, it fills that cache, since its images are often exported next.
    """
    shard, was_training = [], model.training
    model.eval()
    cache = DetectionCache(model, mapper) if reuse or model.frozen else None
    rank, world = comm.get_rank(), comm.get_world_size()
    for result in detect_each(model, mapper, split, slice(rank, None, world), cache, reuse):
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

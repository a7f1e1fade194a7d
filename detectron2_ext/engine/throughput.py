"""Many images through one model: in batches on a GPU, and side by side on a CPU's cores."""

import math
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sized
from functools import partial
from itertools import batched

import torch

from cpe_core.models.detector import DetectionModel
from cpe_core.models.sample import Sample

from ..utils.progress import prefetch

BATCH_IMAGES, BATCH_PIXELS = 16, 16 * 616 * 616  # the most that a GPU's backbone takes at once
MAX_WORKERS = 8  # more would wait for the GIL
STATELESS = ("cpe_core.", "torch.", "timm.")  # modules from elsewhere may not be safe on several threads

_setting_threads = threading.Lock()


def map_samples[T, X, R](
    model: DetectionModel,
    items: Iterable[T],
    load: Callable[[T], tuple[Sample | None, X]],
    finish: Callable[[Sample | None, X], R],
    loaders: int = 1,
) -> Iterator[R]:
    """`finish(*load(item))` for each item, in order. Either may be called on several threads at once.

    Args:
        load: gives the item's sample, or None if it needs no model, and whatever else `finish` takes.
        finish: runs the model. The sample may have been given its `feature_maps` by then.
        loaders: threads that load ahead of the model, unless it runs on several images at once.
    """
    threads = torch.get_num_threads()
    if (workers := _workers(model, threads, len(items) if isinstance(items, Sized) else MAX_WORKERS)) > 1:
        start = partial(use_threads, threads // workers, threads)
        return prefetch(lambda item: finish(*load(item)), items, workers, start)
    loaded = prefetch(load, items, loaders) if loaders else map(load, items)
    return (finish(*each) for each in (in_batches(model, loaded) if takes_batches(model) else loaded))


def takes_batches(model: DetectionModel) -> bool:
    return model.frozen and model.device.type != "cpu"


def in_batches[X](
    model: DetectionModel, loaded: Iterable[tuple[Sample | None, X]]
) -> Iterator[tuple[Sample | None, X]]:
    """The same, with feature maps for the samples that lack them. Views of one size share a batch."""
    for window in batched(loaded, BATCH_IMAGES):
        samples = [sample for sample, _ in window if sample and not sample.feature_maps]
        by_size = defaultdict(list)
        for sample in samples:
            sample.feature_maps = list(sample.images)  # each is replaced below
            for index, view in enumerate(sample.views):
                by_size[view.size].append((sample, index))
        for size, places in by_size.items():
            for batch in batched(places, max(BATCH_PIXELS // math.prod(size), 1)):
                images = torch.stack([model.to_device(sample.images[index]) for sample, index in batch])
                for (sample, index), feature_map in zip(batch, model.feature_maps(images), strict=True):
                    sample.feature_maps[index] = feature_map
        yield from window


def is_light(model: DetectionModel) -> bool:
    """Whether it is a CPU model of many small steps, which cannot keep several cores busy on one image."""
    # A backbone that trains needs far more memory, and Numba's ROIPool may not be called from two threads.
    if model.device.type != "cpu" or not model.frozen or model.box_head.fcs:
        return False
    return all(type(module).__module__.startswith(STATELESS) for module in model.modules())


def _workers(model: DetectionModel, threads: int, images: int) -> int:
    """How many images to run at once."""
    if not is_light(model):
        return 1
    return min(threads // math.ceil(threads / MAX_WORKERS), images)


def use_threads(count: int, default: int) -> None:
    """Give torch `count` threads in this thread alone."""
    with _setting_threads:
        torch.get_num_threads()  # its first call in a thread would overwrite the setting
        torch.set_num_threads(count)
        # That also set what every later thread starts with. Another thread puts it back.
        restoring = threading.Thread(target=torch.set_num_threads, args=(default,))
        restoring.start()
        restoring.join()

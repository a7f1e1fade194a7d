"""The order of the training images, and loading samples ahead of the model."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch.utils.data._utils.pin_memory import pin_memory

from cpe_core.models.sample import Sample

from ..data.dataset import Record
from ..utils.progress import prefetch
from .mapper import Mapper


class Item(NamedTuple):
    """An image, and where its proposals are. They stay on disk until they are read."""

    record: Record
    source: Sequence[np.ndarray] | None  # None for a head that needs no proposals
    row: int

    def proposals(self) -> np.ndarray | None:
        return None if self.source is None else self.source[self.row]


@lru_cache(maxsize=2)
def _shuffled(seed: int, epoch: int, count: int) -> np.ndarray:
    return np.random.default_rng([seed, 0, epoch]).permutation(count)


def draws(
    count: int, seed: int, batch: int, iterations: range, rank: int, world: int
) -> Iterator[tuple[int, int]]:
    """One process's shard of each iteration, as an image's index and a random seed for that image.

    Both depend only on the run's seed and the position in the run: not on the number of processes, nor on a
    resume.
    """
    for iteration in iterations:
        for position in range(iteration * batch + rank, (iteration + 1) * batch, world):
            epoch, offset = divmod(position, count)
            image_seed = int(np.random.default_rng([seed, 1, position]).integers(2**62))
            yield _shuffled(seed, epoch, count)[offset], image_seed


def load_sample(mapper: Mapper, item: Item, seed: int = 0, pixels: np.ndarray | None = None) -> Sample:
    """The item's sample, in pinned memory if it is to go to a GPU."""
    sample = mapper(item.record, item.proposals(), seed, pixels)
    if mapper.device.type != "cuda":
        return sample
    with torch.cuda.device(mapper.device):  # a new thread would start on GPU 0
        return replace(sample, **pin_memory(vars(sample)))


def load(mapper: Mapper, jobs: Iterable[tuple[Item, int]]) -> Iterator[Sample]:
    """The sample of each item and seed. Decoding frees the GIL, so threads do what worker processes would."""

    def make(job: tuple[Item, int]) -> Sample:
        return load_sample(mapper, *job)

    return prefetch(make, jobs, mapper.threads) if mapper.threads else map(make, jobs)

"""The order of the training images, and loading samples ahead of the model."""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch.utils.data._utils.pin_memory import pin_memory

from ..utils.progress import prefetch
from .dataset import Record
from .mapper import Mapper

type Item = tuple[Record, Sequence[np.ndarray], int]  # a record, and where its proposals are


@lru_cache(maxsize=2)
def _shuffled(seed: int, epoch: int, count: int) -> np.ndarray:
    return np.random.default_rng([seed, 0, epoch]).permutation(count)


def draws(
    count: int, seed: int, batch: int, updates: range, rank: int, world: int
) -> Iterator[tuple[int, int]]:
    """One process's share of each update, as an image's index and a random number for that image.

    Both depend only on the seed and the place in the run: not on the number of processes, nor on a resume.
    """
    for update in updates:
        for place in range(update * batch + rank, (update + 1) * batch, world):
            epoch, offset = divmod(place, count)
            yield (
                _shuffled(seed, epoch, count)[offset],
                int(np.random.default_rng([seed, 1, place]).integers(2**62)),
            )


def load(mapper: Mapper, jobs: Iterable[tuple[Item, int]]) -> Iterator[dict[str, Any]]:
    """Samples in order. Decoding and resizing free the GIL, so threads do what worker processes would."""

    def make(job: tuple[Item, int]) -> dict[str, Any]:
        (record, proposals, row), draw = job
        sample = mapper(record, proposals[row], draw) | {"draw": draw}
        if mapper.device.type != "cuda":
            return sample
        with torch.cuda.device(mapper.device):  # a new thread would start on GPU 0
            return pin_memory(sample)

    return prefetch(make, jobs, mapper.threads) if mapper.threads else map(make, jobs)

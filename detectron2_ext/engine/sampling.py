"""Which training images a costly step reads, and how often each is trained on."""

import math
from collections import Counter
from collections.abc import Container, Sequence

import numpy as np

from .loader import Item

NO_TAG = -1
MAX_REPEATS = 8
BOXED_FRACTION, MAX_BOXED_REPEATS = 0.3, 10  # see `boxed_repeats`


def choose_images(tags: Sequence[Sequence[int]], limit: int, seed: int) -> list[int]:
    """The indices of at most `limit` images, in random order. Rare tags keep all their images."""
    order = np.random.default_rng(seed).permutation(len(tags))
    seen: Counter[int] = Counter()
    turns = []  # for each image, how many earlier ones have its least-seen tag; the lowest are kept
    for index in order:
        turns.append(min(seen[tag] for tag in tags[index] or (NO_TAG,)))
        seen.update(tags[index] or (NO_TAG,))
    return order[np.sort(np.argsort(turns, kind="stable")[:limit])].tolist()


def boxed_repeats(boxed: int, others: int) -> int:
    """How often to repeat the images with drawn boxes, so that they are BOXED_FRACTION of all or more."""
    wanted = BOXED_FRACTION / (1 - BOXED_FRACTION) * others / max(boxed, 1)
    return min(max(round(wanted), 1), MAX_BOXED_REPEATS)


def balanced(items: Sequence[Item], boxed: Container[str] = ()) -> list[Item]:
    """Repeat factor sampling (Gupta et al., 2019): each image about 1 / sqrt(f) times, at most MAX_REPEATS.

    f is the fraction of the images that have its rarest tag. Those whose paths are `boxed` come more often.
    """
    tags = [item.record.tags or (NO_TAG,) for item in items]
    counts = Counter(tag for image_tags in tags for tag in image_tags)
    counts[NO_TAG] = len(items)
    factors = (math.sqrt(len(items) / min(counts[tag] for tag in image_tags)) for image_tags in tags)
    epoch = [item for item, x in zip(items, factors, strict=True) for _ in range(min(round(x), MAX_REPEATS))]
    drawn = [item for item in epoch if item.record.path in boxed]
    return epoch + drawn * (boxed_repeats(len(drawn), len(epoch) - len(drawn)) - 1)

"""Which training images the user is asked to correct."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import chain, zip_longest

import numpy as np

from detectron2_ext.evaluation.detections import Detections


def choose(
    tags: Sequence[Sequence[int]],
    detections: Sequence[Detections],
    boxed: Sequence[bool],
    count: int,
) -> list[int]:
    """The indices of up to `count` images that are not boxed yet.

    The classes take turns. Within one, a seeded draw favours the images in which the run is least sure.

    Args:
        tags: each image's tags, as the model's class indices.
        detections: each image's detections.
        boxed: whether each image has drawn boxes already.
        count: how many to choose.
    """
    by_class: dict[int, list[int]] = defaultdict(list)
    doubts = np.array([_doubt(*pair) for pair in zip(tags, detections, strict=True)])
    # Sorting these draws the images without replacement, with chances in proportion to doubt squared.
    waits = np.random.default_rng(0).exponential(size=len(tags)) / (doubts + 0.01) ** 2
    for image in waits.argsort().tolist():
        if not boxed[image]:
            for tag in tags[image]:
                by_class[tag].append(image)
    in_turn = chain.from_iterable(zip_longest(*by_class.values()))
    return list(dict.fromkeys(image for image in in_turn if image is not None))[:count]


def _doubt(tags: Sequence[int], detections: Detections) -> float:
    """The variance of the number of right boxes among those of the tagged classes, if scores are chances."""
    scores = detections.scores[np.isin(detections.classes, tags)].clip(0, 1)
    return float((scores * (1 - scores)).sum())

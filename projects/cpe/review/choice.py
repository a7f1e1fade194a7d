"""Which training images the user is asked to correct."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import chain, zip_longest

import numpy as np

from detectron2_ext.evaluation.detections import Detections


def choose(
    tags: Sequence[Sequence[int]],
    detections: Sequence[Detections],
    confident: Sequence[np.ndarray],
    boxed: Sequence[bool],
    count: int,
) -> list[int]:
    """The indices of up to `count` images that are not boxed yet: a seeded draw, even over the classes.

    Args:
        tags: each image's tags, as the model's class indices.
        detections: each image's D detections.
        confident: for each image, [D] bool.
        boxed: whether each image has drawn boxes already.
        count: how many to choose.
    """
    by_class: dict[int, list[int]] = defaultdict(list)
    for image in np.random.default_rng(0).permutation(len(tags)).tolist():
        if not boxed[image]:
            for tag in tags[image]:
                by_class[tag].append(image)
    in_turn = chain.from_iterable(zip_longest(*by_class.values()))
    return list(dict.fromkeys(image for image in in_turn if image is not None))[:count]

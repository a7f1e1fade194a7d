"""An image's pixels at the sizes that the model sees."""

from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from cpe_core.models.sample import View

from ..data.dataset import Record
from ..data.decoding import read_image

# A reduced image keeps this longest side, since it is also drawn on, and this many times its view's.
REDUCED_SIDE, OVERSAMPLING = 1000, 1.5


def reduction(view: View) -> int:
    """The factor by which a JPEG is shrunk while it is decoded for this view, which is far quicker."""
    needed = max(REDUCED_SIDE, OVERSAMPLING * max(view.size))
    return next((factor for factor in (8, 4, 2) if max(view.original) >= factor * needed), 1)


def read_reduced(record: Record, factor: int) -> np.ndarray:
    """`record.read()`, smaller by `factor` if the file is a JPEG."""
    return record.read() if factor == 1 else read_image(record.path, record.stretch, factor)


def resize_to(view: View, image: Image.Image) -> Tensor:
    """The pixels of a view of `image`, as uint8 [H, W, 3]."""
    resized = image.resize(view.size[::-1], Image.Resampling.BILINEAR, reducing_gap=3)
    return torch.from_numpy(
        np.array(resized.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if view.flip else resized)
    )


def read_views(record: Record, views: Sequence[View], pixels: np.ndarray | None = None) -> list[Tensor]:
    """Each view as uint8 [H, W, 3], from the record's file or from `pixels` [H, W, 3] in its place."""
    if pixels is not None:
        image = Image.fromarray(pixels)
        return [resize_to(view, image) for view in views]
    images = {factor: Image.fromarray(read_reduced(record, factor)) for factor in set(map(reduction, views))}
    return [resize_to(view, images[reduction(view)]) for view in views]

"""An image's pixels at the sizes that the model sees."""

from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from cpe_core.models.sample import View

from ..data.dataset import Record


def resize_to(view: View, image: Image.Image) -> Tensor:
    """The pixels of a view of `image`, as uint8 [H, W, 3]."""
    resized = image.resize(view.size[::-1], Image.Resampling.BILINEAR, reducing_gap=3)
    return torch.from_numpy(
        np.array(resized.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if view.flip else resized)
    )


def read_views(record: Record, views: Sequence[View], pixels: np.ndarray | None = None) -> list[Tensor]:
    """Each view as uint8 [H, W, 3], from the record's file or from `pixels` [H, W, 3] in its place."""
    image = Image.fromarray(record.read() if pixels is None else pixels)
    return [resize_to(view, image) for view in views]

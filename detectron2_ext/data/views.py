"""A view is an image resized and perhaps flipped. It moves pixels and boxes together."""

from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from cpe_core.geometry import clipped

SHORTEST_SIDE = 32  # a sliver of an image still gets a feature map


@dataclass(frozen=True)
class View:
    original: tuple[int, int]  # height, width
    size: tuple[int, int]
    flip: bool

    @staticmethod
    def of(original: tuple[int, int], longest_side: int, flip: bool, multiple: int = 1) -> "View":
        """The view whose longest side is `longest_side`, with both sides rounded to a `multiple`."""
        scale = longest_side / max(original)
        height, width = (round(max(side * scale, SHORTEST_SIDE) / multiple) * multiple for side in original)
        return View(original, (height, width), flip)

    def image(self, original: Image.Image) -> Tensor:
        """uint8 [H, W, 3]."""
        resized = original.resize(self.size[::-1], Image.Resampling.BILINEAR, reducing_gap=3)
        return torch.from_numpy(
            np.array(resized.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if self.flip else resized)
        )

    def from_original(self, boxes: Tensor) -> Tensor:
        return _move(boxes, self.original, self.size, self.flip)

    def to_original(self, boxes: Tensor) -> Tensor:
        return _move(boxes, self.size, self.original, self.flip)


def _move(boxes: Tensor, old: tuple[int, int], new: tuple[int, int], flip: bool) -> Tensor:
    """`boxes` [N, 4] from a frame of size `old` to one of size `new`, clipped to it."""
    x, y = boxes[:, 0::2] * (new[1] / old[1]), boxes[:, 1::2] * (new[0] / old[0])
    return clipped(torch.stack([new[1] - x.flip(1) if flip else x, y], 2).flatten(1), new)

"""From an image and its proposals to the model's input."""

from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from detectron2.config import CfgNode
from PIL import Image
from torch import Tensor

from .dataset import Record
from .images import read_image
from .views import View

if TYPE_CHECKING:
    from ..modeling import WeakDetector


def merge_on_grid(boxes: Tensor, stride: int) -> np.ndarray:
    """The rows of `boxes` [N, 4] to keep, in order: the first of those that pool the same cells."""
    cells = (boxes / stride + 0.5).floor().numpy().astype(np.uint16)
    return np.sort(np.unique(cells.view(np.uint64), return_index=True)[1])


class Mapper:
    """Makes a sample: a dict of "file_name", "views", their "images", "proposals" [N, 4] in original
    pixels and, for training, "tags" [T]. A training sample has one random view, a test sample all of them.
    Where the model has a view's feature map in its cache, the map stands in for the image.
    """

    def __init__(self, cfg: CfgNode, model: "WeakDetector", training: bool):
        self.training, self.stride, self.multiple = (
            training,
            model.stride,
            max(model.backbone.size_divisibility, 1),
        )
        self.cache = model.cache
        self.threads, self.device = cfg.DATALOADER.NUM_WORKERS, model.device
        sides = cfg.INPUT.SIDES_TRAIN if training else cfg.INPUT.SIDES_TEST
        flips = cfg.INPUT.RANDOM_FLIP == "horizontal" if training else cfg.TEST.AUG.FLIP
        self.choices = [(side, flip) for side in sorted(sides) for flip in (False, True)[: 1 + flips]]
        self.limit = cfg.DATASETS[f"PRECOMPUTED_PROPOSAL_TOPK_{'TRAIN' if training else 'TEST'}"]

    def views(self, record: Record) -> list[View]:
        return [View.of((record.height, record.width), *choice, self.multiple) for choice in self.choices]

    def __call__(
        self, record: Record, proposals: np.ndarray, draw: int = 0, pixels: np.ndarray | None = None
    ) -> dict[str, Any]:
        """`draw` is a random number that picks the training view. `pixels` stand in for the record's file."""
        views = self.views(record)
        if self.training:
            views = [views[draw % len(views)]]
        boxes = torch.tensor(proposals[: self.limit], dtype=torch.float32)
        boxes = boxes[merge_on_grid(views[-1].from_original(boxes), self.stride)]  # the finest view's grid
        images = [self.cache.read(record, view) if self.cache and pixels is None else None for view in views]
        if any(image is None for image in images):
            original = Image.fromarray(read_image(record.path) if pixels is None else pixels)
            images = [view.image(original) for view in views]
        sample = {"file_name": record.path, "views": views, "images": images, "proposals": boxes}
        if self.training:
            sample["tags"] = torch.tensor(record.tags, dtype=torch.int64)
        return sample

"""From an image and its proposals to the model's input."""

from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from detectron2.config import CfgNode
from PIL import Image
from torch import Tensor

from .dataset import Record
from .map_cache import MapCache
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
    Where the model has a view's feature map in its cache, the map stands in for the image,
    and where it has the proposals' codes too, they are the "codes" of each view.
    """

    def __init__(self, cfg: CfgNode, model: "WeakDetector", training: bool):
        self.training, self.stride, self.multiple = (
            training,
            model.stride,
            max(model.backbone.size_divisibility, 1),
        )
        self.cache, self.code_cache = model.cache, model.code_cache
        self.threads, self.device = cfg.DATALOADER.NUM_WORKERS, model.device
        sides = cfg.INPUT.SIDES_TRAIN if training else cfg.INPUT.SIDES_TEST
        flips = cfg.INPUT.RANDOM_FLIP == "horizontal" if training else cfg.TEST.AUG.FLIP
        self.choices = [(side, flip) for side in sorted(sides) for flip in (False, True)[: 1 + flips]]
        self.limit = cfg.DATASETS[f"PRECOMPUTED_PROPOSAL_TOPK_{'TRAIN' if training else 'TEST'}"]
        self.drawn = cfg.DATASETS.PROPOSALS_DRAWN

    def views(self, record: Record) -> list[View]:
        return [View.of((record.height, record.width), *choice, self.multiple) for choice in self.choices]

    def boxes(self, record: Record, proposals: np.ndarray, view: View) -> Tensor:
        """[N, 4] the proposals that `view` is given. Test views share them, merged on the finest grid."""
        boxes = torch.tensor(proposals[: self.limit], dtype=torch.float32)
        finest = view if self.training else self.views(record)[-1]
        return boxes[merge_on_grid(finest.from_original(boxes), self.stride)]

    def cached(self, record: Record, views: list[View], boxes: Tensor) -> dict[str, list[Tensor]]:
        """As much of a sample as the caches hold for all its views."""

        def read(cache: MapCache | None, key: Tensor | None, lazy: bool) -> list[Tensor]:
            found = [x for view in views if cache and (x := cache.read(record, view, key, lazy)) is not None]
            return found if len(found) == len(views) else []

        codes = read(self.code_cache, boxes, False)
        maps = read(self.cache, None, bool(codes))  # beside codes, many heads never look at the map
        return {"images": [x.permute(2, 0, 1) for x in maps], "codes": codes}

    def __call__(
        self, record: Record, proposals: np.ndarray, draw: int = 0, pixels: np.ndarray | None = None
    ) -> dict[str, Any]:
        """`draw` is a random number that picks the training view and proposals.

        `pixels` stand in for the record's file.
        """
        views = self.views(record)
        if self.training:
            views = [views[draw % len(views)]]
        boxes = self.boxes(record, proposals, views[0])
        sample: dict[str, Any] = {"file_name": record.path, "views": views, "proposals": boxes}
        if pixels is None:
            sample |= self.cached(record, views, boxes)
        if not sample.get("images"):
            original = Image.fromarray(record.read() if pixels is None else pixels)
            sample["images"] = [view.image(original) for view in views]
        if self.training:
            sample["tags"] = torch.tensor(record.tags, dtype=torch.int64)
            if 0 < self.drawn < len(boxes):
                rows = torch.from_numpy(
                    np.sort(np.random.default_rng(draw).permutation(len(boxes))[: self.drawn])
                )
                sample |= {"proposals": boxes[rows], "codes": [x[rows] for x in sample.get("codes", ())]}
        return sample

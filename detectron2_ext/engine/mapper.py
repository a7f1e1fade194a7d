"""From an image and its precomputed proposals to the model's input."""

from collections.abc import Container, Mapping

import numpy as np
import torch
from torch import Tensor
from yacs.config import CfgNode

from cpe_core.assignment import Seeds
from cpe_core.models.detector import DetectionModel
from cpe_core.models.sample import Sample, View

from ..data.dataset import Record
from .feature_cache import NO_CACHES, Caches, FeatureCache
from .pixels import read_views

KEPT_BYTES = 300 * 10**6  # of decoded training images


def merge_on_grid(boxes: Tensor, stride: int) -> np.ndarray:
    """The rows of `boxes` [N, 4] to keep, in order: the first of those that are equal on the feature grid."""
    on_grid = (boxes / stride + 0.5).floor().numpy().astype(np.uint16)
    return np.sort(np.unique(on_grid.view(np.uint64), return_index=True)[1])


class Mapper:
    """Makes Samples. A training sample has one or two random views, and a test sample has all of them.

    Args:
        cfg: gives the views and the number of proposals.
        model: gives the stride, and says what its head needs.
        training: whether samples are for training.
        caches: where a sample's feature maps are in there, they stand in for its pixels.
        pseudo_boxes: training images' pseudo boxes in original pixels, by Record.path.

    Attributes:
        fully_boxed: the paths of the images whose boxes a user drew.
    """

    def __init__(
        self,
        cfg: CfgNode,
        model: DetectionModel,
        training: bool,
        caches: Caches = NO_CACHES,
        pseudo_boxes: Mapping[str, Seeds] | None = None,
    ):
        self.training, self.caches, self.pseudo_boxes = training, caches, pseudo_boxes or {}
        self.fully_boxed: Container[str] = ()
        self.stride, self.multiple, self.needs_image = (
            model.stride,
            model.size_divisibility,
            model.head.needs_image,
        )
        self.threads, self.device = cfg.DATALOADER.NUM_WORKERS, model.device
        sides = cfg.INPUT.SIDES_TRAIN if training else cfg.INPUT.SIDES_TEST
        flips = cfg.INPUT.RANDOM_FLIP == "horizontal" if training else cfg.TEST.AUG.FLIP
        self.choices = [
            (side * cfg.INPUT.ZOOM, flip) for side in sorted(sides) for flip in (False, True)[: 1 + flips]
        ]
        self.limit = cfg.DATASETS[f"PRECOMPUTED_PROPOSAL_TOPK_{'TRAIN' if training else 'TEST'}"]
        self.needs_second_view = model.needs_second_view
        self.kept_views: dict[tuple, list[Tensor]] = {}
        self.kept_bytes = 0
        self.drawn = cfg.DATASETS.PROPOSALS_DRAWN

    def views(self, record: Record) -> list[View]:
        return [View.of((record.height, record.width), *choice, self.multiple) for choice in self.choices]

    def boxes(self, record: Record, proposals: np.ndarray | None, view: View) -> Tensor:
        """[N, 4] the proposals that `view` is given. Test views share them, merged on the finest grid."""
        if proposals is None:
            return torch.zeros(0, 4)
        boxes = torch.tensor(proposals[: self.limit], dtype=torch.float32)
        finest = view if self.training else self.views(record)[-1]
        return boxes[merge_on_grid(finest.from_original(boxes), self.stride)]

    def __call__(
        self, record: Record, proposals: np.ndarray | None, seed: int = 0, pixels: np.ndarray | None = None
    ) -> Sample:
        """The sample of an inspected `record`.

        Args:
            proposals: [N, 4] in original pixels, best first, or None for a head that needs none.
            seed: a random number that picks the training views and proposals.
            pixels: uint8 [H, W, 3], in place of the record's file and of the caches.
        """
        views = self.views(record)
        if self.training:
            views = self._draw_views(views, seed)
        sample = Sample(record.path, views, self.boxes(record, proposals, views[0]), seed=seed)
        if pixels is None:
            # The cache has a training view's RoI features only for the proposals merged on its own grid.
            cached = views[:1] if self.training else views
            sample.roi_features = _read_all(self.caches.roi_features, record, cached, sample.proposals)
            # Given RoI features, many heads never look at the map.
            maps = _read_all(self.caches.feature_maps, record, views, lazy=bool(sample.roi_features))
            sample.feature_maps = [feature_map.permute(2, 0, 1) for feature_map in maps]
        if pixels is None and self.needs_image:
            sample.images = _read_all(self.caches.pixels, record, views)
        if not sample.images and (self.needs_image or not sample.feature_maps):
            sample.images = self._read_views(record, views, pixels)
        if self.training:
            sample.tags = torch.tensor(record.tags, dtype=torch.int64)
            sample.pseudo_boxes, sample.image_id = self.pseudo_boxes.get(record.path), record.cache_key
            sample.fully_boxed = record.path in self.fully_boxed
            self._draw_proposals(sample)
        return sample

    def _read_views(self, record: Record, views: list[View], pixels: np.ndarray | None) -> list[Tensor]:
        """A head on cached features trains so quickly that decoding again in each epoch would slow it."""
        if not (self.training and self.caches.feature_maps and pixels is None):
            return read_views(record, views, pixels)
        key = (record.cache_key, *views)
        images = self.kept_views.get(key) or read_views(record, views)
        if key not in self.kept_views and self.kept_bytes < KEPT_BYTES:
            self.kept_views[key] = images
            self.kept_bytes += sum(image.nbytes for image in images)
        return list(images)

    def _draw_views(self, views: list[View], seed: int) -> list[View]:
        """One of `views`, and then one of the others if a component needs a second view."""
        rest, first = divmod(seed, len(views))
        others = [view for view in views if view != views[first]] or views
        return [views[first], others[rest % len(others)]] if self.needs_second_view else [views[first]]

    def _draw_proposals(self, sample: Sample) -> None:
        if 0 < self.drawn < len(sample.proposals):
            order = np.random.default_rng(sample.seed).permutation(len(sample.proposals))
            rows = torch.from_numpy(np.sort(order[: self.drawn]))
            sample.proposals = sample.proposals[rows]
            sample.roi_features = [features[rows] for features in sample.roi_features]


def _read_all(
    cache: FeatureCache | None,
    record: Record,
    views: list[View],
    boxes: Tensor | None = None,
    lazy: bool = False,
) -> list[Tensor]:
    """The cache's entry for each view, or none if it lacks any."""
    entries = [x for view in views if cache and (x := cache.read(record, view, boxes, lazy)) is not None]
    return entries if len(entries) == len(views) else []

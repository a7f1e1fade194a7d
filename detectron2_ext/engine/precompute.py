"""Computing what frozen layers give once, before it is needed: feature maps and RoI features."""

import logging
import math
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path

import torch
from torch import Tensor
from yacs.config import CfgNode

from cpe_core.models.backbone import MapBackbone
from cpe_core.models.detector import DetectionModel
from cpe_core.models.sample import Sample, View

from ..data.dataset import Record
from ..proposals.source import search_bytes
from ..utils.errors import InputError
from ..utils.files import cache_dir
from ..utils.progress import track
from . import comm
from .feature_cache import NO_CACHES, Caches, FeatureCache
from .loader import Item
from .mapper import Mapper
from .pixels import read_views
from .throughput import map_samples

logger = logging.getLogger(__name__)

TYPICAL_PROPOSALS = 1000  # of an image, after those that pool the same patches are merged
FEW_VIEWS = 2  # of an image: one size and its flip
WAYS_OUT = "Set CPE_CACHE to move the cache, or DATALOADER.CACHE_MAPS False to keep no features in it."


def check_disk(
    cfg: CfgNode, model: DetectionModel, train_records: Sequence[Record], test_records: Sequence[Record]
) -> None:
    """Refuse a run whose proposals and features will not fit in the cache, before any is computed.

    The records are inspected, and the model has its weights, since they name its cache.
    """
    searched: list[Record] = []
    for use, records in (("TRAIN", train_records), ("TEST", test_records)):
        if model.head.needs_proposals and not all(cfg.DATASETS[f"PROPOSAL_FILES_{use}"] or [""]):
            searched += records
    size: float = search_bytes(searched) if searched else 0
    if _uses_cache(cfg, model):
        maps, roi_cache = _caches(cfg, model)
        views = {
            maps.path(record, view): (record, view, mapper.limit)
            for mapper, records in _cached_uses(cfg, model, train_records, test_records)
            for record in records
            for view in mapper.views(record)
        }
        missing = [job for path, job in views.items() if not path.exists()]
        size += _map_bytes(model, (view for _, view, _ in missing))
        if roi_cache:  # an estimate: fill_caches checks again once the proposals are known
            size += _roi_bytes(model, sum(min(limit, TYPICAL_PROPOSALS) for _, _, limit in missing))
    _require_room(cache_dir(""), size)


def fill_caches(cfg: CfgNode, model: DetectionModel, train: Sequence[Item], test: Sequence[Item]) -> Caches:
    """The caches of a model's frozen layers, filled for these images. Each process takes a shard."""
    if not _uses_cache(cfg, model):
        return NO_CACHES
    maps, roi_cache = _caches(cfg, model)
    uses = _cached_uses(cfg, model, train, test)
    wanted = [
        (mapper, item, view) for mapper, items in uses for item in items for view in mapper.views(item.record)
    ]
    keeps_pixels = model.head.needs_image and any(_is_large(view) for _, _, view in wanted)
    pixels = FeatureCache({}, ("pixels", maps.folder.name)) if keeps_pixels else None
    _fill_feature_maps(model, maps, pixels, [(item.record, view) for _, item, view in wanted])
    if roi_cache:
        keys = [
            (item.record, view, mapper.boxes(item.record, item.proposals(), view))
            for mapper, item, view in wanted
        ]
        _fill_roi_features(model, maps, roi_cache, keys)
    return Caches(maps, roi_cache, pixels)


def _fill_feature_maps(
    model: DetectionModel,
    cache: FeatureCache,
    pixel_cache: FeatureCache | None,
    keys: Sequence[tuple[Record, View]],
) -> None:
    def load(key: tuple[Record, View]) -> tuple[Sample, tuple[Record, View]]:
        record, view = key
        images = read_views(record, [view])
        if pixel_cache and _is_large(view):
            pixel_cache.write(images[0], *key)
        return Sample(record.path, [view], torch.zeros(0, 4), images), key

    def store(sample: Sample | None, key: tuple[Record, View]) -> None:
        assert sample
        (feature_map,) = sample.feature_maps or map(model.frozen_map, sample.images)
        cache.write(feature_map.permute(1, 2, 0), *key)

    missing = _missing(cache, keys)
    _announce("feature maps", cache.folder, _map_bytes(model, (view for _, view in missing)))
    missing.sort(key=lambda key: key[1].size)  # so that a GPU's batches are full
    for _ in track(map_samples(model, missing, load, store, loaders=2), "Features", len(missing)):
        pass
    comm.synchronize()


@torch.no_grad()
def _fill_roi_features(
    model: DetectionModel,
    maps: FeatureCache,
    cache: FeatureCache,
    keys: Sequence[tuple[Record, View, Tensor]],
) -> None:
    missing = _missing(cache, keys)
    _announce("RoI features", cache.folder, _roi_bytes(model, sum(len(boxes) for _, _, boxes in missing)))
    for record, view, boxes in track(missing, "RoI features", len(missing)):
        if len(boxes) and (cached := maps.read(record, view)) is not None:
            feature_map, _ = model.split_saliency(cached.permute(2, 0, 1))
            in_view = view.from_original(model.to_device(boxes))
            cache.write(model.box_head.roi_features(feature_map, in_view), record, view, boxes)
    comm.synchronize()


def _uses_cache(cfg: CfgNode, model: DetectionModel) -> bool:
    """A backbone that trains saves less by the cache, which is then not worth the room of many views."""
    few_views = len(Mapper(cfg, model, training=True).choices) <= FEW_VIEWS
    return cfg.DATALOADER.CACHE_MAPS and (model.frozen or (few_views and model.frozen_split is not None))


def _caches(cfg: CfgNode, model: DetectionModel) -> tuple[FeatureCache, FeatureCache | None]:
    """The cache of feature maps and, with a RANK and a frozen backbone, that of RoI features."""
    settings: tuple = (cfg.MODEL.BACKBONE.NAME, cfg.MODEL.BACKBONE.TIMM_NAME, model.stride, model.dtype)
    settings += (model.pixel_mean.tolist(), model.pixel_std.tolist())
    if not isinstance(model.backbone, MapBackbone):  # other keys may set its strides and dilations
        settings += (repr(model.backbone),)
    if split := model.frozen_split:
        return FeatureCache(split.frozen.state_dict(), (*settings, "first layers")), None
    maps, box_head = FeatureCache(model.backbone.state_dict(), settings), model.box_head
    if box_head.basis is None or not (box_head.fcs and model.head.needs_proposals):
        return maps, None
    return maps, FeatureCache({"basis": box_head.basis}, (maps.folder.name, box_head.pooler))


def _cached_uses[T](
    cfg: CfgNode, model: DetectionModel, train: Sequence[T], test: Sequence[T]
) -> list[tuple[Mapper, Sequence[T]]]:
    """Test images are cached only if they have one or two views. Ten would take much room to be read once."""
    for_training, for_testing = Mapper(cfg, model, training=True), Mapper(cfg, model, training=False)
    return [(for_training, train), (for_testing, test if len(for_testing.choices) <= FEW_VIEWS else ())]


def _missing(cache: FeatureCache, keys: Sequence[tuple]) -> list[tuple]:
    """This process's shard of the `keys` that the cache lacks."""
    shard = list({cache.path(*key): key for key in keys}.items())[comm.get_rank() :: comm.get_world_size()]
    return [key for path, key in shard if not path.exists()]


def _map_bytes(model: DetectionModel, views: Iterable[View]) -> float:
    split = model.frozen_split
    per_position = split.channels * model.dtype.itemsize if split else (model.channels + 1) * 2
    per_pixel = per_position / model.stride**2
    return sum(math.prod(v.size) * (per_pixel + 3 * (model.head.needs_image and _is_large(v))) for v in views)


def _is_large(view: View) -> bool:
    """Whether decoding the original again, in every epoch, would take longer than training on it."""
    return math.prod(view.original) > 2 * math.prod(view.size)


def _roi_bytes(model: DetectionModel, proposals: int) -> int:
    assert model.box_head.basis is not None
    return proposals * len(model.box_head.basis) * model.dtype.itemsize


def _require_room(folder: Path, size: float) -> None:
    if size > (free := shutil.disk_usage(folder).free):
        raise InputError(
            f"the cache needs {size / 1e9:.1f} GB more, and {folder} has {free / 1e9:.1f} GB free. {WAYS_OUT}"
        )


def _announce(what: str, folder: Path, shard_bytes: float) -> None:
    size = sum(comm.all_gather(shard_bytes))
    _require_room(folder, size)
    if size:
        logger.info(f"Adding {size / 1e9:.2f} GB of {what} to {folder}. {WAYS_OUT}")

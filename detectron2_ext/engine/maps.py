"""Computing what frozen layers give once, before it is needed: feature maps, and proposals' codes."""

import logging
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path

import torch
from detectron2.config import CfgNode
from detectron2.utils import comm
from PIL import Image
from torch import Tensor

from ..data.dataset import Record
from ..data.loader import Item
from ..data.map_cache import MapCache
from ..data.mapper import Mapper
from ..data.views import View
from ..modeling import WeakDetector
from ..proposals.source import search_bytes
from ..utils.errors import InputError
from ..utils.files import cache_dir
from ..utils.progress import prefetch, track

logger = logging.getLogger(__name__)

TYPICAL_PROPOSALS = 1000  # of an image, after those that pool the same patches are merged
WAYS_OUT = "Set CPE_CACHE to move the cache, or DATALOADER.CACHE_MAPS False to keep no features in it."


def check_disk(
    cfg: CfgNode, model: WeakDetector, train_records: Sequence[Record], test_records: Sequence[Record]
) -> None:
    """Refuse a run whose proposals and features will not fit in the cache, before any is computed.

    The records are inspected, and the model has its weights, since they name its cache.
    """
    searched: list[Record] = []
    for use, records in (("TRAIN", train_records), ("TEST", test_records)):
        if not all(cfg.DATASETS[f"PROPOSAL_FILES_{use}"] or [""]):
            searched += records
    size: float = search_bytes(searched)
    if cfg.DATALOADER.CACHE_MAPS and model.frozen:
        maps, roi_cache = _caches(cfg, model)
        views = {
            maps.path(record, view): (record, view, mapper.limit)
            for mapper, records in _cached_uses(cfg, model, train_records, test_records)
            for record in records
            for view in mapper.views(record)
        }
        missing = [job for path, job in views.items() if not path.exists()]
        size += _map_bytes(model, (view for _, view, _ in missing))
        if roi_cache:  # an estimate: cache_maps checks again once the proposals are known
            size += _roi_bytes(model, sum(min(limit, TYPICAL_PROPOSALS) for _, _, limit in missing))
    _require_room(cache_dir(""), size)


def cache_maps(cfg: CfgNode, model: WeakDetector, train: Sequence[Item], test: Sequence[Item]) -> None:
    """Give a model with a frozen backbone its caches, and fill them, each process taking a shard."""
    if not (cfg.DATALOADER.CACHE_MAPS and model.frozen):
        return
    maps, codes = _caches(cfg, model)
    uses = _cached_uses(cfg, model, train, test)
    wanted = [
        (mapper, item, view) for mapper, items in uses for item in items for view in mapper.views(item[0])
    ]

    def pixels(record: Record, view: View) -> Tensor:
        return view.image(Image.fromarray(record.read()))

    jobs = _missing(maps, [(item[0], view) for _, item, view in wanted])
    _announce("feature maps", maps.folder, _map_bytes(model, (view for _, view in jobs)))
    for job, image in zip(
        jobs, track(prefetch(lambda job: pixels(*job), jobs, 2), "Features", len(jobs)), strict=True
    ):
        maps.write(model.feature_map(image).permute(1, 2, 0), *job)
    comm.synchronize()
    model.cache = maps

    if codes is None:
        return
    jobs = _missing(codes, [(r, view, m.boxes(r, boxes[row], view)) for m, (r, boxes, row), view in wanted])
    _announce("codes", codes.folder, _roi_bytes(model, sum(len(job[2]) for job in jobs)))
    for record, view, boxes in track(jobs, "Codes", len(jobs)):
        if len(boxes) and (cached := maps.read(record, view)) is not None:
            feature_map, _ = model.map_and_saliency(cached.permute(2, 0, 1))
            with torch.no_grad():
                found = model.box_head.encode(feature_map, view.from_original(model.put(boxes)))
            codes.write(found, record, view, boxes)
    comm.synchronize()
    model.code_cache = codes


def _caches(cfg: CfgNode, model: WeakDetector) -> tuple[MapCache, MapCache | None]:
    """The cache of feature maps and, for a box head with a RANK, that of RoI features."""
    settings = (cfg.MODEL.BACKBONE.NAME, cfg.MODEL.BACKBONE.TIMM_NAME, model.stride, model.dtype)
    maps = MapCache(
        model.backbone.state_dict(), (*settings, model.pixel_mean.tolist(), model.pixel_std.tolist())
    )
    if (basis := model.box_head.basis) is None:
        return maps, None
    return maps, MapCache({"basis": basis}, (maps.folder.name, model.box_head.pooler))


def _cached_uses[T](
    cfg: CfgNode, model: WeakDetector, train: Sequence[T], test: Sequence[T]
) -> list[tuple[Mapper, Sequence[T]]]:
    """Test images are cached only if they have one or two views. Ten would take much room to be read once."""
    for_training, for_testing = Mapper(cfg, model, training=True), Mapper(cfg, model, training=False)
    return [(for_training, train), (for_testing, test if len(for_testing.choices) <= 2 else ())]


def _missing(cache: MapCache, keys: Sequence[tuple]) -> list[tuple]:
    """This process's share of the `keys` that the cache lacks."""
    share = list({cache.path(*key): key for key in keys}.items())[comm.get_rank() :: comm.get_world_size()]
    return [key for path, key in share if not path.exists()]


def _map_bytes(model: WeakDetector, views: Iterable[View]) -> float:
    patches = sum(view.size[0] * view.size[1] for view in views) / model.stride**2
    return patches * (model.backbone.channels + 1) * 2


def _roi_bytes(model: WeakDetector, proposals: int) -> int:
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

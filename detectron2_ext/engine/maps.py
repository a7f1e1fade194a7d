"""Computing what frozen layers give once, before it is needed: feature maps, and proposals' codes."""

import logging
import shutil
from collections.abc import Sequence
from pathlib import Path

import torch
from detectron2.config import CfgNode
from detectron2.utils import comm
from PIL import Image
from torch import Tensor

from ..data.dataset import Record
from ..data.images import read_image
from ..data.loader import Item
from ..data.map_cache import MapCache
from ..data.mapper import Mapper
from ..data.views import View
from ..errors import InputError
from ..modeling import WeakDetector
from ..progress import ahead, track

logger = logging.getLogger(__name__)


def cache_maps(cfg: CfgNode, model: WeakDetector, train: Sequence[Item], test: Sequence[Item]) -> None:
    """Give a model with a frozen backbone its caches, and fill them, each process taking a share.

    Test images are cached only when they have one or two views. Ten would take much room and be read once.
    """
    if not (cfg.DATALOADER.CACHE_MAPS and model.frozen):
        return
    settings = (cfg.MODEL.BACKBONE.NAME, cfg.MODEL.BACKBONE.TIMM_NAME, model.stride, model.dtype)
    maps = MapCache(
        model.backbone.state_dict(), (*settings, model.pixel_mean.tolist(), model.pixel_std.tolist())
    )
    for_training, for_testing = Mapper(cfg, model, training=True), Mapper(cfg, model, training=False)
    uses = [(for_training, train), (for_testing, test if len(for_testing.choices) <= 2 else ())]
    wanted = [
        (mapper, item, view) for mapper, items in uses for item in items for view in mapper.views(item[0])
    ]

    def pixels(record: Record, view: View) -> Tensor:
        return view.image(Image.fromarray(read_image(record.path)))

    jobs = _missing(maps, [(item[0], view) for _, item, view in wanted])
    cells = sum(view.size[0] * view.size[1] for _, view in jobs) / model.stride**2
    _announce("feature maps", maps.folder, cells * (model.backbone.channels + 1) * 2)
    for job, image in zip(
        jobs, track(ahead(lambda job: pixels(*job), jobs, 2), "Features", len(jobs)), strict=True
    ):
        maps.write(model.feature_map(image).permute(1, 2, 0), *job)
    comm.synchronize()
    model.cache = maps

    if (basis := model.box_head.basis) is None:
        return
    codes = MapCache({"basis": basis}, (maps.folder.name, model.box_head.pooler))
    jobs = _missing(codes, [(r, view, m.boxes(r, boxes[row], view)) for m, (r, boxes, row), view in wanted])
    _announce("codes", codes.folder, sum(len(job[2]) for job in jobs) * len(basis) * model.dtype.itemsize)
    for record, view, boxes in track(jobs, "Codes", len(jobs)):
        if len(boxes) and (cached := maps.read(record, view)) is not None:
            feature_map, _ = model.map_and_saliency(cached.permute(2, 0, 1))
            with torch.no_grad():
                found = model.box_head.encode(feature_map, view.from_original(model.put(boxes)))
            codes.write(found, record, view, boxes)
    comm.synchronize()
    model.code_cache = codes


def _missing(cache: MapCache, keys: Sequence[tuple]) -> list[tuple]:
    """This process's share of the `keys` that the cache lacks."""
    share = list({cache.path(*key): key for key in keys}.items())[comm.get_rank() :: comm.get_world_size()]
    return [key for path, key in share if not path.exists()]


def _announce(what: str, folder: Path, own_bytes: float) -> None:
    size, free = sum(comm.all_gather(own_bytes)) / 1e9, shutil.disk_usage(folder).free / 1e9
    without = "Set CPE_CACHE to move it, or DATALOADER.CACHE_MAPS False to run without it."
    if size > free:
        raise InputError(f"the feature cache needs {size:.1f} GB, and {folder} has {free:.1f}. {without}")
    if size:
        logger.info(f"Adding {size:.2f} GB of {what} to {folder}. {without}")

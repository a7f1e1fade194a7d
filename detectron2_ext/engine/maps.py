"""Computing a frozen backbone's maps once, before they are needed."""

import logging
import shutil
from collections.abc import Sequence

import torch
from detectron2.config import CfgNode
from detectron2.utils import comm
from PIL import Image

from ..data.dataset import Record
from ..data.images import read_image
from ..data.map_cache import MapCache
from ..data.mapper import Mapper
from ..data.views import View
from ..errors import InputError
from ..modeling import WeakDetector
from ..progress import ahead, track

logger = logging.getLogger(__name__)


def cache_maps(cfg: CfgNode, model: WeakDetector, train: Sequence[Record], test: Sequence[Record]) -> None:
    """Give a model with a frozen backbone its cache, and fill it, each process taking a share.

    Test images are cached only when they have one or two views. Ten would take much room and be read once.
    """
    if not (cfg.DATALOADER.CACHE_MAPS and model.frozen):
        return
    settings = (cfg.MODEL.BACKBONE.NAME, cfg.MODEL.BACKBONE.TIMM_NAME, model.stride, model.dtype)
    cache = MapCache(model.backbone, (*settings, model.pixel_mean.tolist(), model.pixel_std.tolist()))
    for_training, for_testing = Mapper(cfg, model, training=True), Mapper(cfg, model, training=False)
    wanted = [(record, view) for record in train for view in for_training.views(record)]
    if len(for_testing.choices) <= 2:
        wanted += [(record, view) for record in test for view in for_testing.views(record)]
    jobs = list({cache.path(*job): job for job in wanted}.values())[comm.get_rank() :: comm.get_world_size()]
    missing = [job for job in jobs if not cache.path(*job).exists()]

    cells = sum(comm.all_gather(sum(view.size[0] * view.size[1] for _, view in missing))) / model.stride**2
    size, free = cells * (model.backbone.channels + 1) * 2 / 1e9, shutil.disk_usage(cache.folder).free / 1e9
    without = "Set CPE_CACHE to move it, or DATALOADER.CACHE_MAPS False to run without it."
    if size > free:
        raise InputError(
            f"the feature cache needs {size:.1f} GB, and {cache.folder} has {free:.1f}. {without}"
        )
    if size:
        logger.info(f"Adding {size:.2f} GB of feature maps to {cache.folder}. {without}")

    def pixels(job: tuple[Record, View]) -> torch.Tensor:
        return job[1].image(Image.fromarray(read_image(job[0].path)))

    for job, image in zip(missing, track(ahead(pixels, missing, 2), "Features", len(missing)), strict=True):
        cache.write(*job, model.feature_map(image))
    comm.synchronize()
    model.cache = cache

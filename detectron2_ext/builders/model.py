"""The arguments of a DetectionModel, with the head that a config names."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from yacs.config import CfgNode

from cpe_core.models.box_head import BoxHead
from cpe_core.models.postprocess import Postprocess
from cpe_core.options import create
from cpe_core.parts import PARTS, Head, Miner, ScorePlugin, Sizes, registered
from cpe_core.state import needs_second_view

from ..utils.errors import InputError
from .hardware import dtype_of


def model_arguments(
    cfg: CfgNode, backbone: nn.Module, channels: int, stride: int, pooler: nn.Module | None
) -> dict[str, Any]:
    """DetectionModel's, around a `backbone` whose feature map has these `channels` and this `stride`."""
    if "CLASSES" in cfg.DATASETS:
        classes, category_ids = cfg.DATASETS.CLASSES, cfg.DATASETS.CATEGORY_IDS
    else:  # a config of Detectron2's
        category_ids = range(cfg.MODEL.ROI_HEADS.NUM_CLASSES)
        classes = tuple(map(str, category_ids))
    node, roi_heads = cfg.MODEL.ROI_BOX_HEAD, cfg.MODEL.ROI_HEADS
    box_head = BoxHead(
        channels,
        stride,
        pooler,
        size=node.POOLER_RESOLUTION,
        num_fc=node.NUM_FC,
        fc_dim=node.FC_DIM,
        rank=node.RANK,
        cpu_kernel=node.POOLER_TYPE == "auto",
        from_scratch=not (
            cfg.MODEL.BACKBONE.WEIGHTS and cfg.MODEL.BACKBONE.NAME in ("DilatedVGG", "FrozenTimm")
        ),
    )
    if "LR_FACTOR" in cfg.MODEL.BACKBONE:  # a config of Detectron2's has none
        backbone.lr_factor = getattr(backbone, "lr_factor", 1.0) * cfg.MODEL.BACKBONE.LR_FACTOR
    mean, std = getattr(backbone, "pixel_statistics", ()) or (cfg.MODEL.PIXEL_MEAN, cfg.MODEL.PIXEL_STD)
    return {
        "backbone": backbone,
        "box_head": box_head,
        "head": build_head(cfg, Sizes(len(classes), box_head.width, channels)),
        "channels": channels,
        "classes": classes,
        "category_ids": category_ids,
        "pixel_mean": mean,
        "pixel_std": std,
        "dtype": dtype_of(cfg),
        "postprocess": Postprocess(
            roi_heads.SCORE_THRESH_TEST,
            roi_heads.NMS_THRESH_TEST,
            cfg.TEST.DETECTIONS_PER_IMAGE,
            cfg.TEST.VOTE_IOU,
        ),
    }


def build_registered[T](cfg: CfgNode, name: str, kind: type[T], **offers: Callable[[], Any]) -> T:
    """The registered class `name`, built from its options under WSOD and the `offers` that it asks for."""
    if name not in (known := registered(kind)):
        raise InputError(
            f"no {kind.__name__} is named {name!r}. Choose from {', '.join(known)}, "
            "or name the file that registers it in IMPORTS."
        )
    options = {key.lower(): value for key, value in cfg.WSOD[name.upper()].items()}
    try:
        built = create(PARTS[name], options, **offers)
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"WSOD.{name.upper()}: {error}") from error
    assert isinstance(built, kind)
    return built


def build_head(cfg: CfgNode, sizes: Sizes) -> Head:
    unused = list(cfg.WSOD.PLUGINS)

    def plugins() -> list[nn.Module]:
        unused.clear()
        with torch.random.fork_rng(devices=[]):  # so that a head starts alike with and without plug-ins
            torch.default_generator.manual_seed(int(torch.randint(2**62, ())))
            return [build(name, ScorePlugin) for name in cfg.WSOD.PLUGINS]

    def build[T](name: str, kind: type[T]) -> T:
        offers = {"sizes": lambda: sizes, "miner": lambda: build(cfg.WSOD.MINER, Miner), "plugins": plugins}
        return build_registered(cfg, name, kind, **offers)

    head = build(cfg.WSOD.HEAD, Head)
    if unused:
        raise InputError(f"the {cfg.WSOD.HEAD} head takes no plug-ins, but WSOD.PLUGINS names {unused[0]}")
    sides = cfg.INPUT.get("SIDES_TRAIN", ())  # a config of Detectron2's has none
    if needs_second_view(head) and len(set(sides)) == 1 and cfg.INPUT.RANDOM_FLIP == "none":
        raise InputError(
            "a component needs a second view of each image, and the config has only one. "
            "Add a side to INPUT.SIDES_TRAIN, or set INPUT.RANDOM_FLIP horizontal"
        )
    return head

"""The arguments of a DetectionModel, with the head that a config names."""

from typing import Any

from torch import nn
from yacs.config import CfgNode

from cpe_core.models.backbone import MapBackbone
from cpe_core.models.box_head import BoxHead
from cpe_core.models.postprocess import Postprocess
from cpe_core.options import create
from cpe_core.parts import PARTS, Head, Miner, ScorePlugin, Sizes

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
        from_scratch=not (cfg.MODEL.BACKBONE.WEIGHTS and isinstance(backbone, MapBackbone)),
    )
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


def build_head(cfg: CfgNode, sizes: Sizes) -> Head:
    unused = list(cfg.WSOD.PLUGINS)

    def plugins() -> list[nn.Module]:
        unused.clear()
        return [build(name, ScorePlugin) for name in cfg.WSOD.PLUGINS]

    def build(name: str, kind: type) -> nn.Module:
        known = [key for key, component in PARTS.items() if issubclass(component, kind)]
        if name not in known:
            raise InputError(
                f"no {kind.__name__} is named {name!r}. Choose from {', '.join(known)}, "
                "or name the file that registers it in IMPORTS."
            )
        options = {key.lower(): value for key, value in cfg.WSOD[name.upper()].items()}
        offers = {"sizes": lambda: sizes, "miner": lambda: build(cfg.WSOD.MINER, Miner), "plugins": plugins}
        try:
            return create(PARTS[name], options, **offers)
        except InputError:
            raise
        except ValueError as error:
            raise InputError(f"WSOD.{name.upper()}: {error}") from error

    head = build(cfg.WSOD.HEAD, Head)
    if unused:
        raise InputError(f"the {cfg.WSOD.HEAD} head takes no plug-ins, but WSOD.PLUGINS names {unused[0]}")
    assert isinstance(head, Head)
    return head

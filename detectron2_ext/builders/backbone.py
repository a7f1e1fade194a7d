"""The backbones that need no Detectron2: timm's, and those that a plug-in file registers."""

from yacs.config import CfgNode

from cpe_core.models.backbone import MapBackbone
from cpe_core.models.timm_backbone import FrozenTimm
from cpe_core.models.trainable_timm import TrainableTimm
from cpe_core.parts import registered

from .model import build_registered

TIMM_BACKBONES = ("FrozenTimm", "TrainableTimm")


def backbone_names() -> tuple[str, ...]:
    """The values of MODEL.BACKBONE.NAME that `build_backbone` knows."""
    return (*TIMM_BACKBONES, *registered(MapBackbone))


def build_backbone(cfg: CfgNode, initialise: bool = True) -> MapBackbone:
    """Without `initialise`, its weights may be undefined until they are loaded."""
    node = cfg.MODEL.BACKBONE
    if node.NAME == "FrozenTimm":
        return FrozenTimm(node.TIMM_NAME, initialise)
    if node.NAME == "TrainableTimm":
        return TrainableTimm(node.TIMM_NAME, node.FREEZE_AT, node.OUTPUT_STRIDE)
    backbone = build_registered(cfg, node.NAME, MapBackbone, freeze_at=lambda: node.FREEZE_AT)
    backbone.cacheable = False  # an edit of its file or options could change its output and keep its weights
    return backbone

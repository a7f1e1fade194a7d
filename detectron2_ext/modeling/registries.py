"""What the config reader and the engine take from Detectron2: its defaults and its registries."""

from detectron2.config import CfgNode, get_cfg
from detectron2.modeling import BACKBONE_REGISTRY, META_ARCH_REGISTRY

from cpe_core.models.detector import DetectionModel

from ..builders.backbone import backbone_names

__all__ = ["build_meta_architecture", "get_cfg", "registered_names"]


def registered_names() -> dict[str, tuple[str, ...]]:
    """The values that these two keys may take. Detectron2's own detectors need ground-truth boxes."""
    detectors = (name for name, cls in META_ARCH_REGISTRY if not cls.__module__.startswith("detectron2."))
    return {
        "MODEL.BACKBONE.NAME": tuple(dict.fromkeys([*dict(BACKBONE_REGISTRY), *backbone_names()])),
        "MODEL.META_ARCHITECTURE": tuple(detectors),
    }


def build_meta_architecture(cfg: CfgNode) -> DetectionModel:
    """Detectron2's `build_model` without its move to MODEL.DEVICE, which cannot be "auto" there."""
    return META_ARCH_REGISTRY.get(cfg.MODEL.META_ARCHITECTURE)(cfg)

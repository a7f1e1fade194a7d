"""The model that a config describes, with Detectron2 only if the config needs it."""

import torch
from yacs.config import CfgNode

from cpe_core.models.detector import DetectionModel

from ..builders.backbone import build_backbone
from ..builders.hardware import device_of
from ..builders.model import model_arguments
from ..config.defaults import why_detectron2
from ..utils.dotted import dotted


def build_model(cfg: CfgNode, initialise: bool = True) -> DetectionModel:
    """The model on its device, with fresh weights that depend on SEED alone.

    A caller that is about to load a checkpoint saves time without `initialise`.
    """
    torch.default_generator.manual_seed(cfg.SEED)  # torch.manual_seed would seed the caller's GPUs too
    if why_detectron2(dict(dotted(cfg))):
        from ..modeling.registries import build_meta_architecture

        model = build_meta_architecture(cfg)
    else:
        backbone = build_backbone(cfg, initialise)
        model = DetectionModel(**model_arguments(cfg, backbone, backbone.channels, backbone.stride, None))
    return model.to(device_of(cfg))

"""The detector. Importing this package registers it and its backbones with Detectron2."""

from . import timm_backbone, vgg
from .detector import WeakDetector, build_model

__all__ = ["WeakDetector", "build_model", "timm_backbone", "vgg"]

"""All that needs Detectron2. Importing this package registers the detector, its backbones and Fast R-CNN."""

# ruff: noqa: E402
import torch

# torch 2.16 has no `jit.script`. Detectron2 and fvcore apply it to a few functions, which run without it.
vars(torch.jit).setdefault("script", lambda function: function)

from detectron2.utils.file_io import PathManager

from . import backbones, fast_rcnn
from .meta_arch import WeakDetector

__all__ = ["WeakDetector", "backbones", "fast_rcnn"]

if hasattr(PathManager, "set_logging"):
    PathManager.set_logging(False)  # iopath's telemetry prints a traceback

"""All that needs Detectron2. Importing this package registers the detector, its backbones and Fast R-CNN."""

from detectron2.utils.file_io import PathManager

from . import backbones, fast_rcnn
from .meta_arch import WeakDetector

__all__ = ["WeakDetector", "backbones", "fast_rcnn"]

if hasattr(PathManager, "set_logging"):
    PathManager.set_logging(False)  # iopath's telemetry prints a traceback

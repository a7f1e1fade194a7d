"""Object detectors trained from image tags alone."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .detector import Detector, Prediction

__all__ = ["CONFIGS", "Detector", "Prediction"]

CONFIGS = Path(__file__).parent / "configs"


def __getattr__(name: str) -> Any:
    """The detector needs torch, which takes seconds to import."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from . import detector

    return getattr(detector, name)

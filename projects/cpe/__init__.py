"""Object detectors trained from image tags alone.

    detector = cpe_wsod.fit("tags.csv", "run")
    print(list(detector("photo.jpg").confident()))

Each name is imported at its first use, since torch takes seconds to import.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .packaged import CONFIGS

if TYPE_CHECKING:
    from detectron2_ext.utils.errors import InputError

    from .api.checking import check
    from .api.fitting import fit
    from .api.inference import export_boxes, export_model, predict_images
    from .api.results import report_runs, score
    from .api.reviewing import review_run
    from .api.training import train
    from .detector import Detector, Prediction

__all__ = [
    "CONFIGS",
    "Detector",
    "InputError",
    "Prediction",
    "check",
    "export_boxes",
    "export_model",
    "fit",
    "predict_images",
    "report_runs",
    "review_run",
    "score",
    "train",
]

# No name here may be a submodule's too: importing that submodule would replace it.
_MODULES = {
    "Detector": ".detector",
    "InputError": "detectron2_ext.utils.errors",
    "Prediction": ".detector",
    "check": ".api.checking",
    "export_boxes": ".api.inference",
    "export_model": ".api.inference",
    "fit": ".api.fitting",
    "predict_images": ".api.inference",
    "report_runs": ".api.results",
    "review_run": ".api.reviewing",
    "score": ".api.results",
    "train": ".api.training",
}


def __getattr__(name: str) -> Any:
    if name == "report":
        return import_module(".report", __name__)
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_MODULES[name], __name__), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})

"""Datasets, training and evaluation, and the Detectron2 plug-in.

Only `modeling` imports Detectron2. Importing this package alone loads nothing heavy.
"""

import os
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .config.defaults import add_wsod_config

__all__ = ["add_wsod_config"]

# Huge pages for torch's large CPU tensors, which otherwise spend a tenth of an iteration in page faults.
# torch reads this once, at its first allocation.
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from .config.defaults import add_wsod_config

    return add_wsod_config

"""Configs in Detectron2's style, read from YAML without running any code but the named plug-ins.

`config.keys` can be imported without torch.
"""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .files import dump_config, load_config, load_run_config

__all__ = ["dump_config", "load_config", "load_run_config"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from . import files

    return getattr(files, name)

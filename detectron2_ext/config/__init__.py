"""Configs: Detectron2's keys and ours, read from YAML without running any code but the named plug-ins."""

from .defaults import get_cfg
from .files import dump_config, load_config, load_run_config

__all__ = ["dump_config", "get_cfg", "load_config", "load_run_config"]

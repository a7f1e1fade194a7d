"""Values that have the right type and still cannot work."""

import re
from typing import Any

from yacs.config import CfgNode

from cpe_core.parts import PARTS

from ..utils.dotted import dotted
from ..utils.errors import InputError
from .defaults import why_detectron2
from .keys import KEYS, Key


def check_values(cfg: CfgNode) -> None:
    values = dict(dotted(cfg))
    for name, key in KEYS.items():
        _check_key(name, key, values[name])
    if cfg.MODEL.MASKS.SIDE % 256:
        raise InputError(f"MODEL.MASKS.SIDE is {cfg.MODEL.MASKS.SIDE}, and must be a multiple of 256")
    if why_detectron2(values):
        from ..modeling.registries import registered_names

        for name, choices in registered_names().items():
            _check_choice(name, values[name], choices)
    if not getattr(PARTS.get(cfg.WSOD.HEAD), "needs_proposals", True):
        for name in ("DATASETS.PROPOSAL_FILES_TRAIN", "DATASETS.PROPOSAL_FILES_TEST"):
            if any(values[name]):
                raise InputError(f"{name} has no effect, since the {cfg.WSOD.HEAD} head uses no proposals")


def _check_choice(name: str, value: Any, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise InputError(f"{name} is {value!r}, and must be one of {', '.join(choices)}")


def _check_key(name: str, key: Key, value: Any) -> None:
    if key.choices:
        _check_choice(name, value, key.choices)
    if key.pattern and not re.fullmatch(key.pattern[0], value):
        raise InputError(f"{name} is {value!r}, and must be {key.pattern[1]}")
    if key.maximum is not None and not key.minimum <= value <= key.maximum:
        raise InputError(f"{name} is {value}, and must be from {key.minimum} to {key.maximum:,}")
    if (
        key.minimum is not None
        and min(value if isinstance(value, tuple) else [value], default=-1) < key.minimum
    ):
        raise InputError(f"{name} is {value}, and must be {key.minimum} or more")

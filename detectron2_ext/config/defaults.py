"""The default config, with or without Detectron2's keys, and our keys on a config of Detectron2's."""

import copy
from collections.abc import Iterable, Mapping
from typing import Any

from yacs.config import CfgNode

import cpe_core.fit
import cpe_core.methods  # noqa: F401 (both register the built-in components)
from cpe_core.options import defaults
from cpe_core.parts import PARTS

from ..builders.backbone import backbone_names
from ..utils.errors import InputError
from .keys import KEYS

GET_DETECTRON2 = (
    "Install it with `make env` in a clone of cpe-wsod or, with a C++ compiler, "
    "`pip install --no-build-isolation git+https://github.com/facebookresearch/detectron2.git`"
)


def why_detectron2(values: Mapping[str, Any]) -> str:
    """The setting that makes a config need Detectron2, in words, or "". `values` are by dotted key."""
    value = {name: values.get(name, key.default) for name, key in KEYS.items()}
    needs = {
        "MODEL.BACKBONE.NAME": value["MODEL.BACKBONE.NAME"] not in backbone_names(),
        "MODEL.META_ARCHITECTURE": value["MODEL.META_ARCHITECTURE"] != "WeakDetector",
        "MODEL.ROI_BOX_HEAD.NUM_FC": value["MODEL.ROI_BOX_HEAD.NUM_FC"] != 0,  # for its ROIPooler
        "WSOD.HEAD": value["WSOD.HEAD"] == "FastRCNN",
    }
    return next((f"{name} is {value[name]}" for name, needed in needs.items() if needed), "")


def get_cfg(values: Mapping[str, Any]) -> CfgNode:
    """The defaults of a config that is to have these `values`. They decide whether Detectron2 is imported."""
    if reason := why_detectron2(values):
        try:
            from ..modeling.registries import get_cfg as detectron2_cfg
        except ModuleNotFoundError as error:
            if (error.name or "").partition(".")[0] != "detectron2":
                raise
            raise InputError(f"this config needs Detectron2, since {reason}. {GET_DETECTRON2}") from None
        cfg = detectron2_cfg()
    else:
        cfg = CfgNode()
    _set_defaults(cfg, KEYS)
    return cfg


def add_wsod_config(cfg: CfgNode) -> None:
    """Make Detectron2's own config build a WeakDetector, for use with its own trainer and evaluators.

    It registers the model, and sets the meta-architecture, the box head, the test thresholds and the keys
    under WSOD to our defaults. The backbone, the input and the solver stay Detectron2's. Call it before
    merging a config file, and after importing any components of your own.
    """
    from .. import modeling  # noqa: F401 (registers the model)

    _set_defaults(cfg, (name for name, key in KEYS.items() if key.in_plugin))
    cfg.MODEL.LOAD_PROPOSALS = True


def names_in_use(cfg: CfgNode) -> set[str]:
    """The nodes under WSOD whose options the model reads."""
    wsod = cfg.WSOD
    return {name.upper() for name in (wsod.HEAD, wsod.MINER, *wsod.PLUGINS, cfg.MODEL.BACKBONE.NAME)}


def set_key(cfg: dict, name: str, value: Any) -> None:
    """Set the key with this dotted name, adding any nodes above it."""
    *parents, leaf = name.split(".")
    for parent in parents:
        cfg = cfg.setdefault(parent, type(cfg)())
    cfg[leaf] = value


def _set_defaults(cfg: CfgNode, names: Iterable[str]) -> None:
    """Each registered component also gets a node WSOD.<NAME> that holds its options."""
    for name in names:
        set_key(cfg, name, copy.deepcopy(KEYS[name].default))
    for name, component in PARTS.items():
        options = {option.upper(): copy.deepcopy(value) for option, value in defaults(component).items()}
        cfg.WSOD[name.upper()] = type(cfg)(options)

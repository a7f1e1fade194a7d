"""Settings that would have no effect, so that whoever gave them would be misled about what is trained.

Sizes of layers that are not built, and limits on proposals that are not used, are let through: scripts give
one set of them to every config.
"""

import inspect
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from yacs.config import CfgNode

from cpe_core.fit.dense_detector import DenseDetector
from cpe_core.models.backbone import MapBackbone
from cpe_core.parts import PARTS

from ..builders.backbone import backbone_names
from ..utils.dotted import dotted
from .defaults import names_in_use
from .keys import KEYS

# The sections of Detectron2's keys that each known backbone reads, beside `backbone_names`, which read none
BACKBONE_SECTIONS = {"DilatedVGG": (), "build_resnet_backbone": ("MODEL.RESNETS.",)}


class Unused(NamedTuple):
    """Some keys that have no effect in a config, and why."""

    keys: tuple[str, ...]  # * stands for any ending
    reason: str
    switches: tuple[str, ...] = ()  # the keys that decide this

    def covers(self, key: str) -> bool:
        return any(key.startswith(name[:-1]) if name[-1] == "*" else key == name for name in self.keys)


def uses_masks(wsod: CfgNode) -> bool:
    """Whether a config with this WSOD node gets its pseudo boxes from SAM's masks."""
    return issubclass(PARTS.get(wsod.HEAD, object), DenseDetector) and not wsod.TEACHER


def unused_settings(cfg: CfgNode) -> Iterator[Unused]:
    yield from _method(cfg.WSOD, names_in_use(cfg))
    values = dict(dotted(cfg))
    our_model = (
        cfg.MODEL.META_ARCHITECTURE == "WeakDetector"
    )  # one from a plug-in may read any key under MODEL
    for name, key in KEYS.items():
        if (
            key.idle
            and values[key.idle.switch] == key.idle.value
            and (our_model or not name.startswith("MODEL."))
        ):
            yield _because(*key.idle, name)
    if our_model:
        yield from _backbone(cfg.MODEL.BACKBONE.NAME)
        yield from _detectron2s(cfg.MODEL, values)


def _backbone(name: str) -> Iterator[Unused]:
    switch = "MODEL.BACKBONE.NAME"
    if name == "TrainableTimm":
        yield _because(switch, name, "MODEL.PIXEL_MEAN", "MODEL.PIXEL_STD")
    else:
        yield _because(switch, name, "MODEL.BACKBONE.OUTPUT_STRIDE")
    if name in PARTS and "freeze_at" not in inspect.signature(PARTS[name]).parameters:
        yield Unused(("MODEL.BACKBONE.FREEZE_AT",), f"{name} has no argument freeze_at", (switch,))


def _method(wsod: CfgNode, named: set[str]) -> Iterator[Unused]:
    component_keys = ("WSOD.HEAD", "WSOD.MINER", "WSOD.PLUGINS")
    for name, part in PARTS.items():
        if name.upper() not in named:
            switches = ("MODEL.BACKBONE.NAME",) if issubclass(part, MapBackbone) else component_keys
            yield Unused((f"WSOD.{name.upper()}.*",), f"{name} is not in {' or '.join(switches)}", switches)
    miner = ("WSOD.MINER", f"WSOD.{wsod.MINER.upper()}.*")
    if wsod.HEAD in PARTS and "miner" not in inspect.signature(PARTS[wsod.HEAD]).parameters:
        yield Unused(miner, f"the {wsod.HEAD} head has no miner", ("WSOD.HEAD",))
    if not getattr(PARTS.get(wsod.HEAD), "needs_proposals", True):
        yield Unused(("DATASETS.PROPOSALS_DRAWN",), f"the {wsod.HEAD} head uses no proposals", ("WSOD.HEAD",))
    if not uses_masks(wsod):
        reason = "only the DenseDetector head learns from masks, and only without a WSOD.TEACHER"
        yield Unused(("MODEL.MASKS.*",), reason, ("WSOD.HEAD", "WSOD.TEACHER"))
    if wsod.HEAD == "MIL" and not (wsod.MIL.STAGES or wsod.MIL.REGRESSION_BRANCH):
        yield Unused(
            (*miner, "WSOD.MIL.FIRST_STAGE_WEIGHT", "WSOD.MIL.REGRESS_STAGES"),
            "WSOD.MIL.STAGES is 0",
            ("WSOD.MIL.STAGES", "WSOD.MIL.REGRESSION_BRANCH"),
        )
    if not wsod.CPE.ATTENTION:
        yield _because("WSOD.CPE.ATTENTION", False, "WSOD.CPE.QUERY")
    if wsod.CPE.READS != "projection":
        yield _because("WSOD.CPE.READS", wsod.CPE.READS, "WSOD.CPE.PROJECTION*")
    if wsod.CPE.READS != "class_maps":
        yield _because(
            "WSOD.CPE.READS", wsod.CPE.READS, "WSOD.CPE.CLASSES_READ", "WSOD.CPE.CLASS_MAP_LR_FACTOR"
        )
    if wsod.CPE.DECODER == "none":
        yield _because("WSOD.CPE.DECODER", "none", "WSOD.CPE.LOSS_WEIGHT")


def _detectron2s(model: CfgNode, names: Iterable[str]) -> Iterator[Unused]:
    """Those of the config's key `names` that are Detectron2's alone."""
    box_head, sampling = model.ROI_BOX_HEAD, "MODEL.ROI_BOX_HEAD.POOLER_SAMPLING_RATIO"
    if not box_head.NUM_FC:
        yield _because("MODEL.ROI_BOX_HEAD.NUM_FC", 0, sampling)
    if "Align" not in box_head.POOLER_TYPE:
        yield _because("MODEL.ROI_BOX_HEAD.POOLER_TYPE", box_head.POOLER_TYPE, sampling)
    if model.BACKBONE.NAME in (*BACKBONE_SECTIONS, *backbone_names()):  # any other may read any key
        read = ("WSOD.", "VERSION", sampling, *BACKBONE_SECTIONS.get(model.BACKBONE.NAME, ()))
        unread = tuple(name for name in names if name not in KEYS and not name.startswith(read))
        yield Unused(unread, "it is a key of Detectron2's that nothing here reads", ("MODEL.BACKBONE.NAME",))


def _because(switch: str, value: object, *keys: str) -> Unused:
    return Unused(keys, f"{switch} is {value}", (switch,))

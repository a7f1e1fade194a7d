"""Settings that would have no effect, so that whoever gave them would be misled about what is trained.

Sizes of layers that are not built are let through: scripts give one set of them to every config.
"""

import inspect
from collections.abc import Iterator
from typing import NamedTuple

from detectron2.config import CfgNode
from detectron2.modeling import BACKBONE_REGISTRY, META_ARCH_REGISTRY

from cpe_core.parts import PARTS

from ..utils.dotted import dotted
from .defaults import KEYS


class Unused(NamedTuple):
    keys: tuple[str, ...]  # * stands for any ending
    reason: str
    switches: tuple[str, ...] = ()  # the keys that decide this

    def covers(self, key: str) -> bool:
        return any(key.startswith(name[:-1]) if name[-1] == "*" else key == name for name in self.keys)


def unused_settings(cfg: CfgNode) -> Iterator[Unused]:
    yield from _method(cfg.WSOD)
    yield from _model(cfg)
    yield from _solver(cfg.SOLVER)


def _method(wsod: CfgNode) -> Iterator[Unused]:
    switches = ("WSOD.HEAD", "WSOD.MINER", "WSOD.PLUGINS")
    named = {name.upper() for name in (wsod.HEAD, wsod.MINER, *wsod.PLUGINS)}
    for name in PARTS:
        if name.upper() not in named:
            yield Unused((f"WSOD.{name.upper()}.*",), f"{name} is not in {' or '.join(switches)}", switches)
    miner = ("WSOD.MINER", f"WSOD.{wsod.MINER.upper()}.*")
    if wsod.HEAD in PARTS and "miner" not in inspect.signature(PARTS[wsod.HEAD]).parameters:
        yield Unused(miner, f"the {wsod.HEAD} head has no miner", ("WSOD.HEAD",))
    if wsod.HEAD == "MIL" and not (wsod.MIL.STAGES or wsod.MIL.REGRESSION_BRANCH):
        yield Unused(
            (*miner, "WSOD.MIL.FIRST_STAGE_WEIGHT", "WSOD.MIL.REGRESS_STAGES"),
            "WSOD.MIL.STAGES is 0",
            ("WSOD.MIL.STAGES", "WSOD.MIL.REGRESSION_BRANCH"),
        )
    if not wsod.CPE.ATTENTION:
        yield _because("WSOD.CPE.ATTENTION", False, "WSOD.CPE.QUERY")
    if wsod.CPE.DECODER == "none":
        yield _because("WSOD.CPE.DECODER", "none", "WSOD.CPE.LOSS_WEIGHT")


def _model(cfg: CfgNode) -> Iterator[Unused]:
    model, box_head, sampling = cfg.MODEL, "MODEL.ROI_BOX_HEAD", "MODEL.ROI_BOX_HEAD.POOLER_SAMPLING_RATIO"
    if not META_ARCH_REGISTRY.get(model.META_ARCHITECTURE).__module__.startswith("detectron2_ext."):
        return  # one from a plug-in may read any key
    if model.BACKBONE.NAME == "FrozenTimm":
        switch = ("MODEL.BACKBONE.NAME",)
        yield Unused(("MODEL.BACKBONE.FREEZE_AT",), "FrozenTimm is always frozen", switch)
        yield Unused(("MODEL.PIXEL_MEAN", "MODEL.PIXEL_STD"), "FrozenTimm uses its model's own", switch)
    if not model.ROI_BOX_HEAD.NUM_FC:
        yield _because(f"{box_head}.NUM_FC", 0, f"{box_head}.POOLER_*", f"{box_head}.RANK")
    if "Align" not in model.ROI_BOX_HEAD.POOLER_TYPE:
        yield _because(f"{box_head}.POOLER_TYPE", model.ROI_BOX_HEAD.POOLER_TYPE, sampling)
    if BACKBONE_REGISTRY.get(model.BACKBONE.NAME).__module__.startswith("detectron2_ext."):
        accepted = {*dict(dotted(KEYS)), sampling, "VERSION"}
        unread = tuple(key for key, _ in dotted(cfg) if key not in accepted and not key.startswith("WSOD."))
        yield Unused(unread, "it is a key of Detectron2's that nothing here reads", ("MODEL.BACKBONE.NAME",))


def _solver(solver: CfgNode) -> Iterator[Unused]:
    if solver.OPTIMIZER != "SGD":
        yield _because("SOLVER.OPTIMIZER", solver.OPTIMIZER, "SOLVER.MOMENTUM", "SOLVER.NESTEROV")
    if solver.LR_SCHEDULER_NAME != "WarmupMultiStepLR":
        yield _because("SOLVER.LR_SCHEDULER_NAME", solver.LR_SCHEDULER_NAME, "SOLVER.STEPS", "SOLVER.GAMMA")
    if not solver.WARMUP_ITERS:
        yield _because("SOLVER.WARMUP_ITERS", 0, "SOLVER.WARMUP_FACTOR")
    if not solver.EPOCHS:
        yield _because("SOLVER.EPOCHS", 0, "SOLVER.MIN_ITER")


def _because(switch: str, value: object, *keys: str) -> Unused:
    return Unused(keys, f"{switch} is {value}", (switch,))

"""The length of a run, and the settings that try to change it in vain."""

import logging
import math
from pathlib import Path

from yacs.config import CfgNode

from .. import runs
from ..config.keys import NO_LIMIT
from ..utils.errors import InputError

logger = logging.getLogger(__name__)

LENGTH_KEYS = ("EPOCHS", "MIN_ITER", "MAX_ITER")


def _wanted(solver: CfgNode, images: int) -> int:
    return max(math.ceil(solver.EPOCHS * images / solver.IMS_PER_BATCH), solver.MIN_ITER)


def iterations(solver: CfgNode, images: int) -> int:
    """SOLVER.EPOCHS, if set, within SOLVER.MIN_ITER and SOLVER.MAX_ITER."""
    return min(_wanted(solver, images), solver.MAX_ITER) if solver.EPOCHS else solver.MAX_ITER


def _explain(solver: CfgNode, images: int) -> str:
    length = iterations(solver, images)
    if not solver.EPOCHS:
        return f"the run has SOLVER.MAX_ITER = {length} iterations"
    limits = f"at least SOLVER.MIN_ITER = {solver.MIN_ITER}"
    if solver.MAX_ITER < NO_LIMIT:
        limits += f" and at most SOLVER.MAX_ITER = {solver.MAX_ITER}"
    return (
        f"the run has {length} iterations: SOLVER.EPOCHS = {solver.EPOCHS:g} on {images} images, but {limits}"
    )


def check_length(solver: CfgNode, images: int, resumed: Path | None, max_iter_alone: bool) -> None:
    """Refuse a setting that is meant to make the run longer and does not.

    `resumed` is the folder of the run that goes on, if any. `max_iter_alone`: see Mode.
    """
    length, idle = iterations(solver, images), []
    if max_iter_alone and length < solver.MAX_ITER:
        idle = ["MAX_ITER"]
    elif resumed:
        stored, before = runs.settings(resumed), solver.clone()
        before.update({key: stored.get(f"SOLVER.{key}", solver[key]) for key in LENGTH_KEYS})
        # Format 1 stored the run's length as its MAX_ITER, so a larger one may be what it was started with.
        if stored.get("RUN_FORMAT") == 1 or solver.MAX_ITER >= NO_LIMIT:
            compared: tuple[str, ...] = ("EPOCHS", "MIN_ITER")
        else:
            compared = LENGTH_KEYS
        if iterations(before, images) == length:
            idle = [key for key in compared if solver[key] > before[key]]
    if idle:
        raise InputError(
            f"SOLVER.{idle[0]} {solver[idle[0]]:.10g} would have no effect, "
            f"since {_explain(solver, images)}. "
            "For a run of N iterations, set both SOLVER.MIN_ITER and SOLVER.MAX_ITER to N"
        )
    if solver.EPOCHS and length < _wanted(solver, images):
        logger.warning(f"SOLVER.MAX_ITER cuts the training short: {_explain(solver, images)}")


def check_not_past(solver: CfgNode, images: int, folder: Path, done: int) -> None:
    if done > iterations(solver, images):
        raise InputError(
            f"{folder} has had {done} iterations, and with these settings {_explain(solver, images)}. "
            "Give the settings that made it so long, or pass --overwrite to start again"
        )

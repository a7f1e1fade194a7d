"""Bringing a stored run's config up to the current run format."""

from pathlib import Path
from typing import Any

from yacs.config import CfgNode

from ..utils.errors import InputError
from .keys import NO_LIMIT, RUN_FORMAT

# For each earlier format: the keys that the next one added, with the values that keep a run as it was.
MIGRATIONS: dict[int, dict[str, Any]] = {
    1: {"INPUT.STRETCH_16_BIT": False},  # its model saw 16-bit files by their high byte
}


def migrate(values: dict[str, Any], path: Path) -> dict[str, Any]:
    """The dotted keys and values of the run config at `path`, in the current format."""
    version = str(values["RUN_FORMAT"])
    if version not in map(str, (*MIGRATIONS, RUN_FORMAT)):
        raise InputError(f"{path}: run format {version} needs a newer cpe-wsod")
    for step in range(int(version), RUN_FORMAT):
        values = MIGRATIONS[step] | values
    return values | {"RUN_FORMAT": RUN_FORMAT}


def lift_stored_length(solver: CfgNode, stored: dict[str, Any]) -> None:
    """Let more epochs, or a higher MIN_ITER, lengthen the run whose config is `stored`.

    Format 1 stored the length of a run that counts epochs as its MAX_ITER, where it would now be a limit.
    """
    if stored.get("RUN_FORMAT") == 1 and stored.get("SOLVER.EPOCHS"):
        raised = (solver[key] > stored.get(f"SOLVER.{key}", solver[key]) for key in ("EPOCHS", "MIN_ITER"))
        solver.MAX_ITER = NO_LIMIT if any(raised) else solver.MAX_ITER

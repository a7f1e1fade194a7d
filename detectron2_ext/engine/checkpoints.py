"""Checkpoints: written atomically, read without running code, and loaded whole or not at all."""

import copy
import shutil
from pathlib import Path
from typing import Any

import torch
from yacs.config import CfgNode

from cpe_core.models.detector import DetectionModel

from ..builders.pretrained import load_exactly, read_tensors
from ..utils.errors import InputError, join_truncated
from ..utils.files import atomic_write

FORMAT = 1


def save(path: Path, model: DetectionModel, **state: Any) -> None:
    weights = model.state_dict()
    if broken := [name for name, tensor in weights.items() if not tensor.isfinite().all()]:
        raise FloatingPointError(
            f"{path} was not written, since these weights are not finite: {join_truncated(broken)}"
        )
    try:
        with atomic_write(path) as file:
            torch.save({"format": FORMAT, "classes": model.classes, "model": weights, **state}, file)
    except (OSError, RuntimeError) as error:  # torch wraps a failed write in a RuntimeError
        cause = error if isinstance(error, OSError) else error.__context__ or error
        raise OSError(f"could not write {path}: {cause}. Earlier checkpoints are intact") from error


def load(path: str | Path, model: DetectionModel, with_optimizer: bool = False) -> dict[str, Any]:
    """Put a checkpoint's weights into the model, and return the rest of it.

    Nothing stays mapped from the file, which Windows could then neither rename nor delete.
    """
    content = read_tensors(path)
    if "format" not in content:
        missing = [name for name in model.state_dict() if name not in content.get("model", content)]
        raise InputError(
            f"{path} is not a trained detector's checkpoint: it lacks {join_truncated(missing)}. "
            "ImageNet weights go in MODEL.BACKBONE.WEIGHTS"
        )
    if content["format"] != FORMAT:
        raise InputError(f"{path}: checkpoint format {content['format']} needs a newer cpe-wsod")
    load_exactly(model, content.pop("model"), str(path))
    if tuple(content["classes"]) != model.classes:
        raise InputError(
            f"{path} was trained on {join_truncated(content['classes'])}, "
            f"not on {join_truncated(model.classes)}"
        )
    if not with_optimizer:
        content.pop("optimizer", None)
    return copy.deepcopy(content)


def check_room(cfg: CfgNode, model: DetectionModel, iterations: range, present: int) -> None:
    """Refuse a disk too full for the checkpoints of these iterations, beside the `present` ones."""
    solver = cfg.SOLVER
    moments = (2 if solver.OPTIMIZER == "AdamW" else 1) + bool(solver.AVERAGE)
    size = sum(tensor.nbytes for tensor in model.state_dict().values())
    size += moments * sum(parameter.nbytes for parameter in model.parameters() if parameter.requires_grad)
    periods = [period for period in (solver.CHECKPOINT_PERIOD, cfg.TEST.EVAL_PERIOD) if period]
    saves = bool(iterations) + sum(iterations.stop // p - iterations.start // p for p in periods)
    # The oldest goes only once the newest is whole.
    needed = size * min(saves, max(solver.CHECKPOINTS_KEPT + 1 - present, 1))
    if needed > (free := shutil.disk_usage(cfg.OUTPUT_DIR).free):
        raise InputError(
            f"the checkpoints need {needed / 1e6:,.0f} MB, and {cfg.OUTPUT_DIR} has {free / 1e6:,.0f} MB free"
        )

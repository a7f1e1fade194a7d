"""Checkpoints: written atomically, read without running code, and loaded whole or not at all."""

from pathlib import Path
from typing import Any

import torch

from ..errors import InputError, some
from ..files import atomic_write
from ..modeling import WeakDetector
from ..modeling.backbone import load_exactly
from ..modeling.pretrained import read_tensors

FORMAT = 1
FINAL = "model_final.pth"


def save(path: Path, model: WeakDetector, **state: Any) -> None:
    weights = model.state_dict()
    if broken := [name for name, tensor in weights.items() if not tensor.isfinite().all()]:
        raise FloatingPointError(
            f"{path} was not written, since these weights are not finite: {some(broken)}"
        )
    try:
        with atomic_write(path) as file:
            torch.save({"format": FORMAT, "classes": model.classes, "model": weights, **state}, file)
    except (OSError, RuntimeError) as error:  # torch wraps a failed write in a RuntimeError
        cause = error if isinstance(error, OSError) else error.__context__ or error
        raise OSError(f"could not write {path}: {cause}. Earlier checkpoints are intact") from error


def load(path: str | Path, model: WeakDetector) -> dict[str, Any]:
    """Put a checkpoint's weights into the model, and return the rest of it."""
    content = read_tensors(path)
    if "format" not in content:
        missing = [name for name in model.state_dict() if name not in content.get("model", content)]
        raise InputError(
            f"{path} is not a trained detector's checkpoint: it lacks {some(missing)}. "
            "ImageNet weights go in MODEL.BACKBONE.WEIGHTS"
        )
    if content["format"] != FORMAT:
        raise InputError(f"{path}: checkpoint format {content['format']} needs a newer cpe-wsod")
    load_exactly(model, content.pop("model"), str(path))
    if tuple(content["classes"]) != model.classes:
        raise InputError(f"{path} was trained on {some(content['classes'])}, not on {some(model.classes)}")
    return content


def numbered(folder: Path, updates: int) -> Path:
    return folder / f"model_{updates:07d}.pth"


def in_folder(folder: Path) -> list[Path]:
    """A run's checkpoints, oldest first."""
    return sorted(folder.glob("model_" + "[0-9]" * 7 + ".pth")) + list(folder.glob(FINAL))


def prune(folder: Path, keep: int) -> None:
    for path in in_folder(folder)[:-keep]:
        path.unlink()

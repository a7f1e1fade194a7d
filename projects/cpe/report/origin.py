"""What a run learnt from: tags, drawn boxes, another run's boxes, and pretrained models."""

from pathlib import PureWindowsPath
from typing import Any

from .runs import Run

KNOWN_MODELS = {"vit_small_patch14_reg4_dinov2.lvd142m": "DINOv2-S"}


def supervision(run: Run) -> str:
    """The words that follow "It learnt from"."""
    if run.drawn:
        boxes = counted(sum(len(image.boxes) for image in run.drawn), "drawn box", "drawn boxes")
        return f"image tags, and from {boxes} in {counted(len(run.drawn), 'image')}"
    if run.settings.get("WSOD.TEACHER"):
        return "the boxes that another run predicted"
    return "image tags alone, with no drawn box"


def pretrained_models(settings: dict[str, Any]) -> list[str]:
    """A phrase for each."""
    models, name = [], settings.get("MODEL.BACKBONE.TIMM_NAME")
    if weights := settings.get("MODEL.BACKBONE.WEIGHTS"):
        models.append(KNOWN_MODELS.get(str(name), str(name)) if weights == "hub" else _from_file(weights))
    if uses_masks(settings) and settings.get("MODEL.MASKS.WEIGHTS"):
        models.append("SAM 2.1-tiny, which was trained on masks and is used only in training")
    return models


def uses_masks(settings: dict[str, Any]) -> bool:
    """As config.unused.uses_masks, which needs torch. A subclass of the head is told by its options."""
    head = str(settings.get("WSOD.HEAD"))
    dense = head == "DenseDetector" or f"WSOD.{head.upper()}.REFINE_PASSES" in settings
    return dense and not settings.get("WSOD.TEACHER")


def _from_file(path: str) -> str:
    return f"the backbone in {PureWindowsPath(path).name}"  # it splits at both kinds of slash


def counted(count: int, singular: str, plural: str = "") -> str:
    return f"{count:,} {singular if count == 1 else plural or singular + 's'}"

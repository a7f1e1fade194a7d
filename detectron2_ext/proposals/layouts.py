"""The proposal files that other programs write, read as they are."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy.io import loadmat

from detectron2_ext.proposals.pickles import BOX_MODES, load_pickle
from detectron2_ext.utils.errors import InputError

# What to add to x1 y1 x2 y2 to get continuous pixels.
CONTINUOUS = (0, 0, 0, 0)
FROM_ZERO = (0, 0, 1, 1)
FROM_ONE = (-1, -1, 0, 0)


@dataclass(frozen=True)
class Entry:
    """One image's proposals, unchecked.

    Attributes:
        boxes: Whatever the file holds, which should be [N, 4].
        scores: N numbers, or None when the file's order is the ranking.
        order: Of a box's coordinates: xyxy, yxyx or xywh.
        shift: What is added to x1 y1 x2 y2 to make them continuous and count from 0.
    """

    boxes: Any
    scores: Any
    order: str
    shift: tuple[int, int, int, int]


@dataclass(frozen=True)
class Layout:
    """A proposal file of any kind, opened.

    Attributes:
        ids: Each entry's image id, or None when the entries follow the dataset's order.
        count: The number of entries.
        entry: Reads the entry in a row.
    """

    ids: list[str] | None
    count: int
    entry: Callable[[int], Entry]


def source_files(path: Path) -> list[Path]:
    """The files that `read_layout` would read."""
    if not path.exists():
        raise InputError(f"{path} is missing")
    if not path.is_dir():
        return [path]
    files = [file for file in path.rglob("[!.]*.mat", case_sensitive=False) if file.is_file()]
    if not files:
        raise InputError(f"{path} holds no .mat files")
    return sorted(files)


def read_layout(path: Path) -> Layout:
    if path.is_dir():
        files = source_files(path)
        ids = [_image_id(file.relative_to(path)) for file in files]
        return Layout(ids, len(files), lambda row: _one_image(_load_mat(files[row])))
    with reading(path):
        if path.suffix.lower() == ".mat":
            return _mat_layout(path)
        if path.suffix.lower() in (".pkl", ".pickle"):
            return _pickle_layout(path)
    raise InputError(f"{path} is not a proposal store, a .pkl file, a .mat file or a folder of .mat files")


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Name the file in any failure: the parsers raise errors of every kind on a damaged one."""
    try:
        yield
    except Exception as error:
        raise InputError(f"cannot read proposals from {path}: {str(error) or repr(error)}") from error


def _image_id(file: Path) -> str:
    return file.with_suffix("").as_posix().removesuffix("_boxes")


def _parse_mat(path: Path) -> dict[str, np.ndarray]:
    data = loadmat(path, variable_names=("boxes", "scores", "images"))
    if "boxes" not in data:
        raise ValueError("it has no variable `boxes`")
    return data


def _load_mat(path: Path) -> dict[str, np.ndarray]:
    with reading(path):
        return _parse_mat(path)


def _one_image(data: dict[str, np.ndarray]) -> Entry:
    if "scores" in data:  # MCG
        return Entry(data["boxes"], data["scores"], "yxyx", FROM_ONE)
    return Entry(data["boxes"], None, "xyxy", FROM_ZERO)  # Fast R-CNN's demo


def _mat_layout(path: Path) -> Layout:
    data = _parse_mat(path)
    if data["boxes"].dtype != object:
        return Layout([_image_id(Path(path.name))], 1, lambda _: _one_image(data))
    images, scores = (data[key].ravel() if key in data else None for key in ("images", "scores"))
    return _lists(images, data["boxes"].ravel(), scores, "yxyx", FROM_ONE)


def _pickle_layout(path: Path) -> Layout:
    data = load_pickle(path)
    if not isinstance(data, dict) or "boxes" not in data:
        raise ValueError("it is not a dict with the key `boxes`")
    mode = data.get("bbox_mode", 0)
    if mode not in (0, 1):
        raise ValueError(f"its bbox_mode is {mode}; only 0 ({BOX_MODES[0]}) and 1 ({BOX_MODES[1]}) are read")
    detectron2 = data.keys() & {"objectness_logits", "bbox_mode"} or ("ids" in data and "scores" not in data)
    return _lists(
        data.get("ids", data.get("indexes")),
        data["boxes"],
        data.get("objectness_logits", data.get("scores")),
        "xywh" if mode else "xyxy",
        CONTINUOUS if detectron2 else FROM_ZERO,
    )


def _lists(ids: Any, boxes: Any, scores: Any, order: str, shift: tuple[int, int, int, int]) -> Layout:
    """A layout of parallel lists with one item per image."""
    boxes = list(boxes)
    scores = [None] * len(boxes) if scores is None else list(scores)
    ids = None if ids is None else [_text(name) for name in ids]
    for what, items in (("ids", ids), ("score lists", scores)):
        if items is not None and len(items) != len(boxes):
            raise ValueError(f"it has {len(boxes)} box lists and {len(items)} {what}")
    return Layout(ids, len(boxes), lambda row: Entry(boxes[row], scores[row], order, shift))


def _text(name: Any) -> str:
    name = np.asarray(name).item()
    if isinstance(name, float) and name.is_integer():  # MATLAB's numbers
        name = int(name)
    return (name.decode("latin1") if isinstance(name, bytes) else str(name)).rstrip(" ")

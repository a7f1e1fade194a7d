"""The boxes that a user gave with `--boxes`, as a run keeps them."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from detectron2_ext.data.parsing import naming, read_json
from detectron2_ext.utils.errors import InputError
from detectron2_ext.utils.files import write_text

FILE = "drawn_boxes.json"
FORMAT_KEY, FORMAT = "drawn_boxes_format", 1


class BoxedImage(NamedTuple):
    """A training image in which every object has a drawn box."""

    name: str  # Record.name in the training set
    digest: str
    boxes: list[list[float]]  # x1 y1 x2 y2 in pixels of the upright image
    classes: list[str]  # one name for each box


def store_drawn_boxes(folder: Path, images: Iterable[BoxedImage]) -> None:
    write_text(folder / FILE, json.dumps({FORMAT_KEY: FORMAT, "images": [x._asdict() for x in images]}))


def load_drawn_boxes(folder: Path) -> list[BoxedImage]:
    """Those that trained the run in `folder`. It is empty for a run from tags alone."""
    if not (folder / FILE).exists():
        return []
    with naming(folder / FILE):
        saved = read_json(folder / FILE)
        if saved[FORMAT_KEY] > FORMAT:
            raise InputError(f"{folder / FILE} was written by a later release")
        return [BoxedImage(**image) for image in saved["images"]]


def fingerprint(images: Sequence[BoxedImage]) -> str:
    """Changes when a box does, but not with an image's name; "" without any."""
    return hashlib.sha256(repr([image[1:] for image in images]).encode()).hexdigest() if images else ""

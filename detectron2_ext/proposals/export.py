"""Write proposals as a store, or in Detectron2's format."""

import os
import pickle
import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from detectron2_ext.proposals.store import Row, is_store, write_store
from detectron2_ext.utils.errors import InputError
from detectron2_ext.utils.files import atomic_write

MARK = "cpe proposals"  # the first value of a .pkl that we wrote. Detectron2 ignores its key
MARKED_START = re.compile(rb"\x80\x04.*written_by.{3}" + MARK.encode(), re.DOTALL)


def check_replaceable(path: Path) -> None:
    """Refuse a file that is neither a store nor a .pkl with our mark."""
    if not os.path.lexists(path) or is_store(path):
        return
    if path.is_file():
        with open(path, "rb") as file:
            if MARKED_START.match(file.read(64)):
                return
    raise InputError(
        f"{path} would be overwritten, and cpe proposals cannot tell that it wrote it. "
        "Move it away, or choose another --output"
    )


def write_proposals(path: str | Path, rows: Iterable[Row]) -> None:
    """A name that ends in .pkl gets Detectron2's format, and any other a store."""
    check_replaceable(Path(path))
    if Path(path).suffix.lower() != ".pkl":
        write_store(path, rows)
        return
    rows = list(rows)
    data = {
        "written_by": MARK,
        "ids": [row.id for row in rows],
        "boxes": [row.boxes for row in rows],
        # No ties: Detectron2's loader would reverse them.
        "objectness_logits": [-np.arange(len(row.boxes), dtype=np.float32) for row in rows],
        "bbox_mode": 0,
    }
    with atomic_write(path) as file:
        pickle.dump(data, file, protocol=4)

"""Write proposals as a store, or in Detectron2's format."""

import pickle
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from detectron2_ext.files import atomic_write
from detectron2_ext.proposals.store import Row, write_store


def write_proposals(path: str | Path, rows: Iterable[Row]) -> None:
    """A name that ends in .pkl gets Detectron2's format, and any other a store."""
    if Path(path).suffix.lower() != ".pkl":
        write_store(path, rows)
        return
    rows = list(rows)
    data = {
        "ids": [row.id for row in rows],
        "boxes": [row.boxes for row in rows],
        # No ties: Detectron2's loader would reverse them.
        "objectness_logits": [-np.arange(len(row.boxes), dtype=np.float32) for row in rows],
        "bbox_mode": 0,
    }
    with atomic_write(path) as file:
        pickle.dump(data, file, protocol=4)

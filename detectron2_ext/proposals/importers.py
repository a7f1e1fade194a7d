"""Turn another program's proposals into checked rows of a store."""

import hashlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from filelock import FileLock

from detectron2_ext.data.dataset import Record
from detectron2_ext.data.limits import MAX_PROPOSALS
from detectron2_ext.data.parsing import file_digest
from detectron2_ext.proposals.layouts import Entry, read_layout, source_files
from detectron2_ext.proposals.matching import match_rows
from detectron2_ext.proposals.store import ProposalStore, Row, write_store
from detectron2_ext.utils.errors import InputError
from detectron2_ext.utils.files import cache_dir
from detectron2_ext.utils.progress import parallel, track

IMPORT_VERSION = 1  # raise it whenever the same file would give other boxes
# Boxes that reach a little past the border are clipped. More than this means they are misread.
SLACK_PIXELS, SLACK_OF_SIDE, STRAY_FRACTION = 2, 0.02, 0.1


def import_rows(records: Sequence[Record], path: Path, order: str = "") -> Iterator[Row]:
    """One row per inspected record. `order` overrides the layout's usual order of coordinates."""
    layout = read_layout(path)
    if layout.ids is not None:
        rows: Sequence[int] = match_rows(records, layout.ids, path)
    elif layout.count == len(records):
        rows = range(layout.count)
    else:
        raise InputError(
            f"{path} has no ids, so it must list the dataset's images in order, "
            f"but it has {layout.count} entries for {len(records)} images"
        )
    for record, row in track(zip(records, rows, strict=True), "Importing proposals", len(records)):
        entry = layout.entry(row)
        try:
            boxes = _convert(entry, record, order or entry.order)
        except (ValueError, TypeError, OverflowError) as error:
            raise InputError(f"{path}, image {record.name}: {error}") from error
        yield Row(record.id, record.digest, boxes)


def import_cached(records: Sequence[Record], path: Path, order: str = "") -> ProposalStore:
    """A store of `import_rows`, made once for these images and this content of the source."""
    key = hashlib.sha256(order.encode())
    for record in records:
        key.update(repr((record.id, record.name, record.digest)).encode())
    files = source_files(path)
    for file, digest in zip(files, parallel(file_digest, files, "Checking proposal files"), strict=True):
        key.update(repr((file.relative_to(path.parent).as_posix(), digest)).encode())
    target = cache_dir(f"proposals/import-{IMPORT_VERSION}") / f"{key.hexdigest()[:32]}.store"
    # One process converts while the others wait, since a source can take gigabytes of memory.
    with FileLock(target.with_suffix(".lock")):
        try:
            return ProposalStore(target)
        except InputError:  # not made yet, or damaged
            write_store(target, import_rows(records, path, order))
            return ProposalStore(target)


def _convert(entry: Entry, record: Record, order: str) -> np.ndarray:
    """float32 [N, 4] inside the image, best first. Ties keep the file's order; empty boxes are dropped."""
    raw = np.asarray(entry.boxes, np.float64)
    if raw.size == 0:
        return np.zeros((0, 4), np.float32)
    if raw.shape[1:] != (4,):
        raise ValueError(f"its boxes have shape {raw.shape}, not N x 4")
    if len(raw) > MAX_PROPOSALS:
        raise ValueError(f"it has {len(raw):,} boxes, over the limit of {MAX_PROPOSALS:,}")
    scores = np.zeros(len(raw)) if entry.scores is None else np.asarray(entry.scores, np.float64).ravel()
    if len(scores) != len(raw):
        raise ValueError(f"it has {len(raw)} boxes and {len(scores)} scores")
    if not np.isfinite(raw).all() or np.isnan(scores).any():
        raise ValueError("its boxes or scores hold NaN or infinity")

    size = np.array([record.width, record.height] * 2)
    boxes = _corners(raw, order) + entry.shift
    if not _fit(boxes, size):
        others = [o for o in ("xyxy", "yxyx", "xywh") if _fit(_corners(raw, o) + entry.shift, size)]
        advice = (
            f"They fit as {others[0]}: convert the file with `cpe proposals --order {others[0]} --from ...`"
            if others
            else "No `cpe proposals --order` makes them fit: were they made for another size or rotation?"
        )
        raise ValueError(
            f"read as {order}, its boxes leave the {record.width} x {record.height} image "
            f"or are inside out. {advice}"
        )
    boxes = boxes[np.argsort(-scores, kind="stable")].clip(0, size).astype(np.float32)
    return boxes[(boxes[:, 2:] > boxes[:, :2]).all(axis=1)]


def _corners(raw: np.ndarray, order: str) -> np.ndarray:
    if order == "xywh":
        return np.hstack([raw[:, :2], raw[:, :2] + raw[:, 2:]])
    return raw[:, [1, 0, 3, 2]] if order == "yxyx" else raw


def _fit(boxes: np.ndarray, size: np.ndarray) -> bool:
    slack = SLACK_PIXELS + SLACK_OF_SIDE * size
    outside = ((boxes < -slack) | (boxes > size + slack)).any(axis=1)
    inside_out = (boxes[:, 2:] < boxes[:, :2]).any(axis=1)
    return bool((outside | inside_out).mean() <= STRAY_FRACTION)

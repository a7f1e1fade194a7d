"""The proposal store: one memory-mapped file that ranks and workers share. See docs/formats.md.

Version 1 is little-endian, and holds in this order:

    header, 32 bytes  "CPEPROPS", uint32 version, uint32 CRC-32 of the index, uint64 images, uint64 boxes
    boxes             float32 [boxes, 4], image after image, best first
    index: entries    for each image, uint64 count of boxes up to its end, uint32 CRC-32 of its boxes
    index: names      JSON to the end of the file, with "ids" first: {"ids": [...], "digests": [...]}
"""

import json
import mmap
import struct
import zlib
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from detectron2_ext.utils.errors import InputError
from detectron2_ext.utils.files import atomic_write

MAGIC = b"CPEPROPS"
VERSION = 1
HEADER = struct.Struct("<8sIIQQ")  # magic, version, CRC of the index, rows, boxes
ENTRY = np.dtype([("end", "<u8"), ("crc", "<u4")])
BOX_BYTES = 16


class Row(NamedTuple):
    """One image's proposals in a store.

    Attributes:
        id: The image's id.
        digest: Of the image that the boxes were made for; "" when it is unknown.
        boxes: [N, 4], best first.
    """

    id: int | str
    digest: str
    boxes: np.ndarray


def write_store(path: str | Path, rows: Iterable[Row]) -> None:
    """Write the rows one at a time. The file appears only once it is whole."""
    with atomic_write(path) as file:
        dump_store(file, rows)


def dump_store(file: BinaryIO, rows: Iterable[Row]) -> None:
    """Write a store into a new, seekable file."""
    file.seek(HEADER.size)
    ids, digests, entries, total = [], [], [], 0
    for image_id, digest, boxes in rows:
        if boxes.shape[1:] != (4,):
            raise ValueError(f"the boxes of {image_id} have shape {boxes.shape}, not [N, 4]")
        data = boxes.astype("<f4").tobytes()
        file.write(data)
        total += len(boxes)
        ids.append(image_id)
        digests.append(digest)
        entries.append((total, zlib.crc32(data)))
    index = np.array(entries, ENTRY).tobytes() + json.dumps({"ids": ids, "digests": digests}).encode()
    file.write(index)
    file.seek(0)
    file.write(HEADER.pack(MAGIC, VERSION, zlib.crc32(index), len(ids), total))


def is_store(path: Path) -> bool:
    if not path.is_file():
        return False
    with open(path, "rb") as file:
        return file.read(len(MAGIC)) == MAGIC


class ProposalStore(Sequence[np.ndarray]):
    """`store[i]` is float32 [N, 4], best first, for the image `ids[i]` with the digest `digests[i]`.

    With `checksum`, the file must still be the one that had that checksum.
    """

    def __init__(self, path: str | Path, checksum: int | None = None) -> None:
        self.path = Path(path).absolute()
        if not is_store(self.path):
            raise InputError(f"{self.path} is {'not a proposal store' if self.path.exists() else 'missing'}")
        with open(self.path, "rb") as file:
            data = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        if len(data) < HEADER.size:
            raise self._damaged()
        _, version, self.checksum, rows, boxes = HEADER.unpack_from(data)
        if version > VERSION:
            raise InputError(
                f"{self.path} has format version {version}, and this release reads version {VERSION}: "
                "update cpe-wsod, or make the file again"
            )
        index = data[HEADER.size + boxes * BOX_BYTES :]
        if version < 1 or len(index) <= rows * ENTRY.itemsize or zlib.crc32(index) != self.checksum:
            raise self._damaged()
        self._boxes = np.frombuffer(data, "<f4", boxes * 4, HEADER.size).reshape(-1, 4)
        self._entries = np.frombuffer(index, ENTRY, rows)
        self._text = index[self._entries.nbytes :]
        if self._text[:6] != b'{"ids"':  # a wrong row count, which the checksum does not cover
            raise self._damaged()
        if checksum not in (None, self.checksum):
            raise InputError(f"{self.path} was replaced while it was in use: start again")

    def _damaged(self) -> InputError:
        return InputError(f"{self.path} is damaged or truncated: delete it and make it again")

    @cached_property
    def _names(self) -> dict[str, list]:
        return json.loads(bytes(self._text))

    @property
    def ids(self) -> list[int | str]:
        return self._names["ids"]

    @property
    def digests(self) -> list[str]:
        return self._names["digests"]

    def __len__(self) -> int:
        return len(self._entries)

    def __getitem__(self, index: Any) -> Any:
        row = range(len(self))[index]
        if isinstance(row, range):
            return [self[i] for i in row]
        end, crc = self._entries[row]
        boxes = self._boxes[self._entries[row - 1]["end"] if row else 0 : end].copy()
        if zlib.crc32(boxes) != crc:
            raise self._damaged()
        return boxes

    def __reduce__(self) -> tuple:
        return ProposalStore, (self.path, self.checksum)

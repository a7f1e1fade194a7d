"""Where derived files live, and how any file is written safely."""

import hashlib
import os
import re
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import takewhile
from pathlib import Path, PurePath
from typing import Any, BinaryIO

from platformdirs import user_cache_path


def cache_root() -> Path:
    """$CPE_CACHE, or else the system's place for caches: ~/.cache/cpe-wsod on Linux."""
    return Path(os.environ.get("CPE_CACHE") or user_cache_path("cpe-wsod", appauthor=False)).expanduser()


def cache_dir(name: str) -> Path:
    """A folder for things that can be made again. caches.py lists each, for `cpe cache`."""
    folder = cache_root() / name
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def without_home(text: str) -> str:
    """`text` with ~ for the user's home folder in each path, so that it can be passed on."""
    home = str(Path.home())
    if home == Path(home).anchor:
        return text
    return re.sub(rf"(?<![\w./\\-]){re.escape(home)}(?![\w.-])", "~", text)


def digest_of(settings: object, tensors: Mapping[str, Any]) -> str:
    """A name for what is made from these settings and these named tensors."""
    key = hashlib.sha256(repr(settings).encode())
    for name, tensor in tensors.items():
        key.update(name.encode())
        key.update(tensor.cpu().contiguous().numpy())
    return key.hexdigest()[:20]


@contextmanager
def atomic_write(path: str | Path, durable: bool = True) -> Iterator[BinaryIO]:
    """Open a file that replaces `path` only once it is whole. `durable` also waits for the disk."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with open(partial, "wb") as file:
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def first_bytes(path: str | PurePath, size: int = 4096) -> bytes:
    """Up to `size` bytes of a file, or all for -1. Empty if the file cannot be read."""
    with suppress(OSError), open(path, "rb") as file:
        return file.read(size)
    return b""


def write_text(path: str | Path, text: str) -> None:
    """Atomically, as UTF-8, with the same line ends on every system."""
    with atomic_write(path) as file:
        file.write(text.encode())


def shared_length(paths: Iterable[Sequence[str]]) -> int:
    """In how many of their first parts the paths all agree, or in how many characters if they are strings."""
    return sum(takewhile(bool, (len(set(column)) == 1 for column in zip(*paths, strict=False))))

"""What is in the caches. $CPE_CACHE may hold the user's files too, so ours are known by name and content."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from .utils.files import cache_root

PARTIAL = r"\.[0-9a-f]{32}\.partial"  # left by a killed atomic_write


class Cache(NamedTuple):
    holds: str
    folders: str  # regular expressions: for a file's folder within the cache,
    files: str  # for its name,
    start: bytes = b""  # and, where others might use such a name, for its first bytes


CACHES = {
    "images": Cache(
        "sizes and digests of checked images",
        r"\.",
        r"[0-9a-f]{32}(-\d+)?\.json",
        rb'\{".+?": \["[^"]+", \d+, \d+, "[0-9a-f]{32}"',
    ),
    "proposals": Cache("searched and imported boxes", r"(search|import)-\d+", r"[0-9a-f]{32}\.(store|lock)"),
    "maps": Cache(
        "frozen backbones' features",
        r"[0-9a-f]{20}/[0-9a-f]{2}",
        r"[0-9a-f]{32}[\w-]*_\d+x\d+\w*\.safetensors",
    ),
    "detections": Cache(
        "each model's detections", r"[0-9a-f]{20}/[0-9a-f]{2}", r"[0-9a-f]{32}_\d+x\d+\.safetensors"
    ),
    "masks": Cache(
        "SAM's masks", r"[0-9a-f]{20}/[0-9a-f]{2}", r"[0-9a-f]{32}[\w-]*_[0-9a-f]{20}\.safetensors"
    ),
    "weights": Cache("shrunk fc layers", r"\.", r"[0-9a-f]{20}\.safetensors", rb'(?s).{8}\{.*"basis":'),
    "plugins": Cache("digests of your own plug-in files", r"\.", r"[0-9a-f]{64}\.trusted"),
}


def _is_ours(path: Path, cache: Cache) -> bool:
    if path.is_symlink() or not re.fullmatch(f"{cache.files}|{PARTIAL}", path.name):
        return False
    if not cache.start or re.fullmatch(PARTIAL, path.name):
        return True
    with open(path, "rb") as file:
        return bool(re.match(cache.start, file.read(4096)))


def cached_files(name: str) -> Iterator[tuple[Path, int]]:
    """Each file that we wrote in the cache `name`, with its size in bytes."""
    root, cache = cache_root() / name, CACHES[name]
    for folder, _, names in os.walk(root):
        if re.fullmatch(cache.folders, Path(folder).relative_to(root).as_posix()):
            for path in (Path(folder, name) for name in names):
                with suppress(FileNotFoundError):  # a running job has just renamed it
                    if _is_ours(path, cache):
                        yield path, path.stat().st_size


def clear(name: str) -> int:
    """Delete our files in the cache `name`, and the folders that this empties. Returns the bytes freed."""
    root, freed = cache_root() / name, 0
    folders: set[Path] = set()
    for path, size in cached_files(name):
        path.unlink(missing_ok=True)
        freed += size
        folders.update(path.relative_to(root).parents[:-1])
    for folder in sorted(folders, reverse=True):
        with suppress(OSError):  # it holds something else
            (root / folder).rmdir()
    return freed

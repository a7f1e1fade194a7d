"""Recognising what our commands wrote inside a dataset's folder, so that it is never read as data."""

import json
import os
import re
from collections.abc import Collection
from contextlib import suppress
from pathlib import PurePath

MARK = b"Drawn by cpe predict"  # a JPEG comment in each picture that it draws
DRAWN_FOLDERS = frozenset({"pictures", "explained"})
RESULT_FILES = re.compile(r"detections(\.\w+)?\.json|skipped\.csv|metrics\.json|sources\.json")
EXPORT_FILES = frozenset({"annotations.json", "data.yaml", "labelmap.txt", "dataset_meta.json"})


def is_run_or_export(folder: str, files: Collection[str]) -> bool:
    """Whether a folder that holds these files is a run folder or an export."""
    if "sources.json" in files and not EXPORT_FILES.isdisjoint(files):
        return True
    return "config.yaml" in files and b"\nRUN_FORMAT:" in b"\n" + _head(
        os.path.join(folder, "config.yaml"), -1
    )


def predicted_files(folder: str) -> set[str]:
    """The relative names of what `cpe predict` has listed as its output in a folder."""
    with suppress(ValueError, KeyError, TypeError):
        manifest = json.loads(_head(os.path.join(folder, ".cpe-predict", "manifest.json"), -1))
        return {*manifest["files"], *manifest["pictures"]}
    return set()


def is_drawn(root: str | PurePath, name: str) -> bool:
    """Whether a file below `root` is a picture of `cpe predict`. Its first release kept no list of them."""
    return not DRAWN_FOLDERS.isdisjoint(name.split("/")) and is_marked(os.path.join(root, name))


def is_marked(path: str | PurePath) -> bool:
    """Whether it is a picture that `cpe predict` drew."""
    return MARK in _head(path, 100)


def _head(path: str | PurePath, size: int) -> bytes:
    with suppress(OSError), open(path, "rb") as file:
        return file.read(size)
    return b""

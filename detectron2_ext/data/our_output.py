"""Recognising what our commands wrote inside a dataset's folder, so that it is never read as data."""

import json
import os
import re
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path, PurePath

from detectron2_ext.utils.files import first_bytes

MARK = b"Drawn by cpe predict"  # a JPEG comment in each picture that it draws
DRAWN_FOLDERS = frozenset({"pictures", "explained"})
RESULT_FILES = re.compile(r"detections(\.\w+)?\.json|skipped\.csv|metrics\.json|sources\.json")
EXPORT_FILES = frozenset({"annotations.json", "data.yaml", "labelmap.txt", "dataset_meta.json"})


def is_export(files: Collection[str]) -> bool:
    """Whether a folder that holds these files is an export."""
    return "sources.json" in files and not EXPORT_FILES.isdisjoint(files)


def run_files(folder: str, files: Collection[str]) -> set[str]:
    """If the folder holds a run, the relative names of its files that could pass for labels.

    A run writes no images, so any that lie in its folder are the user's.
    """
    if "config.yaml" not in files or b"\nRUN_FORMAT:" not in b"\n" + first_bytes(
        Path(folder, "config.yaml"), -1
    ):
        return set()
    results = (path.relative_to(folder).as_posix() for path in Path(folder).glob("eval*/**/*.json"))
    return {"config.yaml", "log.txt", "metrics.json", "suspect_tags.csv", "drawn_boxes.json", *results}


def predicted_files(folder: str) -> set[str]:
    """The relative names of what `cpe predict` has listed as its output in a folder."""
    with suppress(ValueError, KeyError, TypeError):
        manifest = json.loads(first_bytes(os.path.join(folder, ".cpe-predict", "manifest.json"), -1))
        return {*manifest["files"], *manifest["pictures"]}
    return set()


def is_drawn(root: str | PurePath, name: str) -> bool:
    """Whether a file below `root` is a picture of `cpe predict`. Its first release kept no list of them."""
    return not DRAWN_FOLDERS.isdisjoint(name.split("/")) and is_marked(os.path.join(root, name))


def is_marked(path: str | PurePath) -> bool:
    """Whether it is a picture that `cpe predict` drew."""
    return MARK in first_bytes(path, 100)

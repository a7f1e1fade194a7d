"""The names of a run folder's files, and reading those that describe the run."""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from ..data import drawn_boxes
from ..evaluation import tag_check
from ..evaluation.evaluate import ABOUT, ANALYSIS, DETECTIONS, GALLERIES, SCORES, SUBMISSION, TAG_ERRORS
from ..utils.dotted import dotted
from ..utils.errors import InputError

CONFIG = "config.yaml"
FINAL = "model_final.pth"
LOG = "log.txt"
METRICS = "metrics.json"
REPORT = "report.html"
DRAWN_BOXES = drawn_boxes.FILE
EVAL = "eval"
SUSPECT_TABLE = "suspect_tags.csv"
SUSPECT_PICTURES = f"{EVAL}/suspect_tags.json"  # it also has the table's digest, so it is written before it
SUSPECTS_FORMAT_KEY = "suspect_tags_format"
TAG_CHECK = (tag_check.FILE, SUSPECT_PICTURES, SUSPECT_TABLE)
EVENTS_SUFFIX = ".cpe"  # of our TensorBoard files
LOCK = ".cpe-wsod.lock"
REPLACEMENT = ".replacement"  # where the run that is to replace this one trains
READY = ".replacement-ready"  # the same folder once that run is finished, while its files move up
# One dataset's evaluation. ABOUT vouches for the rest, so it is written first and removed last.
EVALUATION = (
    *(GALLERIES, TAG_ERRORS, ANALYSIS, SCORES, SUBMISSION, DETECTIONS),
    *("detections.spare.json", "detections.classes.json", ABOUT),
)


def numbered(folder: Path, iteration: int) -> Path:
    return folder / f"model_{iteration:07d}.pth"


def checkpoints(folder: Path) -> list[Path]:
    """The files that are named like a run's checkpoints, oldest first."""
    paths = [path for path in folder.glob("model_*.pth") if re.fullmatch(r"model_\d{7,}", path.stem)]
    return sorted(paths, key=lambda path: (len(path.name), path.name)) + list(folder.glob(FINAL))


def plugin_copy(index: int, source: str) -> str:
    """Where a run keeps its copy of a file in IMPORTS."""
    return f"plugins/{index}/{Path(source).name}"


def final_place(path: Path) -> Path:
    """Where a file of a run will lie once that run has replaced the one before it."""
    return Path(*(part for part in path.parts if part != REPLACEMENT))


def settings(folder: Path) -> dict[str, Any]:
    """A run's config as it is stored, by dotted key. {} if the folder has none that a run wrote."""
    with suppress(OSError, yaml.YAMLError):
        tree = yaml.safe_load((folder / CONFIG).read_bytes())
        if isinstance(tree, dict) and "RUN_FORMAT" in tree:
            return dict(dotted(tree))
    return {}


def required_settings(folder: Path) -> dict[str, Any]:
    """`settings`, for a folder that must hold a run."""
    if stored := settings(folder):
        return stored
    cause = "is damaged, or no run wrote it" if (folder / CONFIG).exists() else "is missing"
    raise InputError(f"{folder}: not a run folder. Its {CONFIG} {cause}")


def evaluation_folders(folder: Path) -> list[Path]:
    """The folder of each dataset that the run's final checkpoint was evaluated on."""
    return [about.parent for about in sorted(folder.glob(f"{EVAL}/*/{ABOUT}"))]


def read_metrics(folder: Path) -> list[dict[str, Any]]:
    """The lines of the training log. One that a kill cut short is left out."""
    lines = (folder / METRICS).read_bytes().splitlines() if (folder / METRICS).exists() else ()
    return [json.loads(line) for line in lines if has_keys(line, "iteration")]


def has_keys(text: bytes, *keys: str) -> bool:
    with suppress(ValueError):
        return isinstance(content := json.loads(text), dict) and content.keys() >= set(keys)
    return False

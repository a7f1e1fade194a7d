"""Which files of a run folder are ours.

A file is ours when both its name and its content are what a run writes, so runs of every format are
recognised, and whatever else people keep in the folder stays.
"""

import hashlib
import pickletools
import re
import zipfile
from contextlib import suppress
from pathlib import Path

from ..data import drawn_boxes
from ..evaluation import tag_check
from ..evaluation.evaluate import ABOUT
from ..evaluation.thresholds import FILE as THRESHOLDS
from ..utils.files import first_bytes
from .layout import (
    CONFIG,
    DRAWN_BOXES,
    EVAL,
    EVALUATION,
    EVENTS_SUFFIX,
    LOG,
    METRICS,
    REPORT,
    SUSPECT_PICTURES,
    SUSPECT_TABLE,
    SUSPECTS_FORMAT_KEY,
    checkpoints,
    has_keys,
    plugin_copy,
    settings,
)


def holds_run(folder: Path) -> bool:
    return bool(settings(folder) or our_checkpoints(folder))


def _is_empty(path: Path) -> bool:
    return path.is_file() and not path.stat().st_size


def _is_checkpoint(path: Path) -> bool:
    """Whether it is a torch archive of a dict whose first keys are ours. Nothing is unpickled."""
    with suppress(OSError, ValueError, StopIteration, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        name = next(name for name in archive.namelist() if name.endswith("/data.pkl"))
        with archive.open(name) as file:
            strings = (value for _, value, _ in pickletools.genops(file) if isinstance(value, str))
            return (next(strings), next(strings)) == ("format", "classes")
    return False


def our_checkpoints(folder: Path) -> list[Path]:
    return list(filter(_is_checkpoint, checkpoints(folder)))


def our_report(folder: Path) -> list[Path]:
    return [folder / REPORT] if "· cpe report</title>".encode() in first_bytes(folder / REPORT) else []


def _our_json(path: Path, format_key: str) -> list[Path]:
    """The file, if it starts with the key of its format's version."""
    return [path] if first_bytes(path).startswith(f'{{"{format_key}": '.encode()) else []


def our_drawn_boxes(folder: Path) -> list[Path]:
    return _our_json(folder / DRAWN_BOXES, drawn_boxes.FORMAT_KEY)


def our_tag_check(folder: Path) -> list[Path]:
    """People add notes to a table of suspects, so it is ours only while it is unchanged."""
    pictures = _our_json(folder / SUSPECT_PICTURES, SUSPECTS_FORMAT_KEY)
    digest = hashlib.sha256(first_bytes(folder / SUSPECT_TABLE, -1)).hexdigest().encode()
    table = [folder / SUSPECT_TABLE] if pictures and digest in first_bytes(pictures[0]) else []
    return [*table, *pictures, *_our_json(folder / tag_check.FILE, tag_check.FORMAT_KEY)]


def _our_log(folder: Path) -> list[Path]:
    ours = _is_empty(folder / LOG) or re.match(rb"\[\d\d/\d\d [\d:]{8}\] d2_ext\.", first_bytes(folder / LOG))
    return [folder / LOG] if ours else []


def our_metrics(folder: Path) -> list[Path]:
    """Other Detectron2 projects write the same lines, so they count only in a run of ours."""
    path = folder / METRICS
    alike = _is_empty(path) or has_keys(first_bytes(path, 2**20).partition(b"\n")[0], "iteration")
    return [path] if alike and holds_run(folder) else []


def our_events(folder: Path) -> list[Path]:
    """Format 1 gave them no suffix, so there they are told by the names of their curves."""
    format_1 = settings(folder).get("RUN_FORMAT") == 1
    return [
        path
        for path in folder.glob("events.out.tfevents.*")
        if path.suffix == EVENTS_SUFFIX
        or (format_1 and all(name in first_bytes(path, 2**16) for name in (b"data_time", b"total_loss")))
    ]


def our_evaluation(folder: Path) -> list[Path]:
    if folder.is_symlink() or not has_keys(
        first_bytes(folder / ABOUT, 2**26), "dataset", "first", "trained_on"
    ):
        return []
    return [folder / name for name in EVALUATION if (folder / name).is_file()]


def our_evaluations(parent: Path) -> list[Path]:
    """The files in eval/ or in an eval_NAME/."""
    paths = [path for folder in parent.glob("*/") for path in our_evaluation(folder)]
    if has_keys(first_bytes(parent / THRESHOLDS, 2**26), "trained_on", "classes"):
        paths.append(parent / THRESHOLDS)
    return paths


def partials(folder: Path, *patterns: str) -> list[Path]:
    """What `files.atomic_write` leaves when it is killed, in the folder and in these subfolders."""
    places = [folder, *(place for pattern in patterns for place in folder.glob(pattern))]
    return [path for place in places for path in place.glob(f".{'[0-9a-f]' * 32}.partial")]


def our_plugins(folder: Path) -> list[Path]:
    names = settings(folder).get("IMPORTS") or ()
    paths = [folder / name for i, name in enumerate(names) if name == plugin_copy(i, str(name))]
    return [path for path in paths if path.is_file() and path.resolve().is_relative_to(folder.resolve())]


def our_files(folder: Path) -> list[Path]:
    """In an order of removal that leaves, at any point, nothing misleading or unrecognisable."""
    parents = [folder / EVAL, *(path for path in folder.glob(f"{EVAL}_*/") if not path.is_symlink())]
    return [
        *our_report(folder),
        *our_checkpoints(folder),
        *our_tag_check(folder),
        *(path for parent in parents for path in our_evaluations(parent)),
        *partials(folder, f"{EVAL}*/", f"{EVAL}*/*/", "plugins/*/"),
        *our_events(folder),
        *our_metrics(folder),
        *our_drawn_boxes(folder),
        *our_plugins(folder),
        *_our_log(folder),
        *([folder / CONFIG] if settings(folder) else []),
    ]

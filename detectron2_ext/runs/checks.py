"""Refusing, before any work, a folder where a job would replace someone else's file."""

import os
from collections.abc import Iterable
from pathlib import Path

from ..evaluation.thresholds import FILE as THRESHOLDS
from ..utils.errors import InputError, join_truncated
from .layout import CONFIG, DRAWN_BOXES, EVAL, EVALUATION, LOG, METRICS, REPORT, TAG_CHECK, checkpoints
from .ownership import holds_run, our_files, our_report


def _refuse(paths: Iterable[Path]) -> None:
    if paths := list(dict.fromkeys(paths)):
        raise InputError(
            f"{join_truncated(paths)}: in the way, and not recognised as written by a cpe-wsod run. "
            "Choose another output folder, or move what is named here"
        )


def check_free(folder: Path, names: Iterable[str | Path]) -> None:
    """Refuse if writing these files of the folder would replace one that is not ours."""
    if folder.is_file():
        raise InputError(f"{folder}: in the way, since it is a file and the output must be a folder")
    ours, paths = set(our_files(folder)), [folder / name for name in names]
    _refuse(above for path in paths for above in path.parents if above.is_file())
    _refuse(path for path in paths if os.path.lexists(path) and path not in ours)


def check_report(folder: Path) -> None:
    """Refuse if the folder has a report.html that is not ours."""
    if os.path.lexists(folder / REPORT) and not our_report(folder):
        raise InputError(f"{folder / REPORT} is not a cpe report, and would be replaced. Move it first")


def check_for_training(folder: Path) -> None:
    """Refuse a folder where training would replace someone else's file, or start a run among their data."""
    check_free(
        folder, [CONFIG, LOG, METRICS, DRAWN_BOXES, *TAG_CHECK, *(x.name for x in checkpoints(folder))]
    )
    if not holds_run(folder):
        ours = set(our_files(folder))
        inside = (path for path in (folder / EVAL).rglob("[!.]*") if path.is_file())
        _refuse([folder / EVAL] if any(path not in ours for path in inside) else [])


def check_for_evaluation(folder: Path, parent: str, names: Iterable[str]) -> None:
    """The same for evaluating the datasets with these names into `parent`, which is eval or eval_NAME."""
    files = [f"{name}/{file}" for name in names for file in EVALUATION]
    check_free(folder, [LOG, *(f"{parent}/{file}" for file in (THRESHOLDS, *files) if files)])

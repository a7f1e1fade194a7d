"""The only ways in which a run's files are removed or moved. The caller holds the folder's lock."""

import json
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from ..evaluation.evaluate import ABOUT
from ..utils.files import write_text
from .checks import check_free
from .layout import (
    CONFIG,
    DRAWN_BOXES,
    EVAL,
    EVENTS_SUFFIX,
    FINAL,
    LOG,
    READY,
    REPLACEMENT,
    checkpoints,
    numbered,
)
from .ownership import (
    our_checkpoints,
    our_evaluation,
    our_evaluations,
    our_events,
    our_files,
    our_metrics,
    our_plugins,
    our_report,
    our_tag_check,
    partials,
)


def remove(folder: Path, paths: Iterable[Path]) -> None:
    """Delete these files of ours, and the subfolders that they leave empty."""
    for path in paths:
        path.unlink(missing_ok=True)
        with suppress(OSError):
            for above in path.relative_to(folder).parents[:-1]:
                (folder / above).rmdir()


def prune_checkpoints(folder: Path, keep: int) -> None:
    remove(folder, our_checkpoints(folder)[:-keep])


def remove_evaluation(folder: Path) -> None:
    """Empty one dataset's folder under eval/ of what we wrote there."""
    remove(folder, our_evaluation(folder))


def remove_tag_check(folder: Path) -> None:
    remove(folder, our_tag_check(folder))


def keep_evaluations(folder: Path, names: Iterable[str]) -> None:
    """Remove the evaluations of all other datasets, and the report that shows them."""
    others = set((folder / EVAL).glob("*/")) - {folder / EVAL / name for name in names}
    if stale := [path for other in others for path in our_evaluation(other)]:
        remove(folder, [*our_report(folder), *stale])


def rewind(folder: Path, done: int, total: int) -> None:
    """Ready a run of `total` iterations to go on after `done`: whatever is from later than that goes."""
    if not done:
        kept = {folder / CONFIG, folder / LOG, *our_plugins(folder)}
        remove(folder, [path for path in our_files(folder) if path not in kept])
        return
    remove(folder, partials(folder, EVAL, f"{EVAL}/*/"))
    if done < total:
        remove(folder, [*our_report(folder), *our_evaluations(folder / EVAL)])
    # A change of length can make a finished run unfinished, or the reverse.
    checkpoints(folder)[-1].replace(folder / FINAL if done == total else numbered(folder, done))
    for path in our_metrics(folder):
        lines = [line for line in path.read_text("utf-8").splitlines(keepends=True) if line.endswith("}\n")]
        write_text(path, "".join(line for line in lines if json.loads(line).get("iteration", 0) < done))
    drop_host_names(folder)


def drop_host_names(folder: Path) -> None:
    """TensorBoard names its files events.out.tfevents.TIME.HOST.PID.COUNT. The files must be closed."""
    for path in our_events(folder):
        name = re.sub(r"(\.\d+)\..+(\.\d+\.\d+)$", r"\1\2", path.name.removesuffix(EVENTS_SUFFIX))
        path.replace(path.with_name(name + EVENTS_SUFFIX))


def discard_replacement(folder: Path) -> None:
    remove(folder, our_files(folder / REPLACEMENT))


def promote_replacement(folder: Path) -> None:
    """Put the finished run in REPLACEMENT in the place of the folder's."""
    staged = folder / REPLACEMENT
    check_free(folder, [path.relative_to(staged) for path in our_files(staged)])
    staged.rename(folder / READY)
    finish_promotion(folder)


def finish_promotion(folder: Path) -> None:
    """Do what is left of `promote_replacement`, if anything. A kill at any point mixes no two runs.

    The old run goes before the first new file comes, which is the config. The checkpoints come last.
    """
    ready = folder / READY
    if (ready / CONFIG).exists():
        remove(folder, [path for path in our_files(folder) if path != folder / CONFIG])
        (ready / CONFIG).replace(folder / CONFIG)
    paths = [path for path in ready.rglob("*") if path.is_file()]
    first = (DRAWN_BOXES, ABOUT)  # each says something of other files, so it comes before them
    for path in sorted(
        paths, key=lambda path: (path.name == FINAL, path.suffix == ".pth", *(path.name != x for x in first))
    ):
        target = folder / path.relative_to(ready)
        target.parent.mkdir(parents=True, exist_ok=True)
        path.replace(target)
    for subfolder, _, _ in os.walk(ready, topdown=False):
        os.rmdir(subfolder)

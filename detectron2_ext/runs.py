"""A run folder: its layout, which of its files are ours, and the only ways in which they are removed.

A file is ours when both its name and its content are what a run writes, so runs of every format are
recognised, and whatever else people keep in the folder stays. Nothing here imports torch.
"""

import hashlib
import json
import logging
import os
import pickletools
import re
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from .data import drawn_boxes
from .evaluation import tag_check
from .evaluation.evaluate import ABOUT, ANALYSIS, DETECTIONS, GALLERIES, SCORES, SUBMISSION, TAG_ERRORS
from .evaluation.thresholds import FILE as THRESHOLDS
from .utils.dotted import dotted
from .utils.errors import InputError, join_truncated
from .utils.files import first_bytes, write_text

logger = logging.getLogger(__name__)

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
    return [json.loads(line) for line in lines if _has_keys(line, "iteration")]


def holds_run(folder: Path) -> bool:
    return bool(settings(folder) or _our_checkpoints(folder))


# Which files are ours


def _is_empty(path: Path) -> bool:
    return path.is_file() and not path.stat().st_size


def _has_keys(text: bytes, *keys: str) -> bool:
    with suppress(ValueError):
        return isinstance(content := json.loads(text), dict) and content.keys() >= set(keys)
    return False


def _is_checkpoint(path: Path) -> bool:
    """Whether it is a torch archive of a dict whose first keys are ours. Nothing is unpickled."""
    with suppress(OSError, ValueError, StopIteration, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        name = next(name for name in archive.namelist() if name.endswith("/data.pkl"))
        with archive.open(name) as file:
            strings = (value for _, value, _ in pickletools.genops(file) if isinstance(value, str))
            return (next(strings), next(strings)) == ("format", "classes")
    return False


def _our_checkpoints(folder: Path) -> list[Path]:
    return list(filter(_is_checkpoint, checkpoints(folder)))


def _our_report(folder: Path) -> list[Path]:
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


def _our_metrics(folder: Path) -> list[Path]:
    """Other Detectron2 projects write the same lines, so they count only in a run of ours."""
    path = folder / METRICS
    alike = _is_empty(path) or _has_keys(first_bytes(path, 2**20).partition(b"\n")[0], "iteration")
    return [path] if alike and holds_run(folder) else []


def _our_events(folder: Path) -> list[Path]:
    """Format 1 gave them no suffix, so there they are told by the names of their curves."""
    format_1 = settings(folder).get("RUN_FORMAT") == 1
    return [
        path
        for path in folder.glob("events.out.tfevents.*")
        if path.suffix == EVENTS_SUFFIX
        or (format_1 and all(name in first_bytes(path, 2**16) for name in (b"data_time", b"total_loss")))
    ]


def _our_evaluation(folder: Path) -> list[Path]:
    if folder.is_symlink() or not _has_keys(
        first_bytes(folder / ABOUT, 2**26), "dataset", "first", "trained_on"
    ):
        return []
    return [folder / name for name in EVALUATION if (folder / name).is_file()]


def _our_evaluations(parent: Path) -> list[Path]:
    """The files in eval/ or in an eval_NAME/."""
    paths = [path for folder in parent.glob("*/") for path in _our_evaluation(folder)]
    if _has_keys(first_bytes(parent / THRESHOLDS, 2**26), "trained_on", "classes"):
        paths.append(parent / THRESHOLDS)
    return paths


def _partials(folder: Path, *patterns: str) -> list[Path]:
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
        *_our_report(folder),
        *_our_checkpoints(folder),
        *our_tag_check(folder),
        *(path for parent in parents for path in _our_evaluations(parent)),
        *_partials(folder, f"{EVAL}*/", f"{EVAL}*/*/", "plugins/*/"),
        *_our_events(folder),
        *_our_metrics(folder),
        *our_drawn_boxes(folder),
        *our_plugins(folder),
        *_our_log(folder),
        *([folder / CONFIG] if settings(folder) else []),
    ]


# Checks before any work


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
    if os.path.lexists(folder / REPORT) and not _our_report(folder):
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


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keep other jobs out. The system frees the lock when its process ends, however it ends.

    A folder that is made here, and gets nothing but the lock's file, is removed again.
    """
    made = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    # A soft lock is a file's mere presence, which would block a killed job's restart on another node.
    lock = FileLock(folder / LOCK, timeout=0, fallback_to_soft=False)
    try:
        lock.acquire()
    except (Timeout, FileNotFoundError):  # the second, if a refused job has just removed the folder
        raise InputError(f"another job is writing to {folder}. Wait for it, or choose another") from None
    except PermissionError:
        raise
    except OSError as error:
        logger.warning(f"{folder} cannot be locked ({error.strerror}): start no second job in it")
    try:
        yield
    finally:
        with suppress(OSError):
            if made and os.listdir(folder) == [LOCK]:
                # Unlinked while it is held: filelock rejects an unlinked file, so no second job can hold it.
                (folder / LOCK).unlink()
        lock.release()
        if made:
            with suppress(OSError):
                folder.rmdir()


# Changes. The caller holds the lock.


def remove(folder: Path, paths: Iterable[Path]) -> None:
    """Delete these files of ours, and the subfolders that they leave empty."""
    for path in paths:
        path.unlink(missing_ok=True)
        with suppress(OSError):
            for above in path.relative_to(folder).parents[:-1]:
                (folder / above).rmdir()


def prune_checkpoints(folder: Path, keep: int) -> None:
    remove(folder, _our_checkpoints(folder)[:-keep])


def remove_evaluation(folder: Path) -> None:
    """Empty one dataset's folder under eval/ of what we wrote there."""
    remove(folder, _our_evaluation(folder))


def remove_tag_check(folder: Path) -> None:
    remove(folder, our_tag_check(folder))


def keep_evaluations(folder: Path, names: Iterable[str]) -> None:
    """Remove the evaluations of all other datasets, and the report that shows them."""
    others = set((folder / EVAL).glob("*/")) - {folder / EVAL / name for name in names}
    if stale := [path for other in others for path in _our_evaluation(other)]:
        remove(folder, [*_our_report(folder), *stale])


def rewind(folder: Path, done: int, total: int) -> None:
    """Ready a run of `total` iterations to go on after `done`: whatever is from later than that goes."""
    if not done:
        kept = {folder / CONFIG, folder / LOG, *our_plugins(folder)}
        remove(folder, [path for path in our_files(folder) if path not in kept])
        return
    remove(folder, _partials(folder, EVAL, f"{EVAL}/*/"))
    if done < total:
        remove(folder, [*_our_report(folder), *_our_evaluations(folder / EVAL)])
    # A change of length can make a finished run unfinished, or the reverse.
    checkpoints(folder)[-1].replace(folder / FINAL if done == total else numbered(folder, done))
    for path in _our_metrics(folder):
        lines = [line for line in path.read_text("utf-8").splitlines(keepends=True) if line.endswith("}\n")]
        write_text(path, "".join(line for line in lines if json.loads(line).get("iteration", 0) < done))
    drop_host_names(folder)


def drop_host_names(folder: Path) -> None:
    """TensorBoard names its files events.out.tfevents.TIME.HOST.PID.COUNT. The files must be closed."""
    for path in _our_events(folder):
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

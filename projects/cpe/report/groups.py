"""Runs grouped over their seeds, and named by the settings that set each group apart."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any

from detectron2_ext.config.keys import KEYS
from detectron2_ext.utils.errors import join_truncated
from detectron2_ext.utils.files import shared_length, without_home

from .origin import counted
from .runs import Run

# Runs are told apart by their drawn boxes themselves, and not by the file that those came from.
IGNORED = {"SEED", "DATASETS.BOXES", *(name for name, key in KEYS.items() if not key.affects_result)}
DERIVED = ("DATASETS.CLASSES", "DATASETS.CATEGORY_IDS")  # they follow the training set, which names the row
NAMED_KEYS = 4  # with more differences than this, a row goes by its folder's name


@dataclass
class Group:
    """Runs that differ only in their seed: one row of the results table.

    Args:
        settings: the config values that affect the result, by dotted key.
        runs: one for each seed.
        name: the row's name.
    """

    settings: dict[str, Any]
    runs: list[Run] = field(default_factory=list)
    name: str = ""


def group_runs(runs: Sequence[Run]) -> list[Group]:
    """In the order given. A second run of one seed starts a new group: it says nothing about the variance."""
    groups: list[Group] = []
    for run in runs:
        settings = {key: _portable(value) for key, value in run.settings.items() if key not in IGNORED}
        settings["IMPORTS"], seed = run.plugins(), run.settings.get("SEED")
        for group in groups:
            alike = group.settings == settings and _drawn(group.runs[0]) == _drawn(run)
            if alike and all(x.settings.get("SEED") != seed for x in group.runs):
                break
        else:
            groups.append(group := Group(settings))
        group.runs.append(run)

    names, folders = _differences(groups), tails([os.path.abspath(g.runs[0].folder) for g in groups])
    for group, name, folder in zip(groups, names, folders, strict=True):
        if len(groups) == 1:
            paths = [os.path.abspath(x.folder) for x in group.runs]
            shared = paths[0][: shared_length(paths)]
            if len(group.runs) > 1:  # voc07/seed0 and voc07/seed1, or voc07_seed0 and voc07_seed1, are voc07
                shared = shared.removesuffix("seed").rstrip("_-. " + os.sep)
            group.name = PurePath(shared).name or "base"
        elif names.count(name) > 1 or len(name) > NAMED_KEYS:
            group.name = f"{folder} ({join_truncated(name, 2)})" if name else folder
        else:
            group.name = ", ".join(name) or "base"
        if drawn := group.runs[0].drawn:
            group.name += f" + {counted(len(drawn), 'boxed image')}"
    return groups


def _drawn(run: Run) -> list[tuple[str, list[tuple[str, list[float]]]]]:
    """The run's drawn boxes, whatever their order and their images' names."""
    return sorted((x.digest, sorted(zip(x.classes, x.boxes, strict=True))) for x in run.drawn)


def tails(paths: Sequence[str], separator: str = "/") -> list[str]:
    """The shortest end of each path that no other one has."""
    split = {path: path.split(separator) for path in paths}
    endings = {}
    for path, pieces in split.items():
        others = [other for other in split.values() if other is not pieces]
        unique = (n for n in range(1, len(pieces)) if all(other[-n:] != pieces[-n:] for other in others))
        endings[path] = separator.join(pieces[-next(unique, len(pieces)) :])
    return [endings[path] for path in paths]


def _differences(groups: Sequence[Group]) -> list[list[str]]:
    """Each group's KEY=value for the keys that vary. Among several, it leaves out what most groups share."""
    keys = sorted({key for group in groups for key in group.settings} - set(DERIVED), key=_importance)
    values = {key: Counter(repr(g.settings[key]) for g in groups if key in g.settings) for key in keys}
    keys = [
        key for key in keys if len(values[key]) > 1
    ]  # a component's options are there only where it is used
    names: list[list[str]] = [[] for _ in groups]
    for key, label in zip(keys, tails(keys, "."), strict=True):
        usual, count = values[key].most_common(1)[0]
        implied = len(keys) > 1 and count > values[key].total() / 2
        paths = [str(x) for group in groups for x in _items(group.settings.get(key)) if _is_path(x)]
        short = dict(zip(paths, tails(paths), strict=True))
        for name, group in zip(names, groups, strict=True):
            if key in group.settings and not (implied and repr(group.settings[key]) == usual):
                items = [short.get(str(x), str(x)) for x in _items(group.settings[key])]
                name.append(f"{label}={'+'.join(items) or 'none'}")
    return names


def _importance(key: str) -> tuple[bool, int, str]:
    """The method comes first, and the choice of a component before its options."""
    return not key.startswith("WSOD."), key.count("."), key


def _items(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _portable(value: Any) -> Any:
    """One spelling for a path, since a run may have stored the home folder in full or as ~."""
    if isinstance(value, list):
        return list(map(_portable, value))
    return without_home(value) if isinstance(value, str) else value


def _is_path(value: Any) -> bool:
    return isinstance(value, str) and (value.startswith("~") or PurePath(value).is_absolute())

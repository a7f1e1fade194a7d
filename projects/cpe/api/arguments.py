"""The kinds of argument that the functions share."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from detectron2_ext.utils.dotted import dotted
from detectron2_ext.utils.errors import InputError

type StrPath = str | os.PathLike[str]
type Options = Mapping[str, Any]  # config keys, dotted or nested: {"SOLVER.EPOCHS": 8}


def as_path(path: StrPath) -> Path:
    return Path(path).expanduser()


def as_list(paths: StrPath | Iterable[StrPath]) -> list[str]:
    """One path or several, as strings."""
    return [os.fspath(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]


def flat_options(options: Options | None) -> dict[str, Any]:
    """The options by dotted key, with paths as strings."""
    return {key: _plain(value) for key, value in dotted(dict(options or {}))}


def key_value_list(options: Mapping[str, Any]) -> list[Any]:
    """[KEY, VALUE, KEY, VALUE, ...], as the config loader takes them."""
    return [item for pair in options.items() for item in pair]


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def check_choice(name: str, value: str, choices: Sequence[str]) -> None:
    if value not in choices:
        raise InputError(f"{name} is {value!r}, and must be one of {', '.join(choices)}")

"""A config value as people type it, turned into the type of its key."""

import ast
from contextlib import suppress
from typing import Any

import yaml

from ..utils.errors import InputError


def _parse(text: str) -> Any:
    """Python's spelling, as Detectron2 takes it, or else YAML's, or else the text itself."""
    with suppress(ValueError, SyntaxError):
        return ast.literal_eval(text)
    with suppress(yaml.YAMLError):
        if isinstance(value := yaml.safe_load(text), bool | list):
            return value
    return text


def convert(value: Any, default: Any, where: str) -> Any:
    """`value` as the type of `default`. One item may stand for a list of one."""
    if isinstance(default, str) and isinstance(value, str | int) and not isinstance(value, bool):
        return str(value)
    if isinstance(value, str):
        value = _parse(value)
    if isinstance(default, tuple | list):
        items = value if isinstance(value, tuple | list) else () if value in ("", None) else (value,)
        return type(default)(convert(item, default[0], where) if default else item for item in items)
    if type(default) is float and type(value) is int:
        return float(value)
    if type(default) is int and type(value) is float and value.is_integer():
        return int(value)
    if default is None or type(value) is type(default):
        return value
    kinds = {bool: "True or False", int: "a whole number", float: "a number", str: "text"}
    raise InputError(f"{where} is {value!r}, and must be {kinds[type(default)]}")

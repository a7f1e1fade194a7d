"""Reading text, JSON and single values, with errors that name the file."""

import hashlib
import json
import re
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from detectron2_ext.utils.errors import InputError

FLAGS: dict[str | float, bool] = {
    **dict.fromkeys((1, "1", "true", "yes", "y", "x"), True),
    **dict.fromkeys((0, "0", -1, "false", "no", "n", ""), False),
}


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text. Save it as UTF-8 ('CSV UTF-8' in a spreadsheet)") from None


def file_digest(path: str | Path) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def read_json(path: Path, object_hook: Callable[[dict], Any] | None = None) -> Any:
    try:
        return json.loads(path.read_bytes(), object_hook=object_hook)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not valid JSON: {error}") from None


@contextmanager
def naming(where: object) -> Iterator[None]:
    """Around code that takes a parsed file apart: a missing key or a wrong value names `where`."""
    try:
        yield
    except InputError:
        raise
    except KeyError as error:
        raise InputError(f"{where}: an entry has no {error}") from None
    except (TypeError, AttributeError, OverflowError) as error:
        raise InputError(f"{where}: an entry has a value of the wrong type ({error})") from None
    except ValueError as error:
        raise InputError(f"{where}: {error}") from None


def as_flag(value: object) -> bool | None:
    """0 or 1 in any of their usual spellings, and None for anything else. A missing value is 0."""
    text = "" if value is None else str(value).strip().lower()
    try:
        return FLAGS[text] if text in FLAGS else FLAGS.get(float(text.replace(",", ".")))
    except ValueError:
        return None


def flag(value: object, name: str) -> bool:
    if (result := as_flag(value)) is None:
        raise ValueError(f"{name} is {value!r}, which is neither 0 nor 1")
    return result


def class_name(text: object) -> str:
    """One spelling for names that look the same: single spaces, and accents composed."""
    name = unicodedata.normalize("NFC", " ".join(str("" if text is None else text).split()))
    if not name:
        raise ValueError("a class has no name")
    if re.search(r"[\x00-\x1f\x7f\u200b\ufeff]", name):
        raise ValueError(f"the class name {name!r} holds an invisible character")
    return name


def id_key(value: object) -> str:
    """One key for an id that is written as 7, 7.0 or "7"."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()

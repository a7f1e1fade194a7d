"""Reading text, JSON and single values, with errors that name the file."""

import codecs
import hashlib
import json
import math
import re
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from detectron2_ext.utils.errors import InputError

# How people and spreadsheets in several languages write 1 and 0.
TICKS = (
    *("true", "yes", "y", "x", "present", "✓", "✔", "☑", "✅", "√", "☒", "×", "wahr", "ja", "vrai", "oui"),
    *("verdadero", "verdadeiro", "vero", "waar", "sí", "sì", "si", "sim"),
)
BLANKS = (
    *(
        "",
        "false",
        "no",
        "n",
        "absent",
        "☐",
        "✗",
        "✘",
        "❌",
        "-",
        "\u2013",
        "na",
        "n/a",
        "nan",
        "null",
        "falsch",
    ),
    *("nein", "faux", "non", "falso", "onwaar", "nee", "não"),
)
FLAGS = dict.fromkeys(TICKS, 1) | dict.fromkeys(BLANKS, 0)
# Unicode, then the code pages in which Excel saves. On a short table several often fit, and the first wins.
ENCODINGS = ["utf_8", "utf_16", "cp1252", "cp1250", "cp1251", "cp932", "gb18030"]


def decode(path: Path, encoding: str = "") -> tuple[str, str]:
    """A file's text and its encoding."""
    from charset_normalizer import from_bytes

    try:
        encodings = [codecs.lookup(encoding).name.removesuffix("-sig")] if encoding else ENCODINGS
    except LookupError:
        raise InputError(f"{path}: {encoding} is not the name of an encoding, such as cp1252") from None
    # The library's ranking is made for prose: it takes some valid UTF-8 tables for cp1250.
    matches = from_bytes(path.read_bytes(), threshold=math.inf, cp_isolation=encodings)
    ranks = {name: rank for rank, name in enumerate(ENCODINGS)}
    ranked = [(ranks.get(name, 0), name, match) for match in matches for name in match.could_be_from_charset]
    if not ranked:
        raise InputError(f"{path}: not text in {' or '.join(encodings)}")
    _, name, match = min(ranked, key=lambda each: (each[0] > 1, each[2].chaos, each[0]))
    return re.sub(r"\r\n?", "\n", str(match).removeprefix("\ufeff")), name


def read_text(path: Path) -> str:
    return decode(path)[0]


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


def as_number(text: str) -> float | None:
    """With a decimal point or a decimal comma."""
    try:
        number = float(text.replace(",", "."))
    except ValueError:
        return None
    return number if math.isfinite(number) and "_" not in text else None


def as_count(text: str) -> int | None:
    """A whole number, 1 for a tick, 0 for a blank or -1, and None for anything else."""
    text = text.strip().lower().removesuffix("\ufe0f")  # the selector that makes a tick an emoji
    if text in FLAGS:
        return FLAGS[text]
    number = as_number(text)
    return None if number is None or number < -1 or not number.is_integer() else max(0, int(number))


def flag(value: object, name: str) -> bool:
    """0 or 1 in any of their usual spellings. A missing value is 0."""
    if (count := as_count("" if value is None else str(value))) not in (0, 1):
        raise ValueError(f"{name} is {value!r}, which is neither 0 nor 1")
    return bool(count)


def folded(text: str) -> str:
    """One key for texts that differ only in letter case, or in how their accents are stored."""
    return unicodedata.normalize("NFC", text).casefold()


def read_xml(path: str | Path) -> ElementTree.Element:
    """The root element. Tags lose their namespace and their capitals, so that neither hides an element."""
    try:
        root = ElementTree.parse(path).getroot()
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise InputError(f"{path}: not valid XML: {error}") from None
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2].lower()
    return root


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

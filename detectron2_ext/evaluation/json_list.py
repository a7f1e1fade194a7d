"""Reading a JSON list that is too long to hold as Python objects.

The items are parsed by `json`, so a file reads as it does with `json.load`. ijson is no faster, and refuses
NaN, long integers and the escapes with which we save file names that are not Unicode.
"""

import io
import json
import re
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any, TextIO

from detectron2_ext.utils.errors import InputError

BLOCK = 2**20  # characters read at a time
MAX_ITEM = 2**25  # characters; bounds the search for the end of an item in a damaged file

_after_item = re.compile(r"[ \t\r\n]*([,\]])[ \t\r\n]*").match


def read_list(path: Path, of: str) -> Iterator[Any]:
    """The items of the file's list, however it is laid out. `of` describes them, for the error message."""
    with open(path, "rb") as raw:
        file = io.TextIOWrapper(raw, json.detect_encoding(raw.peek(4)[:4]), "surrogatepass")
        try:
            text = _next_text(file, "")
            if not text.startswith("["):
                raise InputError(f"{path}: not a list of {of}")
            rest = yield from _items(file, _next_text(file, text[1:]))
            if _next_text(file, rest):
                raise ValueError("more text follows the list")
        except InputError:
            raise
        except (ValueError, RecursionError) as error:
            raise InputError(f"{path}: not valid JSON: {error}") from None


def _next_text(file: TextIO, text: str) -> str:
    """`text` without leading white space. If nothing is left, the file's next text, or "" at its end."""
    while not (text := text.lstrip()) and (text := file.read(BLOCK)):
        pass
    return text


def _items(file: TextIO, text: str) -> Generator[Any, None, str]:
    """Yield the items, of which `text` starts the first. Return the text that was read past the list."""
    if text.startswith("]"):
        return text[1:]
    decode, position, count = json.JSONDecoder().raw_decode, 0, 0
    while True:
        try:
            item, end = decode(text, position)
            if not (separator := _after_item(text, end)):
                raise json.JSONDecodeError("Expecting ',' or ']'", text, end)
        except json.JSONDecodeError as error:  # usually, the item goes on in the next block
            pending = len(text) - position
            if pending > MAX_ITEM or not (more := file.read(max(BLOCK, pending))):
                where = repr(near) if (near := text[error.pos : error.pos + 30]) else "the end of the file"
                raise ValueError(f"item {count + 1}: {error.msg.removesuffix(' at')} at {where}") from None
            text, position = (text[position:] + more).lstrip(), 0
            continue
        yield item
        position, count = separator.end(), count + 1
        if separator[1] == "]":
            return text[position:]

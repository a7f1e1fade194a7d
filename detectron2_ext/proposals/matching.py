"""Find each image's row in a proposal file, whose ids may be spelled in another way."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from posixpath import basename, splitext

from detectron2_ext.data.dataset import Record
from detectron2_ext.utils.errors import InputError, join_truncated

NUMBERED = re.compile(r"(?:COCO_[a-z]+[0-9]{4}_)?([0-9][0-9_]*)")


def _number(name: str) -> str:
    """12 for 000012 and COCO_val2014_000000000012, 2008000001 for 2008_000001; other names as they are."""
    found = NUMBERED.fullmatch(basename(name))
    return found[1].replace("_", "").lstrip("0") if found else name


def _stem(record: Record) -> str:
    return splitext(basename(record.name))[0]


# Ways to compare an image with a file's id, the strictest first.
SPELLINGS: list[tuple[Callable[[Record], str], Callable[[str], str]]] = [
    (lambda record: str(record.id), str),
    (lambda record: record.name, str),
    (lambda record: splitext(record.name)[0], str),
    (_stem, basename),
    (lambda record: _number(str(record.id)), _number),
    (lambda record: _number(_stem(record)), _number),
]


def match_rows(records: Sequence[Record], ids: Sequence[int | str], file: Path) -> list[int]:
    """The row of each record. One spelling serves all records: the one that finds the most."""
    best: list[list[int]] = [[] for _ in records]
    for of_record, of_id in SPELLINGS:
        rows: dict[str, list[int]] = {}
        for row, name in enumerate(ids):
            rows.setdefault(of_id(str(name)), []).append(row)
        keys = [of_record(record) for record in records]
        uses = Counter(keys)
        found = [rows.get(key, []) if uses[key] == 1 else [] for key in keys]
        best = max(best, found, key=lambda matches: sum(map(bool, matches)))
        if all(best):
            break
    if missing := [record.name for record, match in zip(records, best, strict=True) if not match]:
        raise InputError(
            f"{file} has no proposals for {len(missing)} of {len(records)} images: {join_truncated(missing)}. "
            f"Its ids are: {join_truncated(ids, 3) or 'none'}"
        )
    if repeated := [record.name for record, match in zip(records, best, strict=True) if len(match) > 1]:
        raise InputError(f"{file} has more than one entry for {join_truncated(repeated)}")
    return [match[0] for match in best]

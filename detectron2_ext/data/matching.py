"""Matching another file's image ids to a dataset's images. Other tools spell the ids in other ways."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from posixpath import basename, splitext

from detectron2_ext.data.dataset import Record
from detectron2_ext.data.parsing import id_key

NUMBERED = re.compile(r"(?:COCO_[a-z]+[0-9]{4}_)?([0-9][0-9_]*)")


def _number(name: str) -> str:
    """12 for 000012 and COCO_val2014_000000000012, 2008000001 for 2008_000001; other names as they are."""
    match = NUMBERED.fullmatch(basename(name))
    return match[1].replace("_", "").lstrip("0") if match else name


def _stem(record: Record) -> str:
    return splitext(basename(record.name))[0]


# Ways to compare an image with a file's id, the strictest first.
SPELLINGS: list[tuple[Callable[[Record], str], Callable[[str], str]]] = [
    (lambda record: id_key(record.id), str),
    (lambda record: record.name, str),
    (lambda record: splitext(record.name)[0], str),
    (_stem, basename),
    (lambda record: _number(id_key(record.id)), _number),
    (lambda record: _number(_stem(record)), _number),
]


def match_ids(records: Sequence[Record], ids: Sequence[object], *, cover_records: bool) -> list[int | None]:
    """For each id, the position of its image among the records, or None.

    One spelling serves all ids, so that 12 is never an id in one row and a file's name in another. It is the
    strictest of those that match the most records (with `cover_records`) or the most ids (without).
    """
    best: list[int | None] = [None] * len(ids)
    most = 0
    for positions in _matches(records, [id_key(each) for each in ids]):
        matched = [position for position in positions if position is not None]
        if (count := len(set(matched) if cover_records else matched)) > most:
            best, most = positions, count
        if most == len(records if cover_records else ids):
            break
    return best


def _matches(records: Sequence[Record], ids: Sequence[str]) -> Iterator[list[int | None]]:
    for of_record, of_id in SPELLINGS:
        keys = [of_record(record) for record in records]
        uses = Counter(keys)
        positions = {key: position for position, key in enumerate(keys) if uses[key] == 1}
        yield [positions.get(of_id(each)) for each in ids]

"""Finding each image's row in a proposal file."""

from collections.abc import Sequence
from pathlib import Path

from detectron2_ext.data.dataset import Record
from detectron2_ext.data.matching import match_ids
from detectron2_ext.utils.errors import InputError, join_truncated


def match_rows(records: Sequence[Record], ids: Sequence[int | str], file: Path) -> list[int]:
    """The row of each record. The file may hold other images too."""
    matches: list[list[int]] = [[] for _ in records]
    for row, position in enumerate(match_ids(records, ids, cover_records=True)):
        if position is not None:
            matches[position].append(row)
    if missing := [record.name for record, rows in zip(records, matches, strict=True) if not rows]:
        raise InputError(
            f"{file} has no proposals for {len(missing)} of {len(records)} images: "
            f"{join_truncated(missing)}. Its ids are: {join_truncated(ids, 3) or 'none'}"
        )
    if repeated := [record.name for record, rows in zip(records, matches, strict=True) if len(rows) > 1]:
        raise InputError(f"{file} has more than one entry for {join_truncated(repeated)}")
    return [rows[0] for rows in matches]

"""Tags in a CSV: a list per image, a row per image and tag, or a 0/1 column per class."""

import ast
import csv
import io
import os
import re
from pathlib import Path
from typing import NamedTuple

from detectron2_ext.data.entries import Entry, Label, Listing
from detectron2_ext.data.layout import find_image_folder, image_ids, images_by_stem, is_image
from detectron2_ext.data.parsing import as_flag, class_name, flag, naming, read_text
from detectron2_ext.utils.errors import InputError, join_truncated

# Headings in lower case without spaces or punctuation. Of several in one file, the first here counts.
IMAGE_HEADINGS = (
    *("imagepath", "filepath", "path", "filename", "imagefile", "imagename", "image", "images", "file"),
    *("img", "fname", "photo", "picture", "imageid", "id", "name"),
)
LIST_HEADINGS = ("tags", "labels", "classes", "categories")
TAG_HEADINGS = (*LIST_HEADINGS, "tag", "classname", "labelname", "categoryname", "label", "class", "category")
DELIMITERS = ",;\t|"


class Row(NamedTuple):
    line: int
    cells: list[str]  # without the empty ones at its end

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


def read_table(file: Path, folder: Path | None) -> Listing:
    header, rows = _header_and_rows(file)
    headings = [_heading(cell) for cell in header.cells]
    image = _image_column(headings, rows)
    for row in rows:
        if len(row.cells) > len(headings):
            raise InputError(
                f"{file}, line {row.line}: {len(row.cells)} cells under {len(headings)} headings. "
                'A list of tags goes in one cell: cat|dog or "cat, dog"'
            )
        if not row.cell(image):
            raise InputError(f"{file}, line {row.line}: no image under {header.cells[image]!r}")

    others = [column for column, cell in enumerate(header.cells) if cell and column != image]
    binary = [column for column in others if all(as_flag(row.cell(column)) is not None for row in rows)]
    named = [column for heading in TAG_HEADINGS for column in others if headings[column] == heading]
    numbered = [column for column in others if re.fullmatch(r"(tag|label|class)\d+", headings[column])]
    classes: list[str] = []
    if named and not (len(binary) > 1 and named == binary[:1] and binary == others):
        columns = [column for column in named if headings[column] == headings[named[0]]]
        tags = _listed_tags(file, rows, columns, image, headings[named[0]] in LIST_HEADINGS)
    elif numbered and not set(numbered) <= set(binary):
        tags = _listed_tags(file, rows, numbered, image, lists=False)
    elif binary:
        classes, tags = _column_tags(file, header, rows, [c for c in others if headings[c] != "id"])
    elif len(others) == 1 and not any(row.cell(others[0]) in ("0", "1") for row in rows):
        tags = _listed_tags(file, rows, others, image, lists=True)
    else:
        classes, tags = _column_tags(file, header, rows, others)
    _refuse_mixed_case(file, {tag for own in tags for tag in own})

    cells = [row.cell(image).replace("\\", "/") for row in rows]
    folder = folder or find_image_folder(file, cells)
    merged: dict[str, set[str]] = {}
    for name, own in zip(_file_names(file, folder, rows, cells), tags, strict=True):
        merged.setdefault(name, set()).update(own)
    entries = [
        Entry(key, name, os.path.normpath(os.path.join(folder, name)), [Label(tag) for tag in merged[name]])
        for key, name in zip(image_ids(list(merged)), merged, strict=True)
    ]
    return Listing(entries, classes)


def _heading(cell: str) -> str:
    return re.sub(r"[\W_]", "", cell.lower())


def _header_and_rows(file: Path) -> tuple[Row, list[Row]]:
    """Split by the delimiter that gives a header. Title lines above it and empty rows are skipped."""
    text = read_text(file)
    choices = []
    for delimiter in DELIMITERS:
        start = _rows(file, text[:20_000], delimiter, strict=False)
        if header := _find_header(start):
            images = sum(any(map(is_image, row.cells)) for row in start)
            choices.append(((_has_image_heading(header), images, len(header.cells)), delimiter, header))
    if not choices:
        raise InputError(f"{file}: no header row with an image column and tags, such as: image,tags")
    _, delimiter, header = max(choices)
    rows = _rows(file, text, delimiter, strict=True)
    return header, [row for row in rows if row.line > header.line and row.cells != header.cells]


def _has_image_heading(row: Row) -> bool:
    return any(_heading(cell) in IMAGE_HEADINGS for cell in row.cells)


def _rows(file: Path, text: str, delimiter: str, strict: bool) -> list[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=strict)
    rows = []
    try:
        for raw in reader:
            cells = [cell.strip() for cell in raw]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                rows.append(Row(reader.line_num, cells))
    except csv.Error as error:
        raise InputError(f"{file}, line {reader.line_num}: a quote is out of place ({error})") from None
    return rows


def _find_header(rows: list[Row]) -> Row | None:
    """The last row with an image heading above the first image, or else the row just above that image."""
    first = next((i for i, row in enumerate(rows) if any(map(is_image, row.cells))), None)
    above = [row for row in rows[:first] if sum(map(bool, row.cells)) > 1]
    headed = list(filter(_has_image_heading, above))
    if first is None:
        return headed[0] if headed else None
    return (headed or above)[-1] if above else None


def _image_column(headings: list[str], rows: list[Row]) -> int:
    """A column of image files if there is one, and the best heading among those."""
    rank = {heading: i for i, heading in enumerate(IMAGE_HEADINGS)}
    return min(
        range(len(headings)),
        key=lambda c: (not any(is_image(row.cell(c)) for row in rows[:20]), rank.get(headings[c], len(rank))),
    )


def _listed_tags(file: Path, rows: list[Row], columns: list[int], image: int, lists: bool) -> list[list[str]]:
    # With a row per image and tag, a comma is part of the name: "crane, bird".
    one_per_row = not lists and len({row.cell(image) for row in rows}) < len(rows)
    separator = re.compile(r"[;|\n]" if one_per_row else r"[;|\n,]")
    tags = []
    for row in rows:
        with naming(f"{file}, line {row.line}"):
            parts = [part for column in columns for part in _split(row.cell(column), separator)]
            tags.append([class_name(part) for part in parts if part.strip()])
    return tags


def _split(cell: str, separator: re.Pattern[str]) -> list[str]:
    if not (cell.startswith("[") and cell.endswith("]")):
        return separator.split(cell)
    try:  # A list as pandas or JSON writes it.
        return [str(item) for item in ast.literal_eval(re.sub(r"(?<=\w')\s+(?='\w)", ",", cell))]
    except (ValueError, SyntaxError):
        return separator.split(cell[1:-1])


def _column_tags(
    file: Path, header: Row, rows: list[Row], columns: list[int]
) -> tuple[list[str], list[list[str]]]:
    """Classes, and each row's tags. A column with no 0 or 1 in it, such as `split`, is no class."""
    filled = {column: {as_flag(row.cell(column)) for row in rows if row.cell(column)} for column in columns}
    with naming(f"{file}, line {header.line}"):
        names = {c: class_name(header.cells[c]) for c in columns if filled[c] != {None}}
    if not names:
        raise InputError(
            f"{file}: none of the columns {join_truncated(header.cells)} is called 'tags' or holds 0 and 1 for a class"
        )
    tags = []
    for row in rows:
        with naming(f"{file}, line {row.line}"):
            tags.append([name for column, name in names.items() if flag(row.cell(column), repr(name))])
    return list(names.values()), tags


def _refuse_mixed_case(file: Path, names: set[str]) -> None:
    """'Cat' beside 'cat' is a slip. 'A' beside 'a' may be meant."""
    first: dict[str, str] = {}
    for name in sorted(names):
        if first.setdefault(name.casefold(), name) != name and len(name) > 1:
            other = first[name.casefold()]
            raise InputError(f"{file}: the tags {other!r} and {name!r} differ only in case. Use one spelling")


def _file_names(file: Path, folder: Path, rows: list[Row], cells: list[str]) -> list[str]:
    """Each cell as a name relative to `folder`, with its suffix added where the table leaves it out."""
    by_stem = {} if all(map(is_image, cells)) else images_by_stem(folder)
    names = []
    for row, cell in zip(rows, cells, strict=True):
        name = os.path.relpath(cell, folder) if os.path.isabs(cell) else os.path.normpath(cell)
        found = [name] if is_image(name) or os.path.isfile(folder / name) else by_stem.get(name, [])
        if len(found) != 1:
            cause = f"could be any of {join_truncated(found)}" if found else f"is not an image in {folder}"
            raise InputError(f"{file}, line {row.line}: {cell!r} {cause}")
        names.append(found[0])
    return names

"""Text tables, workbooks and JSON records, each read into a header and rows of text."""

import csv
import io
import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any, NamedTuple

from detectron2_ext.data.headings import IMAGE_HEADINGS, heading_key, names_file
from detectron2_ext.data.parsing import decode, id_key
from detectron2_ext.data.spec import NoLabels, Spec, ambiguous
from detectron2_ext.utils.errors import InputError, join_truncated

DELIMITERS = ",;\t|"
HEADER_ROWS = 50  # the header is looked for among so many rows
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")

csv.field_size_limit(2**31 - 1)  # a cell may hold a whole mask


class Row(NamedTuple):
    """A row's `line` number, and its `cells` without the empty ones at its end."""

    line: int
    cells: list[str]


@dataclass
class Table:
    """A table of text.

    Attributes:
        file: Where it was read from.
        headings: One for each column; "" for a column that has none.
        columns: Each column's cells, one for each row.
        lines: Each row's number in the file, for messages.
        notes: For Dataset.notes.
    """

    file: Path
    headings: list[str]
    columns: list[Sequence[str]]
    lines: Sequence[int]
    notes: list[str]

    def place(self, column: int, cell: str) -> str:
        """The file and the line on which a column first holds this cell."""
        return f"{self.file}, line {self.lines[self.columns[column].index(cell)]}"


def read_delimited(file: Path, spec: Spec) -> Table:
    """Split by the delimiter that gives a header. Title lines above it and empty rows are skipped."""
    text, encoding = decode(file, spec.get("encoding"))
    choices = []
    for delimiter in DELIMITERS:
        start = list(islice(_split(file, text, delimiter, strict=False), HEADER_ROWS))
        if header := _find_header(start, spec):
            images = sum(any(map(names_file, row.cells)) for row in start)
            choices.append(((_has_image_heading(header, spec), images, len(header.cells)), delimiter, header))
    if not choices:
        raise _no_header(file)
    _, delimiter, header = max(choices)
    notes = []
    if not encoding.startswith(("utf", "ascii")) and not spec.get("encoding"):
        notes.append(
            f"The text is not Unicode, and is read as {encoding}. "
            "If names look wrong, save it as UTF-8 or add ::encoding=NAME."
        )
    return _table(file, header, _split(file, text, delimiter, strict=True), notes)


def read_workbook(file: Path, spec: Spec) -> Table:
    """The one visible sheet that lists images, or the sheet that the spec names."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    wanted = spec.get("sheet")
    try:
        with CalamineWorkbook.from_path(file) as book:
            visible = [
                sheet.name for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible
            ]
            if wanted and wanted not in book.sheet_names:
                raise InputError(
                    f"{file}: no sheet {wanted!r}. It has {join_truncated(book.sheet_names, 20)}"
                )
            sheets = {
                name: _sheet_rows(book.get_sheet_by_name(name)) for name in ([wanted] if wanted else visible)
            }
    except CalamineError as error:
        raise InputError(f"{file}: not a workbook that can be read: {error}") from None
    headers = {name: row for name, rows in sheets.items() if (row := _find_header(rows[:HEADER_ROWS], spec))}
    with_files = [
        name for name in headers if any(any(map(names_file, r.cells)) for r in sheets[name][:HEADER_ROWS])
    ]
    names = with_files or list(headers)
    if not names:
        raise _no_header(file)
    if len(names) > 1:
        raise ambiguous(
            file, "several sheets list images", {spec.with_option("sheet", name): "" for name in names}
        )
    others = [repr(name) for name in visible if name != names[0]]
    notes = [f"The sheet {names[0]!r} is read, and not {join_truncated(others)}."] if others else []
    return _table(file, headers[names[0]], sheets[names[0]], notes)


def read_json_lines(file: Path) -> Table:
    records = {}
    for line, text in enumerate(decode(file)[0].split("\n"), 1):
        try:
            if text.strip():
                records[line] = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise InputError(f"{file}, line {line}: not valid JSON: {error}") from None
    return from_records(file, list(records.values()), list(records))


def from_records(file: Path, records: Sequence[Any], lines: Sequence[int] = ()) -> Table:
    """A row for each JSON object, and a column for each key. A list or an object stays JSON in its cell."""
    if not records or not all(isinstance(record, dict) for record in records):
        raise NoLabels(f'{file}: each entry must be an object, such as {{"image": "a.jpg", "tags": ["cat"]}}')
    keys = list(dict.fromkeys(key for record in records for key in record))
    columns: list[Sequence[str]] = [[_text(record.get(key)) for record in records] for key in keys]
    return Table(file, keys, columns, lines or range(1, len(records) + 1), [])


def _text(value: object) -> str:
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False)
    return "" if value is None else id_key(value)


def _sheet_rows(sheet: Any) -> list[Row]:
    grid = sheet.to_python(skip_empty_area=False)
    for (top, column), (bottom, _) in sheet.merged_cell_ranges or ():  # a cell that is merged downwards
        for cells in grid[top + 1 : bottom + 1]:
            if column < len(cells):
                cells[column] = grid[top][column]
    return list(_rows((line, map(_text, cells)) for line, cells in enumerate(grid, 1)))


def _split(file: Path, text: str, delimiter: str, strict: bool) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=strict)
    try:
        yield from _rows((reader.line_num, cells) for cells in reader)
    except csv.Error as error:
        raise InputError(f"{file}, line {reader.line_num}: a quote is out of place ({error})") from None


def _rows(lines: Iterable[tuple[int, Iterable[str]]]) -> Iterator[Row]:
    for line, raw in lines:
        cells = list(map(str.strip, raw))
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            yield Row(line, cells)


def _has_image_heading(row: Row, spec: Spec) -> bool:
    wanted = [heading_key(spec.get("image"))] if spec.get("image") else IMAGE_HEADINGS
    return any(heading_key(cell) in wanted for cell in row.cells)


def _find_header(rows: list[Row], spec: Spec) -> Row | None:
    """The last row with an image heading above the first image, or else the row just above that image."""
    first = next((i for i, row in enumerate(rows) if any(map(names_file, row.cells))), None)
    above = [row for row in rows[:first] if sum(map(bool, row.cells)) > 1]
    headed = [row for row in above if _has_image_heading(row, spec)]
    if first is None:
        return headed[0] if headed else None
    return (headed or above)[-1] if above else None


def _no_header(file: Path) -> NoLabels:
    return NoLabels(
        f"{file}: no header row with an image column and tags, such as: image,tags. "
        "If it has one, name its image column with ::image=COLUMN"
    )


def _table(file: Path, header: Row, rows: Iterable[Row], notes: list[str]) -> Table:
    body = [row for row in rows if row.line > header.line and row.cells != header.cells]
    if not body:
        raise InputError(f"{file}: no images")
    for row in body:
        if len(row.cells) > len(header.cells):
            raise InputError(
                f"{file}, line {row.line}: {len(row.cells)} cells under {len(header.cells)} headings. "
                'A list of tags goes in one cell: cat|dog or "cat, dog"'
            )
    columns = zip_longest(header.cells, *(row.cells for row in body), fillvalue="")
    return Table(file, header.cells, [column[1:] for column in columns], [row.line for row in body], notes)

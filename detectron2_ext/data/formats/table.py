"""Tags in a table: a list for each image, a row for each image and tag, or a column for each class.

This also covers Hugging Face's metadata files, and the CSV exports of ExifTool, Timelapse and Label Studio.
"""

import re
from collections.abc import Sequence
from functools import cache
from itertools import chain, permutations

from detectron2_ext.data import headings as known
from detectron2_ext.data.columns import Column, Columns, is_zero, quoted
from detectron2_ext.data.entries import Label, Listing, listed_entries
from detectron2_ext.data.layout import is_image, unread_kind
from detectron2_ext.data.locate import ImageFinder, clean_name, sample_of
from detectron2_ext.data.parsing import class_name, naming
from detectron2_ext.data.rows import Table
from detectron2_ext.data.spec import Spec, ambiguous
from detectron2_ext.data.tags import (
    NO_TAG,
    TagPath,
    is_hierarchy,
    leaves,
    names_without_tag,
    parse_literal,
    plain,
    space_separated,
    species_branch,
)
from detectron2_ext.utils.errors import InputError

HIERARCHY_ROWS = 10  # with fewer rows, it may be chance that every list starts with the same tag
FOLDER_CANDIDATES = 12  # columns that are tried as the images' folders


def read_table(table: Table, spec: Spec) -> Listing:
    columns, finder = Columns(table, spec), ImageFinder(table.file, spec)
    image = columns.image()
    if "" in image.counts:
        raise InputError(f"{table.place(image.position, '')}: no image under {image.heading!r}")
    folders = _folder_columns(columns, image, finder)
    names = _joined(folders, image, range(len(image.cells)))
    listed, ticked = columns.tags(image, folders)

    notes = [*table.notes, f"The image column is {image.heading!r}."]
    if folders:
        notes.append(f"Each image's folder is under {quoted(folders)}.")
    tags: list[list[str]] = [[] for _ in names]
    presence = columns.presence(image, listed) if listed else None
    if listed:
        notes.append(f"The tags are under {quoted(listed)}.")
        tags = _listed_tags(table, spec, listed, len(set(names)) < len(names), notes)
    unread = {name for name in names if unread_kind(name)}
    rows = [row for row, name in enumerate(names) if name not in unread]
    declared = {tag for row in rows for tag in tags[row]}
    if presence:
        zeros = set(filter(is_zero, presence.values))
        tags = [[] if cell in zeros else each for cell, each in zip(presence.cells, tags, strict=True)]
        notes.append(f"A row with 0 under {presence.heading!r} says that its class is absent.")
    if ticked:
        notes.append(f"Each of these columns is a class: {quoted(ticked)}.")
        declared.update(_add_ticks(table, column, tags) for column in ticked)
    used = {image, presence, *folders, *listed, *ticked}
    if ignored := [column for column in columns.all if column not in used and column.heading]:
        notes.append(f"Ignored columns: {quoted(ignored, 30)}.")
    _refuse_mixed_case(table, declared - names_without_tag(declared, spec))

    located = finder.locate(names[row] for row in rows)
    merged: dict[str, dict[str, None]] = {}
    for name, row in zip(located.names, rows, strict=True):
        merged.setdefault(name, {}).update(dict.fromkeys(tags[row]))
    labels = {tag: Label(tag) for tag in declared}
    entries = listed_entries(located.folder, {name: [labels[tag] for tag in merged[name]] for name in merged})
    return Listing(entries, declared, left_out=tuple(sorted(unread)), notes=notes + located.notes)


def _joined(folders: Sequence[Column], image: Column, rows: Sequence[int]) -> list[str]:
    if not folders:
        return [image.cells[row] for row in rows]
    return ["/".join(filter(None, (column.cells[row] for column in (*folders, image)))) for row in rows]


def _folder_columns(columns: Columns, image: Column, finder: ImageFinder) -> Sequence[Column]:
    """The columns that lead to the most images when they are put before the file's name."""
    if columns.spec.get("folder"):
        return columns.named("folder")
    candidates = [c for c in columns.all if c is not image and c.values and not is_image(c.values[0])]
    candidates.sort(key=lambda column: (column.key not in known.FOLDER_HEADINGS, column.is_binary))
    candidates = candidates[:FOLDER_CANDIDATES]
    headed = [column for column in candidates if column.key in known.FOLDER_HEADINGS]
    # Cameras reuse file names, so the name alone may find an image from the wrong folder.
    places = [
        column
        for column in candidates
        if column.key in (*known.FOLDER_HEADINGS, *known.PLACE_HEADINGS) and _tells_apart(column, image)
    ]
    rows = sample_of([row for row, cell in enumerate(image.cells) if not unread_kind(cell)])

    @cache
    def count(folders: tuple[Column, ...]) -> int:
        return finder.count([clean_name(name) for name in _joined(folders, image, rows)])

    best = max([*((column,) for column in (*places, *headed)), ()], key=count)
    for choices in (permutations(candidates, 1), permutations(candidates[: FOLDER_CANDIDATES // 2], 2)):
        if count(best) < len(rows):
            best = max([best, *choices], key=count)
    if not count(best) and (places or headed) and "/" not in clean_name(image.cells[0]):
        return (places or headed)[:1]  # another computer's folders, which ImageFinder.locate allows for
    if places and not best:
        choices_by_spec = {
            columns.spec.with_option("folder", places[0].heading): "they are different images",
            columns.spec.with_option("folder", "none"): "they are one image",
        }
        cause = f"some file names come with different values of {places[0].heading!r}, which are no folders"
        raise ambiguous(columns.table.file, cause, choices_by_spec)
    return best


def _tells_apart(column: Column, image: Column) -> bool:
    """Whether a file name comes with several values of the column, slips of typing aside."""
    keys = {cell: known.heading_key(cell) for cell in column.counts}
    return len(set(zip(map(keys.get, column.cells), image.cells, strict=True))) > len(image.values)


def _listed_tags(
    table: Table, spec: Spec, columns: list[Column], repeats: bool, notes: list[str]
) -> list[list[str]]:
    """Each row's tags. `repeats` says that some images have several rows."""
    by_column = [_split_cells(table, spec, column, repeats, notes) for column in columns]
    if len(columns) == 1:
        keys: Sequence[tuple[str, ...]] = [(cell,) for cell in columns[0].cells]
    else:
        keys = list(zip(*(column.cells for column in columns), strict=True))
    distinct = list(dict.fromkeys(keys))
    paths = [[p for cell, split in zip(key, by_column, strict=True) for p in split[cell]] for key in distinct]
    chosen, branch_notes = species_branch(paths)
    notes += branch_notes
    tags = dict(zip(distinct, map(leaves, chosen), strict=True))
    return [list(tags[key]) for key in keys]


def _split_cells(
    table: Table, spec: Spec, column: Column, repeats: bool, notes: list[str]
) -> dict[str, list[TagPath]]:
    """The tags in each distinct cell of a column."""
    literals = {cell: parse_literal(cell) for cell in column.values}
    # A list without quotes, such as [cat, dog], is split like any other.
    texts = {
        cell: cell[1:-1] if cell[0] + cell[-1] in ("[]", "{}") else cell
        for cell, paths in literals.items()
        if paths is None
    }
    if unread := next((cell for cell in texts if re.match(r"""\[?\s*\{\s*["']""", cell)), None):
        raise InputError(f"{table.place(column.position, unread)}: no tag can be read from {unread[:80]!r}")
    vectors = [paths for paths in literals.values() if paths and {*paths} <= {("0",), ("1",)}]
    if len(vectors) == len(literals) and any(len(paths) > len({*paths}) for paths in vectors):
        raise InputError(
            f"{table.file}: {column.heading!r} holds lists of 0 and 1, such as {column.values[0]}. "
            "Write the names of the classes, or give each class a column"
        )
    if levels := _level_mark(table, spec, column, list(texts.values())):
        notes.append(
            f"{levels!r} separates the levels of a tag under {column.heading!r}. The last is the class."
        )
    if separator := spec.get("separator"):
        pattern = {"space": r"\s+", "none": r"\n"}.get(separator, re.escape(separator))
    else:
        # With a row for each image and tag, a comma is part of the name: "crane, bird".
        is_list = column.key in (*known.LIST_HEADINGS, *known.KEYWORD_HEADINGS) or column.key.endswith(
            "labels"
        )
        is_single = repeats and not is_list and column.key in (*known.TAG_HEADINGS, *known.SPECIES_HEADINGS)
        pattern = "[{}]".format(
            "".join(mark for mark in (";|\n" if is_single else ";|\n,") if mark != levels)
        )
        if not any(re.search(pattern, text) for text in texts.values()):
            _refuse_spaces(
                table, spec, column, [text for text in texts.values() if plain(text) not in NO_TAG]
            )

    split: dict[str, list[TagPath]] = {"": []}
    for cell, paths in literals.items():
        items = [(item,) for item in re.split(pattern, texts[cell])] if paths is None else paths
        try:
            split[cell] = [path for item in items if (path := _clean_path(item, levels))]
        except ValueError as error:
            raise InputError(f"{table.place(column.position, cell)}: {error}") from None
    return split


def _clean_path(path: TagPath, mark: str) -> TagPath:
    levels = chain.from_iterable(name.split(mark) for name in path) if mark else path
    return tuple(class_name(level) for level in levels if level.strip())


def _level_mark(table: Table, spec: Spec, column: Column, cells: list[str]) -> str:
    """What separates the levels of the column's tags, or "" if they have none."""
    if given := spec.get("levels"):
        return "" if given == "none" else given
    if spec.get("separator") == "|":
        return ""
    if mark := known.KEYWORD_HEADINGS.get(column.key):
        return mark
    lists = [[item for item in re.split("[,;\n]", cell) if item.strip()] for cell in cells]
    items = {item for each in lists for item in each if plain(item) not in NO_TAG}
    if column.key in known.KEYWORD_HEADINGS:
        return next((mark for mark in "|/>" if is_hierarchy(items, mark)), "")
    if not is_hierarchy(items, "|"):
        return ""
    if any(len(each) > 1 for each in lists):  # "Animals|cat, Animals|dog" has another separator besides
        return "|"
    has_one_root = len(items) > 1 and len({item.partition("|")[0] for item in items}) == 1
    if has_one_root and sum(cell in items for cell in column.cells) >= HIERARCHY_ROWS:
        choices = {
            spec.with_option("levels", "|"): "a hierarchy, whose last level is the class",
            spec.with_option("levels", "none"): "a list",
        }
        cause = f"{min(items)!r} under {column.heading!r} could be one tag or several"
        raise ambiguous(table.file, cause, choices)
    return ""


def _refuse_spaces(table: Table, spec: Spec, column: Column, names: list[str]) -> None:
    if lists := space_separated(names):
        choices = {
            spec.with_option("separator", "space"): "a space separates tags",
            spec.with_option("separator", "none"): "a space is part of a name",
        }
        cause = (
            f"{lists[0]!r} under {column.heading!r} could be one tag, or several with a space between them"
        )
        raise ambiguous(table.file, cause, choices)


def _add_ticks(table: Table, column: Column, tags: list[list[str]]) -> str:
    """Add a column's class to the tags of the rows that tick or count it. Returns the class's name."""
    with naming(table.file):
        name = class_name(column.heading)
    for cell, count in column.counts.items():
        if count is None:
            place = table.place(column.position, cell)
            raise InputError(
                f"{place}: {name!r} is {cell!r}, which is neither a count nor a tick. "
                "If that column is no class, name those that are with ::tags=COLUMN,..."
            )
    for row_tags, cell in zip(tags, column.cells, strict=True):
        if column.counts[cell]:
            row_tags.append(name)
    return name


def _refuse_mixed_case(table: Table, names: set[str]) -> None:
    """'Cat' beside 'cat' is a slip. 'A' beside 'a' may be meant."""
    first: dict[str, str] = {}
    for name in sorted(names):
        if (other := first.setdefault(name.casefold(), name)) != name and len(name) > 1:
            raise InputError(
                f"{table.file}: the tags {other!r} and {name!r} differ only in case. Use one spelling"
            )

"""Deciding what each column of a table is, and refusing where two readings are plausible."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from detectron2_ext.data import headings as known
from detectron2_ext.data.headings import heading_key, heading_words, names_file
from detectron2_ext.data.layout import is_image, stem
from detectron2_ext.data.locate import clean_name, sample_of
from detectron2_ext.data.parsing import as_count, as_number
from detectron2_ext.data.rows import Table
from detectron2_ext.data.spec import Ambiguous, NoLabels, Spec, ambiguous
from detectron2_ext.data.tags import MISSING_VALUES, NO_TAG, plain
from detectron2_ext.utils.errors import InputError, join_truncated


@dataclass(eq=False)
class Column:
    """A column of a table: its `position` there, its `heading`, and its `cells`, one for each row."""

    position: int
    heading: str
    cells: Sequence[str]

    @cached_property
    def words(self) -> list[str]:
        """The heading's words, without a number at the end: `tag2` is one more `tag`."""
        words = heading_words(self.heading)
        return words[:-1] if len(words) > 1 and words[-1].isdecimal() else words

    @cached_property
    def key(self) -> str:
        return "".join(self.words)

    @cached_property
    def counts(self) -> dict[str, int | None]:
        """Each distinct cell as a count, or None if it is none."""
        return {cell: as_count(cell) for cell in dict.fromkeys(self.cells)}

    @cached_property
    def values(self) -> list[str]:
        """The distinct cells that are not empty."""
        return [cell for cell in self.counts if cell]

    @cached_property
    def is_counts(self) -> bool:
        return None not in self.counts.values()

    @cached_property
    def is_binary(self) -> bool:
        return set(self.counts.values()) <= {0, 1}

    @cached_property
    def is_text(self) -> bool:
        """Whether it holds words, and not numbers or ticks with a few slips among them."""
        words = {cell for cell, count in self.counts.items() if count is None and as_number(cell) is None}
        marks = {cell for cell in self.values if cell not in words and plain(cell) not in MISSING_VALUES}
        return bool(words) and sum(map(words.__contains__, self.cells)) >= sum(
            map(marks.__contains__, self.cells)
        )

    @cached_property
    def is_detail(self) -> bool:
        """Whether its heading says that it describes the picture, and not what is in it."""
        words = self.words[2:] if self.words[:2] == ["no", "of"] else self.words  # No. of deer
        is_described = not self.is_binary and any(word in known.DETAIL_WORDS for word in words)
        is_numbered_id = self.words[-1:] == ["id"]
        return self.key in known.BOOKKEEPING or is_described or is_numbered_id

    @property
    def example(self) -> str:
        return join_truncated((cell[:30] for cell in self.values), 3)


def quoted(columns: Sequence[Column], limit: int = 12) -> str:
    return join_truncated((repr(column.heading) for column in columns), limit)


class Columns:
    """Chooses the columns of a `table`. An option of the `spec` always decides, and `all` lists them."""

    def __init__(self, table: Table, spec: Spec):
        self.table, self.spec = table, spec
        self.all = [
            Column(i, *each) for i, each in enumerate(zip(table.headings, table.columns, strict=True))
        ]

    def named(self, option: str) -> list[Column]:
        """The columns that an option names."""
        value, columns = self.spec.get(option), []
        for name in [value] if value in self.table.headings else self.spec.get_list(option):
            matches = [column for column in self.all if column.heading == name]
            matches = matches or [
                c for c in self.all if c.heading and heading_key(c.heading) == heading_key(name)
            ]
            if not matches and (name != "none" or option not in ("folder", "present")):
                raise InputError(f"{self.table.file}: no column {name!r}. It has {quoted(self.all, 30)}")
            columns += matches
        return columns if value else []

    def image(self) -> Column:
        """A column of image files if there is one, and the best heading among those."""
        if self.spec.get("image"):
            return self.named("image")[0]
        ranks = {key: rank for rank, key in enumerate(known.IMAGE_HEADINGS)}
        samples = {column: [*column.cells[:20], *sample_of(column.cells)] for column in self.all}
        files = [column for column in self.all if any(map(is_image, samples[column]))]
        files = files or [column for column in self.all if any(map(names_file, samples[column]))]
        best = min(files or self.all, key=lambda column: ranks.get(heading_key(column.heading), len(ranks)))
        if heading_key(best.heading) not in ranks:
            pictures = {
                tuple(stem(clean_name(cell)).rpartition("/")[2] for cell in samples[c]) for c in files
            }
            if len(pictures) != 1:
                error = self._refuse(
                    "it is not clear which column names the images", "image", files or self.all
                )
                raise error if files else NoLabels(str(error))
        return best

    def tags(self, image: Column, folders: Sequence[Column]) -> tuple[list[Column], list[Column]]:
        """The columns whose cells name tags, and the columns that are each a class."""
        if columns := self.named("tags"):
            classes = [c for c in columns if not c.is_text and not _holds_class_numbers(c, len(columns) == 1)]
            if len(classes) < len(columns):  # beside a column of names, an empty one is for more names
                classes = [column for column in classes if column.values]
            return [column for column in columns if column not in classes], classes
        others = [
            column
            for column in self.all
            if column is not image and column.heading and not any(map(names_file, sample_of(column.cells)))
        ]
        if columns := self._headed_as_tags(others, repeats=len(image.values) < len(image.cells)):
            return columns, []
        others = [column for column in others if column not in folders] or others
        return self._by_content([column for column in others if column.values or not _is_for_tags(column)])

    def _headed_as_tags(self, columns: list[Column], repeats: bool) -> list[Column]:
        """The columns whose headings say that they name tags. `repeats`: some images have several rows."""
        binary = [column for column in columns if column.is_binary]
        flags = [column for column in binary if not column.is_detail and any(column.counts.values())]
        # 0 and 1 under "label" are no names among class columns, or in the rows of image,class,label.
        is_wide = len(binary) > 1 and (binary == columns or len(flags) > 2)
        is_long = repeats and any(column.is_text and column.key in known.TAG_HEADINGS for column in columns)
        filled = [c for c in columns if c.values and not ((is_wide or is_long) and c.is_binary)]
        texts = [column for column in filled if column.is_text]
        species = [column for column in texts if column.key in known.SPECIES_HEADINGS]
        keywords = [column for column in texts if column.key in known.KEYWORD_HEADINGS]

        for key in known.TAG_HEADINGS:
            family = [column for column in filled if column.key == key]
            # Columns class0, class1 and so on that hold 0 and 1 are classes.
            if any(heading_key(column.heading) == key or not column.is_binary for column in family):
                # A field sheet's class may be Mammalia, and Lightroom's label is a colour.
                rivals = [] if key in ("tags", "labels") else species + keywords
                rivals = [column for column in rivals if not _is_renaming(column, family[0])]
                rivals += [column for column in texts if known.MORE_TAGS.fullmatch(column.key)]
                return self._one_family(family + rivals)

        if candidates := species + keywords or [column for column in texts if _is_headed_like_tags(column)]:
            if flags and not any(column.key.endswith(known.SURE_ENDINGS) for column in candidates):
                raise self._names_or_classes(candidates, flags)
            return keywords if candidates == keywords else self._one_family(candidates)
        numbers = [column for column in filled if not column.is_binary and _holds_class_numbers(column, True)]
        if numbers and not flags:
            return self._one_family(numbers + [column for column in texts if not column.is_detail])
        return []

    def _names_or_classes(self, texts: list[Column], classes: list[Column]) -> Ambiguous:
        cause = f"the tags could be in {quoted(texts)}, or each of {quoted(classes)} could be a class"
        return self._refuse(cause, "tags", texts, classes)

    def _one_family(self, candidates: list[Column]) -> list[Column]:
        """The candidates, if they are numbered copies of one heading or all say the same."""
        if len({c.key for c in candidates}) == 1 or all(c.cells == candidates[0].cells for c in candidates):
            return candidates
        raise self._refuse(
            f"the tags could be in any of {quoted(candidates)}", "tags", candidates, candidates
        )

    def _by_content(self, columns: list[Column]) -> tuple[list[Column], list[Column]]:
        """For a table in which no heading says "tags"."""
        unknown = [column for column in columns if not column.is_detail]
        texts = [column for column in unknown if column.is_text]
        # A class is absent somewhere or ticked everywhere, which a measurement is not.
        classes = [
            column
            for column in unknown
            if not column.is_text and (column.is_binary or _is_mostly_counts_with_zeros(column))
        ]
        unclear = [c for c in unknown if c.is_counts and c not in classes and _could_be_counts(c)]
        ticked = [column for column in classes if any(column.counts.values())]
        if ticked:
            if rivals := [column for column in texts if len(ticked) == 1 or _looks_like_tags(column)]:
                raise self._names_or_classes(rivals, classes)
            if unclear:
                choices = {self._option("tags", group): "" for group in (classes + unclear, classes)}
                raise ambiguous(self.table.file, f"{quoted(unclear)} could count a class, or not", choices)
            return [], classes
        if len(texts) == 1 and len({*unknown} - {*classes}) == 1:
            return texts, []
        if len(columns) == 1 and columns[0].is_text and _holds_names(columns[0]):
            return columns, []
        if texts and len({column.key for column in texts}) == 1 < len(texts):
            return texts, []
        if not (candidates := [column for column in texts or columns if column.values]):
            return [], classes
        cause = f"none of the columns {quoted(self.all)} is called 'tags' or clearly holds them"
        error = self._refuse(cause, "tags", candidates, texts or unknown)
        raise error if texts else NoLabels(str(error))

    def presence(self, image: Column, tags: list[Column]) -> Column | None:
        """The column whose 0 says that the class in its row is absent."""
        if self.spec.get("present"):
            return next(iter(self.named("present")), None)
        if len(tags) > 1:
            return None
        names = {cell for cell in tags[0].values if plain(cell) not in NO_TAG}
        # A grid has a row for each image and class.
        is_grid = len(names) > 1 and len(image.cells) >= len(image.values) * len(names)
        for column in self.all:
            says_so = column.key in known.PRESENCE_HEADINGS or "absent" in map(str.lower, column.values)
            is_count = column.key in known.COUNT_HEADINGS
            is_flag = column.is_binary and (is_grid or column.key == "label") and not column.is_detail
            if column in tags or not (says_so or is_count or is_flag):
                continue
            zeros, pairs = set(filter(is_zero, column.values)), zip(tags[0].cells, column.cells, strict=True)
            rows = [(tag, cell in zeros) for tag, cell in pairs if tag in names]
            if not (denied := sum(is_denied for _, is_denied in rows)):
                continue
            if column.key in known.PRESENCE_HEADINGS or (says_so and column.is_binary):
                return column
            # It is a count that nobody filled in, or the number of the class.
            if denied == len(rows) or (not is_count and len(set(rows)) == len(names)):
                continue
            if is_grid:
                return column
            choices = {
                self._option("present", [column]): "those rows give no tag",
                self.spec.with_option("present", "none"): "they do",
            }
            cause = f"0 stands under {column.heading!r} in {denied} of the rows that have a tag"
            raise ambiguous(self.table.file, cause, choices)
        return None

    def _option(self, option: str, columns: Sequence[Column]) -> str:
        # `named` ignores punctuation, so a heading can do without its commas.
        names = dict.fromkeys(column.heading.replace(",", " ").replace("::", " ") for column in columns)
        return self.spec.with_option(option, ",".join(names))

    def _refuse(
        self, cause: str, option: str, each: Sequence[Column], together: Sequence[Column] = ()
    ) -> Ambiguous:
        choices = {self._option(option, [column]): f"({column.example})" for column in each[:10]}
        if together:
            choices.setdefault(self._option(option, together), "")
        return ambiguous(self.table.file, cause, choices)


def is_zero(cell: str) -> bool:
    """Whether a cell says 0 or no. One that is empty or NA says nothing."""
    return as_count(cell) == 0 and plain(cell) not in MISSING_VALUES


def _is_for_tags(column: Column) -> bool:
    return column.key in (*known.LIST_HEADINGS, *known.SPECIES_HEADINGS, *known.KEYWORD_HEADINGS)


def _is_headed_like_tags(column: Column) -> bool:
    """As "Finding Labels", "defect_type" and "species_common_name" are."""
    words = [word for word in column.words if word not in ("name", "names", "type", "code")]
    return column.key.endswith(("commonname", "scientificname")) or any(
        map(known.TAG_WORDS.fullmatch, words[-1:])
    )


def _holds_class_numbers(column: Column, alone: bool) -> bool:
    """Whether the numbers in a column such as `label` or `class_id` stand for classes, and are no counts."""
    words = column.words[:-1] if column.words[-1:] in (["id"], ["ids"], ["index"], ["idx"]) else column.words
    if column.is_binary:
        return alone and "".join(words) in known.TAG_HEADINGS
    is_headed = len(words) == 1 and known.TAG_WORDS.fullmatch(words[0]) is not None
    return is_headed and words[0] not in ("animal", "animals", "objects", "defects", "annotation")


def _is_mostly_counts_with_zeros(column: Column) -> bool:
    """Slips such as "?" do not hide a class: reading the column then names them."""
    counts = [column.counts[cell] for cell in column.cells if cell]
    has_zero = 0 in column.counts.values()
    return has_zero and 2 * counts.count(None) <= len(counts)


def _could_be_counts(column: Column) -> bool:
    """For whole numbers without a 0: whether they start at 1, and do not just number the rows."""
    return 1 in column.counts.values() and len(column.values) < len(column.cells)


def _looks_like_tags(column: Column) -> bool:
    """Whether it holds lists or a word for "no tag", or is empty in a minority of the rows."""
    words = NO_TAG - MISSING_VALUES - {"none"}
    has_signs = any("|" in cell or plain(cell) in words for cell in column.values)
    return has_signs or 0 < 2 * column.cells.count("") < len(column.cells)


def _is_renaming(first: Column, second: Column) -> bool:
    """Whether each of several values in one column goes with one value of the other."""
    pairs = set(zip(first.cells, second.cells, strict=True))
    return len(first.values) > 1 and len(pairs) == len(first.counts) == len(second.counts)


def _holds_names(column: Column) -> bool:
    """Whether a table's only other column holds names, and not captions, dates or the like."""
    repeats = 2 * len(column.values) <= len(column.cells)
    return column.key == "name" or (repeats and column.key in ("description", "text", "title", "objectname"))

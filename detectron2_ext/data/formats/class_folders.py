"""A folder for each class, as torchvision's ImageFolder reads it and CVAT's ImageNet export writes it."""

import hashlib
import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress

from detectron2_ext.data.entries import Entry, Label, Listing, listed_entries
from detectron2_ext.data.layout import Contents
from detectron2_ext.data.parsing import class_name, file_digest, folded, naming
from detectron2_ext.data.spec import Ambiguous, Spec, ambiguous
from detectron2_ext.data.tags import names_without_tag, plain
from detectron2_ext.utils.errors import join_truncated

SPLIT = r"(?:train(?:ing|val)?|val(?:id(?:ation)?)?|test(?:ing)?|dev|eval(?:uation)?|hold ?out)"
# Names, as `plain` spells them, of splits and of other folders that only store images.
SPLIT_NAME = re.compile(rf"(?:\w+ )?{SPLIT}(?: ?(?:set|data|dataset|split|images|imgs|jpg|png|v?\d+))*")
STORE_NAME = re.compile(
    r"(?:jpeg)?images ?\d*|dcim|[1-9]\d\d(?:canon|media|apple|nikon|gopro|msdcf|recnx|ek113| \w{4})"
)
DATE = re.compile(r"(?:19|20)\d\d(?: ?\d\d){0,2}(?: .*)?")
UNSORTED = ("unlabeled", "unlabelled", "untagged")


def top_folder(name: str) -> str:
    """The first folder of a relative name, or "" if it has none."""
    return name.partition("/")[0] if "/" in name else ""


def is_split(folder: str) -> bool:
    return SPLIT_NAME.fullmatch(plain(folder)) is not None


def is_date(folder: str) -> bool:
    return DATE.fullmatch(plain(folder)) is not None


def has_class_folders(contents: Contents) -> bool:
    """Whether every image is in a folder, and those are not all splits or the like."""
    tops = set(map(top_folder, contents.images))
    return "" not in tops and not _are_stores(tops)


def _are_stores(folders: set[str]) -> bool:
    # "freight train" and "steam train" are classes, while seg_train beside seg_test are splits.
    kinds = {match[0] for folder in folders if (match := re.search(SPLIT, plain(folder)))}
    is_decorated = any(not re.match(SPLIT, plain(folder)) for folder in filter(is_split, folders))
    if is_decorated and len(kinds) < 2:
        return False
    return all(is_split(folder) or STORE_NAME.fullmatch(plain(folder)) for folder in folders)


def refuse_other_readings(contents: Contents, spec: Spec) -> None:
    """Raise if the folders at the top are not plainly the classes, while there are folders that could be."""
    below: dict[str, set[str]] = defaultdict(set)
    for name in contents.images:
        below[top_folder(name)].add(top_folder(name.partition("/")[2]))
    if "" in below:
        if len(below) > 2:
            loose = join_truncated(name for name in contents.images if "/" not in name)
            choices = {
                spec.with_option(
                    "labels", "folders"
                ): "each folder is a class, and the loose images are left out"
            }
            raise ambiguous(
                contents.folder, f"no image has a tag, since {loose} lie outside any class folder", choices
            )
        return
    # Folders that hold only folders, whose names could be classes.
    nested = {
        top: names
        for top, names in below.items()
        if "" not in names and not _are_stores(names) and not all(map(is_date, names))
    }
    uses = Counter(folded(name) for names in nested.values() for name in names)
    is_shared = len(uses) > 1 and max(uses.values()) > 1
    has_split = any(len(names) > 1 and (is_split(top) or len(below) == 1) for top, names in nested.items())
    if is_shared or has_split or (nested and not has_class_folders(contents)):
        raise _splits_or_classes(contents, spec, nested)
    if len(below) == 1 and (names := next(iter(below.values()))) != {""} and _are_stores(names):
        choices = {spec.below(top): "" for top in below}
        raise ambiguous(contents.folder, "no image has a tag, and all are in one folder", choices)


def _splits_or_classes(contents: Contents, spec: Spec, nested: dict[str, set[str]]) -> Ambiguous:
    tops = sorted(nested, key=lambda top: ("train" not in top.lower(), top))
    classes = join_truncated(sorted(set().union(*nested.values())))
    choices = {spec.below(top): "only this one" for top in tops[:4]}
    choices[spec.with_option("labels", "subfolders")] = f"all together, with the classes {classes}"
    if has_class_folders(contents):
        choices[spec.with_option("labels", "folders")] = f"the classes are {join_truncated(sorted(tops))}"
    return ambiguous(
        contents.folder, f"{join_truncated(tops)} seem to be splits that hold class folders", choices
    )


def read_class_folders(contents: Contents, spec: Spec, depth: int = 0) -> Listing:
    """The folders at this depth are the classes. An image that is in none has unknown tags."""
    folders = {name: parts[depth] for name in contents.images if len(parts := name.split("/")) > depth + 1}
    names = set(folders.values())
    unsorted = names_without_tag((name for name in names if plain(name) in UNSORTED), spec)
    with naming(contents.folder):
        labels = {name: Label(class_name(name)) for name in names - unsorted}
    entries = listed_entries(
        contents.folder,
        {name: [labels[folders[name]]] if folders.get(name) in labels else None for name in contents.images},
    )
    notes = ["Each folder is a class." if depth == 0 else "Each folder's subfolders are the classes."]
    if unknown := [entry.name for entry in entries if entry.labels is None]:
        notes.append(f"In no class folder, and so not trained on: {join_truncated(unknown)}.")

    groups = _same_pictures([entry for entry in entries if entry.labels])
    for group in groups:
        merged = list(dict.fromkeys(label for entry in group for label in entry.labels or ()))
        for entry in group:
            entry.labels = list(merged)
    if groups:
        examples = join_truncated((" = ".join(entry.name for entry in group) for group in groups), 2, "; ")
        notes.append(
            f"{len(groups)} pictures are in several class folders, and have all those tags: {examples}."
        )
    return Listing(entries, notes=notes, copies=[entry.path for group in groups for entry in group[1:]])


def _same_pictures(entries: Sequence[Entry]) -> list[list[Entry]]:
    """The groups of files that have the same bytes and different labels. Cheap tests come first."""
    groups = [list(entries)]
    keys: list[Callable[[str], Hashable]] = [os.path.getsize, _middle_digest, file_digest]
    for key in keys:
        split: dict[Hashable, list[Entry]] = defaultdict(list)
        for number, group in enumerate(groups):
            for entry in group:
                with suppress(OSError):  # inspection names such a file
                    if value := key(entry.path):
                        split[number, value].append(entry)
        groups = [group for group in split.values() if any(each.labels != group[0].labels for each in group)]
    return groups


def _middle_digest(path: str) -> bytes:
    with open(path, "rb") as file:
        file.seek(os.path.getsize(path) // 2)
        return hashlib.sha256(file.read(1024)).digest()

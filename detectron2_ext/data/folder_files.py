"""The files in a folder that label all of its images at once, such as tags.csv or metadata.jsonl."""

import os
import posixpath
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from detectron2_ext.data.entries import Entry, Listing, listed_entries
from detectron2_ext.data.formats.class_folders import is_split, top_folder
from detectron2_ext.data.label_files import SUFFIXES, YAML, read_label_file
from detectron2_ext.data.layout import Contents, stem
from detectron2_ext.data.locate import sample_of
from detectron2_ext.data.our_output import RESULT_FILES
from detectron2_ext.data.rows import WORKBOOKS
from detectron2_ext.data.spec import Ambiguous, NoLabels, Spec
from detectron2_ext.utils.errors import InputError, join_truncated

# Names that labelling tools give, so that such a file is surely meant as the labels.
EXPORT_NAMES = ("metadata.jsonl", "annotations.xml", "_classes.csv", "annotations.coco.json")


@dataclass
class LabelFiles:
    """The files at most one folder down that name a folder's images, by their relative names.

    Attributes:
        listings: Those that label them. Their entries are named as the folder names them.
        faulty: Those that seem to label them, each with its error.
        unlabelled: Those that hold no labels, each with the reason.
        sidecars: The JSON files that each belong to one image, which are not read.
    """

    listings: dict[str, Listing] = field(default_factory=dict)
    faulty: dict[str, Ambiguous] = field(default_factory=dict)
    unlabelled: dict[str, NoLabels] = field(default_factory=dict)
    sidecars: list[str] = field(default_factory=list)


def unlabelled_entries(contents: Contents) -> list[Entry]:
    return listed_entries(contents.folder, dict.fromkeys(contents.images))


def read_or_refuse(read: Callable[[bool], Listing], boxes: bool) -> Listing:
    """Call `read(boxes)`. A fault in the tags becomes Ambiguous, and one in the boxes stays as it is."""
    try:
        return read(boxes)
    except (Ambiguous, NoLabels):
        raise
    except InputError as error:
        if not boxes:
            raise Ambiguous(str(error)) from None
        read_or_refuse(read, boxes=False)
        raise


def find_label_files(contents: Contents, spec: Spec, boxes: bool, with_txt: bool) -> LabelFiles:
    """Of files that say the same, only the first is kept."""
    files = LabelFiles()
    suffixes = tuple(suffix for suffix in SUFFIXES if suffix not in YAML and (with_txt or suffix != ".txt"))
    if not (candidates := [name for name in contents.files if name.lower().endswith(suffixes)]):
        return files
    images = {key for name in contents.images for key in (name, stem(name))}
    names = {entry.path: entry.name for entry in unlabelled_entries(contents)}
    for name in candidates:
        file = contents.folder / name
        if _is_sidecar(name, images):
            files.sidecars += [name] if file.suffix.lower() == ".json" else []
        elif name.count("/") < 2 and _mentions_images(file, contents):
            try:
                listing = _within(read_or_refuse(partial(read_label_file, file, spec), boxes), names)
            except NoLabels as error:
                files.unlabelled[name] = error
            except Ambiguous as error:
                files.faulty[name] = error
            else:
                labels = _labels(listing)
                if any(labels.values()) and labels not in map(_labels, files.listings.values()):
                    files.listings[name] = listing
    return files


def _is_sidecar(name: str, images: Collection[str]) -> bool:
    """a.json, a.jpg.json and a.jpg.aux.xml beside a.jpg."""
    first = name.rpartition(".")[0]
    return first in images or first.rpartition(".")[0] in images


def _mentions_images(file: Path, contents: Contents) -> bool:
    """Whether it may name one of a sample of the images. ~$ starts the name of Excel's lock file."""
    if RESULT_FILES.fullmatch(file.name) or file.name.startswith("~$") or not os.access(file, os.R_OK):
        return False
    if file.suffix.lower() in WORKBOOKS:
        return True
    text = file.read_bytes().replace(b"\0", b"").lower()  # UTF-16 becomes like ASCII
    stems = [posixpath.basename(stem(name)) for name in sample_of(contents.images, 100)]
    return any(not each.isascii() or each.lower().encode() in text for each in stems)


def _within(listing: Listing, names: Mapping[str, str]) -> Listing:
    """Only the labelled entries whose paths are among `names`, under those names."""
    known = [entry for entry in listing.entries if entry.labels is not None]
    entries = [replace(entry, name=names[entry.path]) for entry in known if entry.path in names]
    notes = list(listing.notes)
    if lost := [entry.name for entry in known if entry.path not in names]:
        notes.append(f"Listed, but not in the folder: {join_truncated(lost)}.")
    return replace(listing, entries=entries, notes=notes)


def _labels(listing: Listing) -> dict[str, set[str]]:
    return {entry.name: {label.name for label in entry.labels or ()} for entry in listing.entries}


def repeats_folders(listing: Listing) -> bool:
    """Whether each folder has one tag, which no other folder has."""
    pairs = {(top_folder(name), frozenset(tags)) for name, tags in _labels(listing).items()}
    tops, tags = zip(*pairs, strict=True)
    return len(pairs) == len(set(tops)) == len(set(tags)) and max(map(len, tags)) == 1


def belong_together(names: Collection[str]) -> bool:
    """Whether there is one label file, or one of the same name in each of some folders that are no splits."""
    tops = set(map(top_folder, names))
    is_alike = len(set(map(posixpath.basename, names))) == 1
    return len(names) == 1 or (is_alike and "" not in tops and not any(map(is_split, tops)))


def merged(contents: Contents, listings: Mapping[str, Listing]) -> Listing:
    """All of the folder's images. One that no file lists has unknown tags."""
    listed = {entry.name: entry for listing in listings.values() for entry in listing.entries}
    entries = [
        replace(listed[entry.name], id=entry.id) if entry.name in listed else entry
        for entry in unlabelled_entries(contents)
    ]
    first, *others = listings.values()
    notes = [
        f"The labels are in {join_truncated(listings)}.",
        *dict.fromkeys(note for each in listings.values() for note in each.notes),
    ]
    if unlisted := [entry.name for entry in entries if entry.labels is None]:
        notes.append(f"Not listed, and so not trained on: {join_truncated(unlisted)}.")
    return Listing(
        entries,
        {name for listing in listings.values() for name in listing.classes},
        None if others else first.category_ids,
        first.metric,
        notes=notes,
        objects={name for listing in listings.values() for name in listing.objects},
    )

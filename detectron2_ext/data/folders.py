"""A folder as a dataset: all of its images, and the choice of where their labels come from.

A folder can always be detected in. So where its labels are ambiguous, or a file of them is faulty, it is read
as unlabelled, and Dataset.why_unlabelled holds the message with which training refuses it.
"""

import posixpath
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from pathlib import Path

from detectron2_ext.data import label_files
from detectron2_ext.data.checks import describe_left_out
from detectron2_ext.data.entries import Entry, Listing, listed_entries
from detectron2_ext.data.formats import voc, yolo
from detectron2_ext.data.formats.class_folders import (
    has_class_folders,
    is_date,
    is_split,
    read_class_folders,
    refuse_other_readings,
    top_folder,
)
from detectron2_ext.data.formats.keywords import keywords_of, read_keywords
from detectron2_ext.data.layout import Contents, is_image, scan, stem, unread_kind
from detectron2_ext.data.locate import sample_of
from detectron2_ext.data.our_output import RESULT_FILES
from detectron2_ext.data.parsing import folded
from detectron2_ext.data.rows import WORKBOOKS
from detectron2_ext.data.spec import Ambiguous, NoLabels, Spec, ambiguous
from detectron2_ext.data.tags import NO_TAG, leaves, plain
from detectron2_ext.utils.errors import InputError, join_truncated

KEYWORD_SAMPLE = 200  # photos that are opened to see whether the folder uses keywords


class NothingReadable(InputError):
    """A `folder` whose pictures, `left_out`, are all of kinds that are not read."""

    def __init__(self, folder: Path, left_out: tuple[str, ...]):
        super().__init__(folder, left_out)
        self.folder, self.left_out = folder, left_out

    def __str__(self) -> str:
        return f"{self.folder}: no images that can be read. {describe_left_out(self.left_out)}"


def read_folder(folder: Path, spec: Spec, boxes: bool) -> Listing:
    if (folder / "ImageSets").is_dir() and not spec.get("labels"):
        splits = [f"ImageSets/Main/{file.name}" for file in sorted(folder.glob("ImageSets/Main/*.txt"))]
        examples = join_truncated(spec.below(name) for name in splits if "_" not in name)
        raise InputError(
            f"{folder}: a VOC folder. Give one of its split files: {examples or 'ImageSets/Main/*.txt'}"
        )
    contents = scan(folder)
    left_out = tuple(name for name in contents.files if not is_image(name) and unread_kind(name))
    if left_out and not contents.images:
        raise NothingReadable(folder, left_out)
    if not contents.images:
        ours = (
            f", but for the output of cpe commands ({join_truncated(contents.ours)})" if contents.ours else ""
        )
        raise InputError(f"{folder}: no images{ours}")

    chooser = _Chooser(contents, spec, boxes)
    try:
        listing = chooser.named_source() if spec.get("labels") else chooser.likely_source()
    except Ambiguous as error:
        listing = replace(_unlabelled(contents), why_unlabelled=str(error))
    notes = [*listing.notes, *chooser.notes]
    if contents.ours:
        notes.append(f"The output of cpe commands is not read: {join_truncated(contents.ours)}.")
    return replace(listing, left_out=left_out, notes=notes)


def _unlabelled(contents: Contents) -> Listing:
    return Listing(listed_entries(contents.folder, dict.fromkeys(contents.images)))


def _tags(entry: Entry) -> frozenset[str]:
    return frozenset(folded(label.name) for label in entry.labels or ())


class _Chooser:
    """Weighs a folder's sources of labels. `notes` says which were ignored."""

    def __init__(self, contents: Contents, spec: Spec, boxes: bool):
        self.contents, self.spec, self.boxes = contents, spec, boxes
        self.has_classes = has_class_folders(contents)
        self.notes: list[str] = []
        self._unread: list[str] = []  # why each file that names images could not be read as labels

    def named_source(self) -> Listing:
        contents, source = self.contents, self.spec.get("labels")
        readers: dict[str, Callable[[], Listing]] = {
            "folders": lambda: read_class_folders(contents, self.spec),
            "subfolders": lambda: read_class_folders(contents, self.spec, depth=1),
            "xml": lambda: voc.read_xml_files(contents, self._required(voc.xml_files(contents)), self.boxes),
            "yolo": lambda: yolo.read_label_files(
                contents, self._required(yolo.label_files(contents)), self.boxes
            ),
            "keywords": lambda: read_keywords(contents),
            "none": lambda: _unlabelled(contents),
        }
        if source not in readers:
            raise InputError(f"{self.spec}: labels= takes one of {', '.join(readers)}")
        return readers[source]()

    def _required(self, pairs: dict[str, str]) -> dict[str, str]:
        if not pairs:
            raise InputError(f"{self.spec}: no image has a label file of that kind")
        return pairs

    def likely_source(self) -> Listing:
        """A label file for each image, then one for all images, then keywords, then class folders."""
        if listing := self._xml() or self._yolo() or self._label_file() or self._keywords():
            return listing
        refuse_other_readings(self.contents, self.spec)
        if self.has_classes:
            return read_class_folders(self.contents, self.spec)
        if self._unread:
            raise Ambiguous(f"{self.contents.folder}: no image has a tag. {self._unread[0]}")
        return _unlabelled(self.contents)

    def _or_folders(self, cause: str, choices: dict[str, str]) -> Ambiguous:
        if self.has_classes:
            choices[self.spec.with_option("labels", "folders")] = "each folder is a class"
        return ambiguous(self.contents.folder, cause, choices)

    # A label file for each image

    def _xml(self) -> Listing | None:
        if not (pairs := voc.xml_files(self.contents)):
            return None
        try:
            listing = voc.read_xml_files(self.contents, pairs, self.boxes)
        except NoLabels as error:  # the sidecars of a camera or a map program
            self.notes.append(f"The XML files are ignored. {error}.")
            return None
        return self._unless_stray(listing, pairs, "xml")

    def _yolo(self) -> Listing | None:
        contents = self.contents
        if not (pairs := yolo.label_files(contents)):
            return None
        names = yolo.names_file(contents, pairs)
        if self.has_classes and not names:
            self.notes.append("The YOLO text files are ignored, since no classes.txt names their classes.")
            return None
        splits = {part for name in contents.images for part in name.split("/")[:-1][:2] if is_split(part)}
        if len(splits) > 1 and not self.has_classes:
            if names and names.parent == contents.folder and names.suffix in label_files.YAML:
                choices = {self.spec.below(names.name): "its training split"}
            else:
                choices = {
                    self.spec.below(top): "" for top in sorted(splits) if (contents.folder / top).is_dir()
                }
            choices[self.spec.with_option("labels", "yolo")] = "all together"
            raise ambiguous(
                contents.folder, f"a YOLO dataset with the splits {join_truncated(sorted(splits))}", choices
            )
        listing = self._deferred(lambda boxes: yolo.read_label_files(contents, pairs, boxes))
        return self._unless_stray(listing, pairs, "yolo")

    def _deferred(self, read: Callable[[bool], Listing]) -> Listing:
        """Read labels. A fault in their boxes is raised as it is, and any other leaves the folder unlabelled."""
        try:
            return read(self.boxes)
        except (Ambiguous, NoLabels):
            raise
        except InputError as error:
            if not self.boxes:
                raise Ambiguous(str(error)) from None
            try:
                read(False)
            except InputError as tags_error:
                raise Ambiguous(str(tags_error)) from None
            raise

    def _unless_stray(self, listing: Listing, pairs: Mapping[str, str], source: str) -> Listing | None:
        """None if the label files are a few that were left in class folders, and say nothing new."""
        if not self.has_classes or len(pairs) == len(listing.entries):
            return listing
        images, annotated = Counter(map(top_folder, self.contents.images)), Counter(map(top_folder, pairs))
        classes = frozenset().union(*map(_tags, listing.entries))
        named = [top for top in images if folded(top) in classes]
        bare = [top for top in images if not annotated[top] and plain(top).removesuffix("s") not in NO_TAG]
        is_sparse = all(2 * annotated[top] < images[top] for top in images)
        if not any(annotated[top] < images[top] for top in named) and not (bare and (named or is_sparse)):
            return listing
        files = join_truncated(pairs.values(), 3)
        if all(
            _tags(entry) == {folded(top_folder(entry.name))}
            for entry in listing.entries
            if entry.name in pairs
        ):
            self.notes.append(
                f"{len(pairs)} label files only repeat their folder's name, and are ignored: {files}."
            )
            return None
        choices = {self.spec.with_option("labels", source): "an image without a label file is background"}
        raise self._or_folders(
            f"only {len(pairs)} of its {images.total()} images have a label file ({files})", choices
        )

    # One label file for all images

    def _label_file(self) -> Listing | None:
        listings, errors = self._read_candidates()
        if self.has_classes:
            for name in [name for name, listing in listings.items() if _repeats_folders(listing.entries)]:
                if not any(label.box for entry in listings[name].entries for label in entry.labels or ()):
                    self.notes.append(f"{name} only repeats the folders' names, and is ignored.")
                    del listings[name]
        if not listings and not errors:
            return None
        if not listings and len(errors) == 1 and not self.has_classes:
            raise next(iter(errors.values()))
        if not errors and _belong_together(listings):
            merged = _merged(self.contents, listings)
            is_complete = all(entry.labels is not None for entry in merged.entries)
            if not self.has_classes or (is_complete and all(map(_is_export, listings))):
                return merged
        names = sorted([*listings, *errors])
        cause = f"its tags could be in {join_truncated(names)}" + (
            " or in its folders' names" * self.has_classes
        )
        raise self._or_folders(cause, {self.spec.below(name): "" for name in names[:8]})

    def _read_candidates(self) -> tuple[dict[str, Listing], dict[str, Ambiguous]]:
        """The files near the top that label the folder's images, and those that name them but are faulty."""
        contents = self.contents
        images = {key for name in contents.images for key in (name, stem(name))}
        named = [name for name in contents.files if name.lower().endswith(label_files.SUFFIXES)]
        sidecars = {name for name in named if _is_sidecar(name, images)}
        if unread := [name for name in sorted(sidecars) if name.lower().endswith(".json")]:
            self.notes.append(
                f"{len(unread)} JSON files beside the images are ignored: {join_truncated(unread, 3)}."
            )
        listings, errors = {}, {}
        names = {entry.path: entry.name for entry in _unlabelled(contents).entries} if named else {}
        for name in named:
            file = contents.folder / name
            if name in sidecars or name.count("/") > 1 or not self._may_hold_labels(file):
                continue
            try:
                listing = self._deferred(
                    lambda boxes, file=file: label_files.read_label_file(file, self.spec, boxes)
                )  # type: ignore[misc]
            except NoLabels as error:
                self._unread.append(str(error))
                self.notes.append(f"{name} holds no labels that can be read, and is ignored.")
            except Ambiguous as error:
                errors[name] = error
            else:
                known = [entry for entry in listing.entries if entry.labels is not None]
                entries = [replace(entry, name=names[entry.path]) for entry in known if entry.path in names]
                notes = [*listing.notes]
                if lost := len(known) - len(entries):
                    notes.append(f"{lost} images that {name} lists are not in the folder.")
                if any(entry.labels for entry in entries) and not any(
                    _say_the_same(entries, each.entries) for each in listings.values()
                ):
                    listings[name] = replace(listing, entries=entries, notes=notes)
        return listings, errors

    def _may_hold_labels(self, file: Path) -> bool:
        """Whether it mentions one of a few images. Lists in .txt files often accompany class folders."""
        suffix = file.suffix.lower()
        if RESULT_FILES.fullmatch(file.name) or file.name.startswith("~$") or not file.is_file():
            return False
        if suffix in label_files.YAML or (suffix == ".txt" and self.has_classes):
            return False
        if suffix in WORKBOOKS:
            return True
        text = file.read_bytes().replace(b"\0", b"").lower()  # UTF-16 becomes like ASCII
        stems = [posixpath.basename(stem(name)) for name in sample_of(self.contents.images, 100)]
        return any(not each.isascii() or each.lower().encode() in text for each in stems)

    # Keywords

    def _keywords(self) -> Listing | None:
        contents = self.contents
        sample = sample_of(contents.images, KEYWORD_SAMPLE)
        try:
            tags = {
                name: leaves(paths)
                for name, paths in zip(sample, keywords_of(contents, sample), strict=True)
                if paths
            }
        except InputError as error:
            self.notes.append(f"The photos' keywords are ignored. {error}.")
            return None
        if not tags:
            return None
        tops = set(map(top_folder, contents.images))
        if not self.has_classes or all(map(is_date, tops)):
            if len(splits := sorted(filter(is_split, tops))) > 1:
                return None if 2 * len(tags) < len(sample) else self._refuse_splits(splits)
            # A stock photo in a class folder has keywords too.
            if len(tops - {""}) < 1 or 2 * len(tags) >= len(sample) or all(map(is_date, tops)):
                return self._deferred(lambda _: read_keywords(contents))
        classes = set(map(folded, tops))
        other = [
            name
            for name in tags
            if classes.intersection(map(folded, tags[name])) != {folded(top_folder(name))}
        ]
        explains = 2 * len(tags) >= len(sample) or any(
            classes.intersection(map(folded, tags[name])) for name in other
        )
        if self.has_classes and explains and 10 * len(other) > len(tags):
            choices = {
                self.spec.with_option(
                    "labels", "keywords"
                ): f"({join_truncated(tags[other[0]])} in {other[0]})"
            }
            raise self._or_folders("its tags could be the photos' keywords or the folders' names", choices)
        self.notes.append(
            f"Some photos have keywords. To use them, give {self.spec.with_option('labels', 'keywords')}"
        )
        return None

    def _refuse_splits(self, splits: list[str]) -> None:
        choices = {self.spec.below(split): "only this one" for split in splits}
        choices[self.spec.with_option("labels", "keywords")] = "all together"
        raise ambiguous(self.contents.folder, "its photos have keywords, and lie in several splits", choices)


def _is_sidecar(name: str, images: Collection[str]) -> bool:
    """a.json, a.jpg.json and a.jpg.aux.xml beside a.jpg."""
    first = name.rpartition(".")[0]
    return first in images or first.rpartition(".")[0] in images


def _is_export(name: str) -> bool:
    """Whether a labelling tool or a convention gave the file its name, so that it is surely meant as labels."""
    name = posixpath.basename(name)
    return name in ("metadata.jsonl", "annotations.xml", "_classes.csv") or name.endswith(
        "annotations.coco.json"
    )


def _repeats_folders(entries: list[Entry]) -> bool:
    """Whether each folder has one tag, which no other folder has."""
    pairs = {(top_folder(entry.name), _tags(entry)) for entry in entries}
    tops, tags = zip(*pairs, strict=True)
    return len(pairs) == len(set(tops)) == len(set(tags)) and max(map(len, tags)) == 1


def _say_the_same(first: list[Entry], second: list[Entry]) -> bool:
    return {entry.name: entry.labels for entry in first} == {entry.name: entry.labels for entry in second}


def _belong_together(names: Collection[str]) -> bool:
    """Whether there is one label file, or one of the same name in each of several folders that are no splits."""
    tops = set(map(top_folder, names))
    is_alike = len(set(map(posixpath.basename, names))) == 1
    return len(names) == 1 or (is_alike and "" not in tops and not any(map(is_split, tops)))


def _merged(contents: Contents, listings: Mapping[str, Listing]) -> Listing:
    """All of the folder's images. One that no file lists has unknown tags."""
    listed = {entry.name: entry for listing in listings.values() for entry in listing.entries}
    entries = [
        replace(listed[entry.name], id=entry.id) if entry.name in listed else entry
        for entry in _unlabelled(contents).entries
    ]
    first, *others = listings.values()
    notes = [
        f"The labels are in {join_truncated(listings)}.",
        *dict.fromkeys(n for each in listings.values() for n in each.notes),
    ]
    if unlisted := [entry.name for entry in entries if entry.labels is None]:
        notes.append(
            f"{len(unlisted)} images are not listed, and are not trained on: {join_truncated(unlisted)}."
        )
    return Listing(
        entries,
        {name for listing in listings.values() for name in listing.classes},
        None if others else first.category_ids,
        first.metric,
        notes=notes,
        objects={name for listing in listings.values() for name in listing.objects},
    )

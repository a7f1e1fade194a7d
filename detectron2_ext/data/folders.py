"""A folder as a dataset: all of its images, and the choice of where their labels come from.

Prediction must take any folder. So where its labels are ambiguous, or a file of them is faulty, it is read
as unlabelled, and Dataset.why_unlabelled holds the message with which training refuses it.
"""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

from detectron2_ext.data import label_files
from detectron2_ext.data.checks import describe_left_out
from detectron2_ext.data.entries import Entry, Listing
from detectron2_ext.data.folder_files import (
    EXPORT_NAMES,
    belong_together,
    find_label_files,
    merged,
    read_or_refuse,
    repeats_folders,
    unlabelled_entries,
)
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
from detectron2_ext.data.layout import Contents, is_image, scan, unread_kind
from detectron2_ext.data.locate import sample_of
from detectron2_ext.data.parsing import folded
from detectron2_ext.data.spec import Ambiguous, NoLabels, Spec, ambiguous
from detectron2_ext.data.tags import NO_TAG, leaves, plain
from detectron2_ext.utils.errors import InputError, join_truncated

KEYWORD_SAMPLE = 200  # photos that are opened to see whether the folder uses keywords
KEYWORD_SLIPS = 0.1  # the fraction of them whose keywords may disagree with their class folder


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
    return Listing(unlabelled_entries(contents))


def _tags(entry: Entry) -> frozenset[str]:
    return frozenset(folded(label.name) for label in entry.labels or ())


class _Chooser:
    """Weighs a folder's sources of labels. `notes` says which were ignored."""

    def __init__(self, contents: Contents, spec: Spec, boxes: bool):
        self.contents, self.spec, self.boxes = contents, spec, boxes
        self.has_classes = has_class_folders(contents)
        self.notes: list[str] = []
        self._unread: list[NoLabels] = []  # why each file that names images could not be read as labels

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
        listing = read_or_refuse(partial(yolo.read_label_files, contents, pairs), self.boxes)
        return self._unless_stray(listing, pairs, "yolo")

    def _unless_stray(self, listing: Listing, pairs: Mapping[str, str], source: str) -> Listing | None:
        """None if the label files are a few that were left in class folders, and say nothing new.

        An image without a label file would be background. That is doubtful if its folder is named after a
        class, or if a whole folder has no label files and they are rare elsewhere.
        """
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
            self.notes.append(f"Ignored, since they only repeat their folder's name: {files}.")
            return None
        choices = {self.spec.with_option("labels", source): "an image without a label file is background"}
        raise self._or_folders(
            f"only {len(pairs)} of its {images.total()} images have a label file ({files})", choices
        )

    # One label file for all images

    def _label_file(self) -> Listing | None:
        # Class folders often come with lists of their images in .txt files.
        files = find_label_files(self.contents, self.spec, self.boxes, with_txt=not self.has_classes)
        self._unread = list(files.unlabelled.values())
        if ignored := [*files.unlabelled, *files.sidecars]:
            self.notes.append(f"Ignored, since no labels are read from them: {join_truncated(ignored)}.")
        listings = files.listings
        if not files.faulty and belong_together(listings):
            listing = merged(self.contents, listings)
            is_complete = all(entry.labels is not None for entry in listing.entries)
            is_export = bool(listing.objects) or all(name.endswith(EXPORT_NAMES) for name in listings)
            if not self.has_classes or (is_complete and is_export):
                return listing
        if repeats := [name for name in listings if self.has_classes and repeats_folders(listings[name])]:
            self.notes.append(f"Ignored, since they only repeat the folders: {join_truncated(repeats)}.")
        if not (names := sorted({*listings, *files.faulty} - {*repeats})):
            return None
        if len(names) == 1 and not self.has_classes:
            raise files.faulty[names[0]]
        places = join_truncated(names) + (" or in its folders' names" if self.has_classes else "")
        raise self._or_folders(
            f"its tags could be in {places}", {self.spec.below(name): "" for name in names[:8]}
        )

    # Keywords

    def _keywords(self) -> Listing | None:
        """Stock photos have keywords too, so they count against folders only where most photos have them."""
        contents, sample = self.contents, sample_of(self.contents.images, KEYWORD_SAMPLE)
        try:
            paths = keywords_of(contents, sample)
        except InputError as error:
            self.notes.append(f"The photos' keywords are ignored. {error}.")
            return None
        if not (tags := {name: leaves(each) for name, each in zip(sample, paths, strict=True) if each}):
            return None
        tops, is_usual = set(map(top_folder, contents.images)), 2 * len(tags) >= len(sample)
        by_keywords = self.spec.with_option("labels", "keywords")
        if is_usual and not self.has_classes and len(splits := sorted(filter(is_split, tops))) > 1:
            choices = {self.spec.below(split): "only this one" for split in splits} | {
                by_keywords: "all together"
            }
            raise ambiguous(contents.folder, "its photos have keywords, and lie in several splits", choices)
        if tops == {""} or all(map(is_date, tops)) or (is_usual and not self.has_classes):
            return read_or_refuse(lambda _: read_keywords(contents), boxes=False)
        classes = set(map(folded, tops))
        differing = [
            name for name in tags if classes & {*map(folded, tags[name])} != {folded(top_folder(name))}
        ]
        if is_usual and len(differing) > KEYWORD_SLIPS * len(tags):
            example = f"({differing[0]} has {join_truncated(tags[differing[0]])})"
            cause = "its tags could be the photos' keywords or the folders' names"
            raise self._or_folders(cause, {by_keywords: example})
        self.notes.append(f"Some photos have keywords, which are ignored. To use them, give {by_keywords}")
        return None

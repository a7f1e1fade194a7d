"""Folders of images: in class folders, with XML beside them, or with no labels."""

import os
import re
from pathlib import Path

from detectron2_ext.data.checks import describe_left_out
from detectron2_ext.data.entries import Entry, Label, Listing
from detectron2_ext.data.layout import files_under, image_ids, is_image, stem, unread_kind
from detectron2_ext.data.parsing import class_name, naming
from detectron2_ext.data.voc import read_xml
from detectron2_ext.utils.errors import InputError, join_truncated

# Folders with only such names hold splits or parts of a dataset, not classes.
NOT_CLASSES = re.compile(r"(train|val|valid|validation|trainval|test|(jpeg)?images)\d*", re.IGNORECASE)


class NothingReadable(InputError):
    """A folder whose pictures are all of kinds that are not read."""

    def __init__(self, folder: Path, left_out: tuple[str, ...]):
        super().__init__(folder, left_out)
        self.folder, self.left_out = folder, left_out

    def __str__(self) -> str:
        return f"{self.folder}: no images that can be read. {describe_left_out(self.left_out)}"


def read_folder(folder: Path, boxes: bool) -> Listing:
    if (folder / "ImageSets").is_dir():
        raise InputError(f"{folder}: a VOC folder. Give one of its split files, in ImageSets/Main")
    files = files_under(folder)
    names = [name for name in files if is_image(name)]
    left_out = tuple(name for name in files if not is_image(name) and unread_kind(name))
    if left_out and not names:
        raise NothingReadable(folder, left_out)
    entries = [
        Entry(key, name, os.path.join(folder, name), None)
        for key, name in zip(image_ids(names), names, strict=True)
    ]
    xmls = {name[:-4]: name for name in files if name.lower().endswith(".xml")}
    tops = {name.partition("/")[0] for name in names}
    if any(_xml_of(name, xmls) for name in names):
        _label_from_xml(folder, entries, xmls, boxes)
    elif all("/" in name for name in names) and not all(map(NOT_CLASSES.fullmatch, tops)):
        for entry in entries:
            with naming(entry.path):
                name = class_name(entry.name.partition("/")[0])
            entry.labels = [] if name.strip("_").lower() == "background" else [Label(name)]
    return Listing(entries, left_out=left_out)


def _xml_of(name: str, xmls: dict[str, str]) -> str | None:
    """a.jpg.xml or a.xml beside the image, or annotations/a.xml for images/a.jpg."""
    below = stem(name).partition("/")[2]
    keys = (name, stem(name), f"annotations/{below}", f"Annotations/{below}")
    return next((xmls[key] for key in keys if key in xmls), None)


def _label_from_xml(folder: Path, entries: list[Entry], xmls: dict[str, str], boxes: bool) -> None:
    """An image with no XML is background: labelling tools write none where nothing was drawn."""
    owners: dict[str, list[Entry]] = {}
    for entry in entries:
        entry.labels = []
        if xml := _xml_of(entry.name, xmls):
            owners.setdefault(xml, []).append(entry)
    for xml, claims in owners.items():
        annotation = read_xml(folder / xml, boxes)
        named = [entry for entry in claims if os.path.basename(entry.name) == annotation.file_name]
        if len(claims) > 1 and len(named) != 1:
            images = join_truncated(entry.name for entry in claims)
            raise InputError(f"{folder / xml}: it could describe any of {images}. Name one in <filename>")
        entry = (named or claims)[0]
        entry.labels, entry.size = annotation.labels, annotation.size

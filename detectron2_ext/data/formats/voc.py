"""PASCAL VOC's XML annotations: in a VOC folder with split files, or beside the images."""

import json
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np

from detectron2_ext.data.entries import Box, Entry, Label, Listing, checked_box, listed_entries, stated_size
from detectron2_ext.data.export import NOTE, Export, LabelledImage, Output
from detectron2_ext.data.file_names import output_stems
from detectron2_ext.data.layout import Contents, files_under, images_by_stem, stem
from detectron2_ext.data.parsing import class_name, flag, naming, read_text, read_xml
from detectron2_ext.data.spec import NoLabels
from detectron2_ext.utils.errors import InputError, join_truncated

VOC_CLASSES = frozenset(
    {
        *("aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow"),
        *("diningtable", "dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa"),
        *("train", "tvmonitor"),
    }
)
CORNERS = ("xmin", "ymin", "xmax", "ymax")


class Annotation(NamedTuple):
    """One XML file.

    Attributes:
        labels: One for each <object>.
        size: The image's width and height as stated, or zeros.
        file_name: Its <filename>, or "".
        objects: The names that have a <bndbox>.
    """

    labels: list[Label]
    size: tuple[int, int]
    file_name: str
    objects: set[str]


def read_annotation(path: str | Path, boxes: bool) -> Annotation:
    root = read_xml(path)
    if root.tag != "annotation":
        raise NoLabels(f"{path}: not a VOC annotation: it starts with <{root.tag}>, not <annotation>")
    objects = root.findall("object")
    if not objects and root.find(".//object") is not None:
        raise InputError(f"{path}: each <object> must lie directly inside <annotation>")
    with naming(path):
        labels = [
            Label(
                class_name(element.findtext("name")),
                flag(element.findtext("difficult"), "<difficult>"),
                _box(element.find("bndbox")) if boxes else None,
            )
            for element in objects
        ]
    size = root.find("size")
    stated = (0, 0) if size is None else stated_size(size.findtext("width"), size.findtext("height"))
    boxed = {
        label.name for label, each in zip(labels, objects, strict=True) if each.find("bndbox/*") is not None
    }
    return Annotation(labels, stated, (root.findtext("filename") or "").strip(), boxed)


def _box(element: ElementTree.Element | None) -> Box | None:
    """From 1-based inclusive pixels to continuous coordinates."""
    if element is None or not len(element):
        return None
    texts = [element.findtext(corner) or "" for corner in CORNERS]
    try:
        xmin, ymin, xmax, ymax = map(float, texts)
    except ValueError:
        raise ValueError(f"<bndbox> needs a number for each of {', '.join(CORNERS)}, not {texts}") from None
    return checked_box(xmin - 1, ymin - 1, xmax, ymax)


def is_voc_root(folder: Path) -> bool:
    return (folder / "JPEGImages").is_dir() or (folder / "Annotations").is_dir()


def split_ids(file: Path) -> list[str]:
    lines = [line.strip() for line in read_text(file).split("\n") if line.strip()]
    # A split file of one class, such as cat_train.txt, has -1, 0 or 1 after each id.
    flagged = [match[1] for line in lines if (match := re.fullmatch(r"(\S+)\s+(?:-1|0|1)", line))]
    return [line.replace("\\", "/") for line in (flagged if len(flagged) == len(lines) else lines)]


def read_split(file: Path, root: Path, boxes: bool) -> Listing:
    """The images that a split file lists, from the VOC folder `root`."""
    lines = split_ids(file)
    pascal = re.fullmatch(r"VOC(20\d\d)", root.name, re.IGNORECASE)
    by_area = pascal is not None and pascal[1] >= "2010"
    images = images_by_stem(root / "JPEGImages")
    xmls = {name[:-4]: name for name in files_under(root / "Annotations") if name.lower().endswith(".xml")}

    missing = [line for line in lines if stem(line) not in xmls]
    # VOC12's test download has XML for the images that also serve its other tasks, and for no others.
    annotated = len(missing) < len(lines) and not (missing and by_area and file.stem == "test")
    if annotated and missing:
        raise InputError(
            f"{file}: {root / 'Annotations'} has no XML file for {join_truncated(map(repr, missing))}"
        )

    entries, annotations = [], []
    for line in lines:
        key = stem(line)
        annotation = read_annotation(f"{root}/Annotations/{xmls[key]}", boxes) if annotated else None
        files = images.get(key, [f"{key}.jpg"])
        wanted = (line, annotation.file_name if annotation else "", f"{key}.jpg")
        name = line if line != key else next((name for name in wanted if name in files), files[0])
        entry = Entry(line if len(files) > 1 else key, name, f"{root}/JPEGImages/{name}", None)
        if annotation:
            entry.labels, entry.size = annotation.labels, annotation.size
            annotations.append(annotation)
        entries.append(entry)

    # Every split of a folder has the same classes, and so the same category ids.
    seen = {label.name for entry in entries for label in entry.labels or ()}
    if pascal and seen <= VOC_CLASSES:
        classes: Iterable[str] = VOC_CLASSES
    else:
        annotations += _annotations_in(
            root / "Annotations" / xmls[key] for key in xmls.keys() - set(map(stem, lines))
        )
        classes = {label.name for annotation in annotations for label in annotation.labels}
    return Listing(
        entries,
        classes,
        metric="voc12" if by_area else "voc07",
        notes=[f"It is read as a split of the VOC folder {root}."],
        objects={name for annotation in annotations for name in annotation.objects},
    )


def _annotations_in(files: Iterable[Path]) -> list[Annotation]:
    annotations = []
    for file in files:
        with suppress(InputError):  # A broken file stops only the splits that list it.
            annotations.append(read_annotation(file, boxes=False))
    return annotations


def xml_files(contents: Contents) -> dict[str, str]:
    """Each image's XML: a.jpg.xml or a.xml beside it, or annotations/a.xml for images/a.jpg."""
    xmls = {name[:-4]: name for name in contents.files if name.lower().endswith(".xml")}
    pairs = {}
    for name in contents.images if xmls else ():
        below = stem(name).partition("/")[2]
        nested = re.sub(r"(?i)/(jpeg)?images/", "/annotations/", stem(name))  # train/images/a.jpg
        keys = (name, stem(name), f"annotations/{below}", f"Annotations/{below}", nested)
        if xml := next((xmls[key] for key in keys if key in xmls), None):
            pairs[name] = xml
    return pairs


def read_xml_files(contents: Contents, pairs: Mapping[str, str], boxes: bool) -> Listing:
    """An image with no XML is background: labelling tools write none where nothing was drawn."""
    entries = listed_entries(contents.folder, {name: [] for name in contents.images})
    owners: dict[str, list[Entry]] = {}
    for entry in entries:
        if entry.name in pairs:
            owners.setdefault(pairs[entry.name], []).append(entry)
    objects: set[str] = set()
    others = []
    for xml, claims in owners.items():
        try:
            annotation = read_annotation(contents.folder / xml, boxes)
        except NoLabels as error:
            others.append(error)
            continue
        named = [entry for entry in claims if os.path.basename(entry.name) == annotation.file_name]
        if len(claims) > 1 and len(named) != 1:
            images = join_truncated(entry.name for entry in claims)
            raise InputError(
                f"{contents.folder / xml}: it could describe any of {images}. Name one in <filename>"
            )
        entry = (named or claims)[0]
        entry.labels, entry.size = annotation.labels, annotation.size
        objects |= annotation.objects
    if others:  # If none is VOC's, they are another program's sidecars. Among VOC's, one is a fault.
        raise others[0] if len(others) == len(owners) else InputError(str(others[0]))
    notes = [f"The labels are {len(owners)} VOC XML files."]
    if len(owners) < len(entries):
        notes.append(f"{len(entries) - len(owners)} images have no XML file, so they are background.")
    if unpaired := [name for name in contents.files if name.lower().endswith(".xml") and name not in owners]:
        notes.append(f"{len(unpaired)} XML files belong to no image: {join_truncated(unpaired, 3)}.")
    return Listing(entries, notes=notes, objects=objects)


def write_voc(output: Output, export: Export) -> str:
    """Returns the name of the main file."""
    stems = output_stems(export.names, flat=True)
    names = export.write_images(output, "JPEGImages", stems)
    for image, key, name in zip(export.images, stems, names, strict=True):
        output.write_text(f"Annotations/{key}.xml", _xml_text(image, name, export.classes))
    # labelmap.txt cannot escape its separator or its comment sign. CVAT also takes labels from JSON.
    if any(":" in name or name.startswith("#") for name in export.classes):
        output.write_text("dataset_meta.json", json.dumps({"labels": export.classes}, indent=1) + "\n")
    else:
        output.write_text("labelmap.txt", "".join(f"{name}:::\n" for name in export.classes))
    output.write_text("ImageSets/Main/train.txt", "".join(f"{key}\n" for key in stems))
    return "ImageSets/Main/train.txt"


def _xml_text(image: LabelledImage, name: str, classes: Sequence[str]) -> str:
    def add(parent: ElementTree.Element, tag: str, **children: object) -> ElementTree.Element:
        element = ElementTree.SubElement(parent, tag)
        for key, value in children.items():
            ElementTree.SubElement(element, key).text = str(value)
        return element

    root, record = ElementTree.Element("annotation"), image.record
    add(root, "folder").text, add(root, "filename").text = "JPEGImages", name
    add(root, "source", annotation=NOTE)
    add(root, "size", width=record.width, height=record.height, depth=3)
    for box, label in zip(image.boxes.round().astype(int), image.classes, strict=True):
        first = np.minimum(box[:2] + 1, (record.width, record.height))  # whole pixels, from 1, inclusive
        corners = dict(zip(CORNERS, [*first, *np.maximum(box[2:], first)], strict=True))
        item = add(root, "object", name=classes[label], pose="Unspecified", truncated=0, difficult=0)
        add(item, "bndbox", **corners)
    ElementTree.indent(root)
    return ElementTree.tostring(root, "unicode") + "\n"

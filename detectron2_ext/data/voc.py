"""PASCAL VOC's XML annotations and split files."""

import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from detectron2_ext.data.entries import Box, Entry, Label, Listing, checked_box, stated_size
from detectron2_ext.data.layout import files_under, images_by_stem, stem
from detectron2_ext.data.parsing import class_name, flag, naming, read_text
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
    labels: list[Label]
    size: tuple[int, int]
    file_name: str


def read_xml(path: str | Path, boxes: bool) -> Annotation:
    try:
        root = ElementTree.parse(path).getroot()
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise InputError(f"{path}: not valid XML: {error}") from None
    for element in root.iter():  # A namespace or a capital must not hide an object.
        element.tag = element.tag.rpartition("}")[2].lower()
    if root.tag != "annotation":
        raise InputError(f"{path}: not a VOC annotation: it starts with <{root.tag}>, not <annotation>")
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
    return Annotation(labels, stated, (root.findtext("filename") or "").strip())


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

    entries = []
    for line in lines:
        key = stem(line)
        annotation = read_xml(f"{root}/Annotations/{xmls[key]}", boxes) if annotated else None
        found = images.get(key, [f"{key}.jpg"])
        wanted = (line, annotation.file_name if annotation else "", f"{key}.jpg")
        name = line if line != key else next((name for name in wanted if name in found), found[0])
        entry = Entry(line if len(found) > 1 else key, name, f"{root}/JPEGImages/{name}", None)
        if annotation:
            entry.labels, entry.size = annotation.labels, annotation.size
        entries.append(entry)

    # Every split of a folder has the same classes, and so the same category ids.
    seen = {label.name for entry in entries for label in entry.labels or ()}
    if pascal and seen <= VOC_CLASSES:
        classes: Iterable[str] = VOC_CLASSES
    else:
        others = xmls.keys() - set(map(stem, lines))
        classes = _classes_in(root / "Annotations" / xmls[key] for key in others)
    return Listing(entries, classes, metric="voc12" if by_area else "voc07")


def _classes_in(files: Iterable[Path]) -> set[str]:
    names: set[str] = set()
    for file in files:
        with suppress(InputError):  # A broken file stops only the splits that list it.
            names.update(label.name for label in read_xml(file, boxes=False).labels)
    return names

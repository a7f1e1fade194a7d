"""The annotations.xml of CVAT's export "CVAT for images": tags, and shapes with the box around each."""

import os
from pathlib import Path
from xml.etree.ElementTree import Element

from detectron2_ext.data.entries import (
    Box,
    Entry,
    Label,
    Listing,
    checked_box,
    merge_tags_and_objects,
    rotated_box,
    stated_size,
)
from detectron2_ext.data.layout import image_ids
from detectron2_ext.data.locate import ImageFinder
from detectron2_ext.data.parsing import class_name, naming, read_xml
from detectron2_ext.data.spec import NoLabels, Spec, ambiguous
from detectron2_ext.utils.errors import InputError, join_truncated


def read_cvat(file: Path, spec: Spec, boxes: bool) -> Listing:
    root = read_xml(file)
    if root.tag != "annotations":
        hint = " For VOC XML, give the folder that holds the images" if root.tag == "annotation" else ""
        raise NoLabels(f"{file}: not a CVAT export, which starts with <annotations>.{hint}")
    if root.find("track") is not None:
        raise InputError(f"{file}: it holds CVAT's video tracks. Export it as 'CVAT for images'")
    images = _chosen_images(file, root.findall("image"), spec)
    with naming(file):
        # A project's export has a folder for each subset.
        names = [f"{image.get('subset') or '.'}/{image.attrib['name']}" for image in images]
        if not os.path.isdir(file.parent / "images" / names[0].partition("/")[0]):
            names = [image.attrib["name"] for image in images]
        located = ImageFinder(file, spec).locate(names)
        labels = root.iterfind("meta/*/labels/label")  # a skeleton's points are labels with a parent
        classes = [class_name(label.findtext("name")) for label in labels if not label.findtext("parent")]

    entries = []
    objects: set[str] = set()
    for image, key, name in zip(images, image_ids(located.names), located.names, strict=True):
        with naming(f"{file}, image {name}"):
            tags = [class_name(tag.attrib["label"]) for tag in image.findall("tag")]
            shapes = [
                Label(class_name(shape.attrib["label"]), box=_box(shape) if boxes else None)
                for shape in image
                if shape.tag != "tag" and "label" in shape.attrib
            ]
        objects.update(shape.name for shape in shapes)
        size = stated_size(image.get("width"), image.get("height"))
        entries.append(Entry(key, name, located.path(name), merge_tags_and_objects(tags, shapes), size))
    return Listing(entries, classes, notes=["It is read as CVAT's XML.", *located.notes], objects=objects)


def _chosen_images(file: Path, images: list[Element], spec: Spec) -> list[Element]:
    if not images:
        raise InputError(f"{file}: no images")
    subsets = list(dict.fromkeys(image.get("subset", "") for image in images))
    chosen = spec.get_list("split")
    if unknown := [name for name in chosen if name not in subsets]:
        raise InputError(
            f"{file}: no subset {unknown[0]!r}. It has {join_truncated(filter(None, subsets)) or 'none'}"
        )
    if not chosen and len(subsets) > 1 and all(subsets):
        choices = {spec.with_option("split", name): "" for name in (*subsets, ",".join(subsets))}
        raise ambiguous(file, "it holds several subsets", choices)
    return [image for image in images if not chosen or image.get("subset") in chosen]


def _box(shape: Element) -> Box | None:
    """None for points and skeletons, which have no extent."""

    def numbers(*keys: str) -> list[float]:
        return [float(shape.attrib[key]) for key in keys]

    match shape.tag:
        case "box":
            x1, y1, x2, y2 = checked_box(*numbers("xtl", "ytl", "xbr", "ybr"))
        case "ellipse":
            x, y, rx, ry = numbers("cx", "cy", "rx", "ry")
            x1, y1, x2, y2 = x - rx, y - ry, x + rx, y + ry
        case "mask":
            x, y, width, height = numbers("left", "top", "width", "height")
            return checked_box(x, y, x + width, y + height)
        case "polygon" | "polyline":
            xs, ys = zip(
                *(map(float, point.split(",")) for point in shape.attrib["points"].split(";")), strict=True
            )
            return checked_box(min(xs), min(ys), max(xs), max(ys))
        case _:
            return None
    return rotated_box((x1, y1, x2, y2), float(shape.get("rotation", 0)), ((x1 + x2) / 2, (y1 + y2) / 2))

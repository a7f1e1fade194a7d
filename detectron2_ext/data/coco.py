"""COCO's JSON annotations."""

import os
from pathlib import Path
from typing import Any

from detectron2_ext.data.entries import Box, Entry, Label, Listing, checked_box, stated_size
from detectron2_ext.data.layout import find_image_folder
from detectron2_ext.data.parsing import class_name, flag, id_key, naming, read_json
from detectron2_ext.utils.errors import InputError


def read_coco(file: Path, folder: Path | None, boxes: bool) -> Listing:
    data = read_json(file, _without_mask)
    if not isinstance(data, dict) or not isinstance(data.get("images"), list):
        raise InputError(f"{file}: not a COCO dataset, which is an object with a list of 'images'")
    annotations = data.get("annotations") or []

    with naming(f"{file}, in 'categories'"):
        categories = data.get("categories") or []
        names = {id_key(category["id"]): class_name(category["name"]) for category in categories}
        if len(names) < len(categories):
            raise ValueError("two categories have the same id")

    with naming(f"{file}, in 'images'"):
        files = [image["file_name"].strip().replace("\\", "/") for image in data["images"]]
        folder = folder or find_image_folder(file, files)
        entries = [
            Entry(
                image["id"] if isinstance(image["id"], str) else int(id_key(image["id"])),
                os.path.relpath(name, folder) if os.path.isabs(name) else name,
                os.path.normpath(os.path.join(folder, name)),
                [] if annotations else None,
                stated_size(image.get("width"), image.get("height")),
            )
            for image, name in zip(data["images"], files, strict=True)
        ]

    labels = {id_key(entry.id): entry.labels for entry in entries}
    used = set()
    with naming(f"{file}, in 'annotations'"):
        for annotation in annotations:
            image, category = id_key(annotation["image_id"]), id_key(annotation["category_id"])
            if (own := labels.get(image)) is None:
                raise ValueError(f"image_id {image} is not among the 'images'")
            if category not in names:
                raise ValueError(f"category_id {category} is not among the 'categories'")
            box = _box(annotation.get("bbox"), image) if boxes else None
            area = float(annotation["area"]) if box and annotation.get("area") is not None else None
            own.append(Label(names[category], flag(annotation.get("iscrowd"), "iscrowd"), box, area))
            used.add(category)

    # Some tools add an unused parent category with the name of a real one.
    ids: dict[str, int] = {}
    with naming(f"{file}, in 'categories'"):
        for key in sorted(names, key=lambda key: key not in used):
            if ids.setdefault(names[key], int(key)) != int(key) and key in used:
                raise ValueError(f"ids {ids[names[key]]} and {key} have the same name, {names[key]!r}")
    return Listing(entries, ids, ids, "coco")


def _without_mask(item: dict) -> dict:
    """Masks are most of a COCO file. Dropping each as it is read saves gigabytes."""
    item.pop("segmentation", None)
    return item


def _box(bbox: Any, image: str) -> Box | None:
    if bbox is None or bbox == []:
        return None
    try:
        x, y, width, height = map(float, bbox if isinstance(bbox, list) else ())
        return checked_box(x, y, x + width, y + height)
    except (TypeError, ValueError):
        raise ValueError(f"bbox {bbox!r} of image {image} is not [x, y, width, height]") from None

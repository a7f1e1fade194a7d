"""COCO's JSON annotations, with the variants of Roboflow and of COCO Camera Traps."""

import json
from pathlib import Path
from typing import Any

from detectron2_ext.data.entries import Box, Entry, Label, Listing, checked_box, stated_size
from detectron2_ext.data.export import NOTE, Export, Output
from detectron2_ext.data.file_names import output_stems
from detectron2_ext.data.locate import ImageFinder
from detectron2_ext.data.parsing import class_name, flag, id_key, naming
from detectron2_ext.data.spec import Spec
from detectron2_ext.utils.boxes import to_xywh
from detectron2_ext.utils.errors import join_truncated

NO_BOX = ([0, 0, 0, 0], [-1, -1, -1, -1])
SLIPS = 0.01  # up to this fraction of such boxes are slips of the hand, and are scored as pycocotools does


def is_coco(data: Any) -> bool:
    return isinstance(data, dict) and isinstance(data.get("images"), list)


def without_mask(item: dict) -> dict:
    """A hook for the JSON parser. Masks are most of a COCO file, so dropping each saves gigabytes."""
    item.pop("segmentation", None)
    return item


def read_coco(file: Path, data: dict, spec: Spec, boxes: bool) -> Listing:
    annotations = data.get("annotations") or []
    with naming(f"{file}, in 'categories'"):
        categories = data.get("categories") or []
        names = {id_key(category["id"]): class_name(category["name"]) for category in categories}
        if len(names) < len(categories):
            raise ValueError("two categories have the same id")

    with naming(f"{file}, in 'images'"):
        located = ImageFinder(file, spec).locate(image["file_name"] for image in data["images"])
        entries = [
            Entry(
                image["id"] if isinstance(image["id"], str) else int(id_key(image["id"])),
                name,
                located.path(name),
                [] if annotations else None,
                stated_size(image.get("width"), image.get("height")),
            )
            for image, name in zip(data["images"], located.names, strict=True)
        ]

    notes, used, objects = located.notes, set(), set()
    by_id = {id_key(entry.id): entry for entry in entries}
    with naming(f"{file}, in 'annotations'"):
        placeholders = _placeholders(annotations, by_id)
        for row, annotation in enumerate(annotations):
            image, category = id_key(annotation["image_id"]), id_key(annotation["category_id"])
            if image not in by_id or (labels := by_id[image].labels) is None:
                raise ValueError(f"image_id {image} is not among the 'images'")
            if category not in names:
                raise ValueError(f"category_id {category} is not among the 'categories'")
            bbox = None if row in placeholders else annotation.get("bbox")
            box = _box(bbox, image) if boxes else None
            area = float(annotation["area"]) if box and annotation.get("area") is not None else None
            labels.append(Label(names[category], flag(annotation.get("iscrowd"), "iscrowd"), box, area))
            used.add(category)
            if bbox and category not in objects and not _is_whole_image(bbox, by_id[image]):
                objects.add(category)
    if placeholders:
        notes.append(f"{len(placeholders)} boxes are placeholders, so they give only tags.")

    with naming(f"{file}, in 'categories'"):
        if parents := _parent_categories(categories) - used:
            listed = join_truncated(repr(names.pop(key)) for key in sorted(parents))
            notes.append(f"The category {listed} only groups the others, so it is no class.")
        ids: dict[str, int] = {}
        for key in sorted(names, key=lambda key: key not in used):  # an unused one may repeat a name
            if ids.setdefault(names[key], int(key)) != int(key) and key in used:
                raise ValueError(f"ids {ids[names[key]]} and {key} have the same name, {names[key]!r}")
    return Listing(entries, ids, ids, "coco", notes=notes, objects={names[key] for key in objects})


def _parent_categories(categories: list[dict]) -> set[str]:
    """The id of the root category that Roboflow adds, and names as the others' `supercategory`."""
    parents = {each.get("supercategory") for each in categories if each.get("supercategory") != "none"}
    roots = [each for each in categories if each.get("supercategory") == "none"]
    return {id_key(each["id"]) for each in roots if each["name"] in parents}


def _placeholders(annotations: list[dict], entries: dict[str, Entry]) -> set[int]:
    """The annotations whose `bbox` only fills the key.

    That is all of them, if none is more than a point or a whole image. Otherwise it is those like NO_BOX.
    """
    bboxes = {row: each.get("bbox") for row, each in enumerate(annotations)}
    bboxes = {row: bbox for row, bbox in bboxes.items() if isinstance(bbox, list) and len(bbox) == 4}
    is_filler = (
        bbox in (*NO_BOX, [0, 0, 1, 1])
        or _is_whole_image(bbox, entries.get(id_key(annotations[row]["image_id"])))
        for row, bbox in bboxes.items()
    )
    if len(bboxes) > 1 and all(is_filler):
        return set(bboxes)
    empty = {row for row, bbox in bboxes.items() if bbox in NO_BOX}
    return empty if len(empty) > SLIPS * len(bboxes) else set()


def _is_whole_image(bbox: Any, entry: Entry | None) -> bool:
    return entry is not None and bbox == [0, 0, *entry.size]


def _box(bbox: Any, image: str) -> Box | None:
    if bbox is None or bbox == []:
        return None
    try:
        x, y, width, height = map(float, bbox if isinstance(bbox, list) else ())
        return checked_box(x, y, x + width, y + height)
    except (TypeError, ValueError):
        raise ValueError(f"bbox {bbox!r} of image {image} is not [x, y, width, height]") from None


def write_coco(output: Output, export: Export) -> str:
    """Returns the name of the main file."""
    names = export.write_images(output, "images", output_stems(export.names))
    # CVAT reads category 0 as no label. A shift keeps the classes' order.
    shift = max(0, 1 - min(export.category_ids))
    ids = [key + shift for key in export.category_ids]
    numbered = all(isinstance(image.record.id, int) for image in export.images)  # pycocotools needs numbers
    entries: list[dict] = []
    annotations: list[dict] = []
    for image, name in zip(export.images, names, strict=True):
        record = image.record
        image_id = record.id if numbered else len(entries) + 1
        entries.append({"id": image_id, "file_name": name, "width": record.width, "height": record.height})
        boxes = to_xywh(image.boxes).round(2).tolist()
        for box, label, score in zip(boxes, image.classes, image.scores.tolist(), strict=True):
            annotations.append(
                {"id": len(annotations) + 1, "image_id": image_id, "category_id": ids[label], "bbox": box}
                | {"area": round(box[2] * box[3], 2), "segmentation": [], "iscrowd": 0}
                | {"score": round(score, 5)}
            )
    content = {
        "info": {"description": NOTE},
        "licenses": [],
        "categories": [{"id": key, "name": name} for key, name in zip(ids, export.classes, strict=True)],
        "images": entries,
        "annotations": annotations,
    }
    # CVAT reads only annotations/instances_SUBSET.json, and takes its images from images/SUBSET if that
    # exists. So the subset gets a name that no folder of images has.
    subset = output_stems([*{name.partition("/")[0] for name in names if "/" in name}, "default"])[-1]
    text = json.dumps(content) + "\n"
    output.write_text(f"annotations/instances_{subset}.json", text)
    output.write_text("annotations.json", text)
    return "annotations.json"

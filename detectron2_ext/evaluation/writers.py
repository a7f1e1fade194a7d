"""Writing images and their pseudo boxes as a COCO, VOC or YOLO dataset.

Each writer takes inspected records, writes its main file last, and returns that file.
"""

import json
import shutil
from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import yaml
from PIL import ExifTags, Image

from detectron2_ext.data.dataset import Dataset, Record
from detectron2_ext.data.images import read_image
from detectron2_ext.data.voc import CORNERS
from detectron2_ext.evaluation.detections import Detections, Results
from detectron2_ext.evaluation.file_names import output_stems
from detectron2_ext.evaluation.overlap import to_xywh
from detectron2_ext.evaluation.results_file import category_ids
from detectron2_ext.files import write_text
from detectron2_ext.progress import parallel

NOTE = "Model-labelled pseudo boxes from cpe-wsod"


def write_coco(folder: Path, dataset: Dataset, results: Results, link: bool = False) -> Path:
    names = _write_images(folder, "images", dataset.records, link, flat=False)
    ids = category_ids(dataset, results)
    numbered = all(isinstance(record.id, int) for record in dataset.records)  # pycocotools needs numbers
    images: list[dict] = []
    annotations: list[dict] = []
    for record, name, found in zip(dataset.records, names, results.detections, strict=True):
        image = record.id if numbered else len(images) + 1
        images.append({"id": image, "file_name": name, "width": record.width, "height": record.height})
        boxes = to_xywh(found.boxes).round(2).tolist()
        for box, label, score in zip(boxes, found.classes, found.scores.tolist(), strict=True):
            annotations.append(
                {"id": len(annotations) + 1, "image_id": image, "category_id": ids[label], "bbox": box}
                | {"area": round(box[2] * box[3], 2), "iscrowd": 0, "score": round(score, 5)}
            )
    content = {
        "info": {"description": NOTE},
        "licenses": [],
        "categories": [{"id": key, "name": name} for key, name in zip(ids, results.classes, strict=True)],
        "images": images,
        "annotations": annotations,
    }
    write_text(folder / "annotations.json", json.dumps(content) + "\n")
    return folder / "annotations.json"


def write_voc(folder: Path, dataset: Dataset, results: Results, link: bool = False) -> Path:
    names = _write_images(folder, "JPEGImages", dataset.records, link, flat=True, only_jpeg=True)
    (folder / "Annotations").mkdir(exist_ok=True)
    for record, name, found in zip(dataset.records, names, results.detections, strict=True):
        tree = ElementTree.ElementTree(_annotation(record, name, found, results.classes))
        ElementTree.indent(tree)
        tree.write(folder / "Annotations" / f"{Path(name).stem}.xml", "utf-8")
    split = folder / "ImageSets" / "Main" / "train.txt"
    write_text(split, "".join(f"{Path(name).stem}\n" for name in names))
    return split


def write_yolo(folder: Path, dataset: Dataset, results: Results, link: bool = False) -> Path:
    names = _write_images(folder, "images", dataset.records, link, flat=True)
    (folder / "labels").mkdir(exist_ok=True)
    for record, name, found in zip(dataset.records, names, results.detections, strict=True):
        boxes = to_xywh(found.boxes) / np.tile([record.width, record.height], 2)
        rows = zip(found.classes, boxes, strict=True)
        text = "".join(f"{c} {x + w / 2:.7f} {y + h / 2:.7f} {w:.7f} {h:.7f}\n" for c, (x, y, w, h) in rows)
        (folder / "labels" / f"{Path(name).stem}.txt").write_text(text)
    write_text(folder / "classes.txt", "".join(f"{name}\n" for name in results.classes))
    content = {"train": "images", "val": "images", "names": dict(enumerate(results.classes))}
    write_text(
        folder / "data.yaml", f"# {NOTE}\n{yaml.safe_dump(content, allow_unicode=True, sort_keys=False)}"
    )
    return folder / "data.yaml"


WRITERS = {"coco": write_coco, "voc": write_voc, "yolo": write_yolo}


def _annotation(record: Record, name: str, found: Detections, classes: Sequence[str]) -> ElementTree.Element:
    def add(parent: ElementTree.Element, tag: str, **children: object) -> ElementTree.Element:
        element = ElementTree.SubElement(parent, tag)
        for key, value in children.items():
            ElementTree.SubElement(element, key).text = str(value)
        return element

    root = ElementTree.Element("annotation")
    add(root, "folder").text, add(root, "filename").text = "JPEGImages", name
    add(root, "source", annotation=NOTE)
    add(root, "size", width=record.width, height=record.height, depth=3)
    for box, label in zip(found.boxes.round().astype(int), found.classes, strict=True):
        first = np.minimum(box[:2] + 1, (record.width, record.height))  # whole pixels, from 1, inclusive
        corners = dict(zip(CORNERS, [*first, *np.maximum(box[2:], first)], strict=True))
        item = add(root, "object", name=classes[label], pose="Unspecified", truncated=0, difficult=0)
        add(item, "bndbox", **corners)
    return root


def _write_images(
    folder: Path, inner: str, records: Sequence[Record], link: bool, flat: bool, only_jpeg: bool = False
) -> list[str]:
    """Put the images in `folder / inner`, and return their names. sources.json leads back to the originals.

    Tools disagree about EXIF rotation and unusual pixels, so only plain, upright files go in as they are.
    """

    def write(job: tuple[Record, str]) -> str:
        record, stem = job
        with Image.open(record.path) as image:
            jpeg = image.format in ("JPEG", "MPO")
            plain = (
                (jpeg or (image.format == "PNG" and not only_jpeg))
                and image.mode in ("RGB", "L")
                and not image.has_transparency_data
                and image.getexif().get(ExifTags.Base.Orientation, 1) == 1
            )
        name = stem + (".jpg" if jpeg or only_jpeg else ".png")
        target = folder / inner / name
        target.parent.mkdir(parents=True, exist_ok=True)
        if not plain:
            Image.fromarray(read_image(record.path)).save(target, quality=95, subsampling=0)
        elif link:
            target.symlink_to(record.path)
        else:
            shutil.copyfile(record.path, target)
        return name

    stems = output_stems((record.name for record in records), flat)
    names = list(parallel(write, list(zip(records, stems, strict=True)), "Writing images"))
    sources = {name: record.name for name, record in zip(names, records, strict=True)}
    write_text(folder / "sources.json", json.dumps(sources, indent=1) + "\n")
    return names

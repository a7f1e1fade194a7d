"""Writing images and their pseudo boxes as a COCO, VOC or YOLO dataset, in layouts that CVAT imports.

Each writer takes inspected records with one ExportedImage each, and returns the name of its main file.
"""

import json
import logging
from collections.abc import Sequence
from xml.etree import ElementTree

import numpy as np
import yaml

from detectron2_ext.data.dataset import Dataset, Record
from detectron2_ext.data.voc import CORNERS
from detectron2_ext.evaluation.detections import Detections, Results
from detectron2_ext.evaluation.export_folder import ExportFolder
from detectron2_ext.evaluation.export_images import ExportedImage
from detectron2_ext.evaluation.file_names import output_stems
from detectron2_ext.evaluation.holdout import hold_out
from detectron2_ext.evaluation.overlap import to_xywh
from detectron2_ext.evaluation.results_file import category_ids
from detectron2_ext.utils.progress import parallel

logger = logging.getLogger(__name__)

NOTE = "Model-labelled pseudo boxes from cpe-wsod"


def write_coco(
    folder: ExportFolder, dataset: Dataset, results: Results, images: Sequence[ExportedImage]
) -> str:
    stems = output_stems(record.name for record in dataset.records)
    names = _write_images(folder, "images", stems, dataset.records, images)
    ids = category_ids(dataset, results)
    shift = max(0, 1 - min(ids))  # CVAT reads category 0 as no label. A shift keeps the classes' order.
    ids = [key + shift for key in ids]
    numbered = all(isinstance(record.id, int) for record in dataset.records)  # pycocotools needs numbers
    entries: list[dict] = []
    annotations: list[dict] = []
    for record, name, detections in zip(dataset.records, names, results.detections, strict=True):
        image_id = record.id if numbered else len(entries) + 1
        entries.append({"id": image_id, "file_name": name, "width": record.width, "height": record.height})
        boxes = to_xywh(detections.boxes).round(2).tolist()
        for box, label, score in zip(boxes, detections.classes, detections.scores.tolist(), strict=True):
            annotations.append(
                {"id": len(annotations) + 1, "image_id": image_id, "category_id": ids[label], "bbox": box}
                | {"area": round(box[2] * box[3], 2), "segmentation": [], "iscrowd": 0}
                | {"score": round(score, 5)}
            )
    content = {
        "info": {"description": NOTE},
        "licenses": [],
        "categories": [{"id": key, "name": name} for key, name in zip(ids, results.classes, strict=True)],
        "images": entries,
        "annotations": annotations,
    }
    # CVAT reads only annotations/instances_SUBSET.json, and takes its images from images/SUBSET if that
    # exists. So the subset gets a name that no folder of images has.
    subset = output_stems([*{name.partition("/")[0] for name in names if "/" in name}, "default"])[-1]
    text = json.dumps(content) + "\n"
    folder.write_text(f"annotations/instances_{subset}.json", text)
    folder.write_text("annotations.json", text)
    return "annotations.json"


def write_voc(
    folder: ExportFolder, dataset: Dataset, results: Results, images: Sequence[ExportedImage]
) -> str:
    stems = output_stems((record.name for record in dataset.records), flat=True)
    names = _write_images(folder, "JPEGImages", stems, dataset.records, images)
    for record, stem, name, detections in zip(dataset.records, stems, names, results.detections, strict=True):
        folder.write_text(f"Annotations/{stem}.xml", _voc_xml(record, name, detections, results.classes))
    # labelmap.txt cannot escape its separator or its comment sign. CVAT also takes labels from JSON.
    if any(":" in name or name.startswith("#") for name in results.classes):
        folder.write_text("dataset_meta.json", json.dumps({"labels": results.classes}, indent=1) + "\n")
    else:
        folder.write_text("labelmap.txt", "".join(f"{name}:::\n" for name in results.classes))
    folder.write_text("ImageSets/Main/train.txt", "".join(f"{stem}\n" for stem in stems))
    return "ImageSets/Main/train.txt"


def write_yolo(
    folder: ExportFolder, dataset: Dataset, results: Results, images: Sequence[ExportedImage]
) -> str:
    in_val = hold_out(
        [record.digest for record in dataset.records],
        [detections.classes.tolist() for detections in results.detections],
    )
    # CVAT refuses images that lie directly in images/, even where a list gives their subset.
    stems = output_stems((record.name for record in dataset.records), flat=True)
    stems = [f"{'val' if val else 'train'}/{stem}" for val, stem in zip(in_val, stems, strict=True)]
    _write_images(folder, "images", stems, dataset.records, images)
    for record, stem, detections in zip(dataset.records, stems, results.detections, strict=True):
        boxes = to_xywh(detections.boxes) / np.tile([record.width, record.height], 2)
        rows = zip(detections.classes, boxes, strict=True)
        text = "".join(f"{c} {x + w / 2:.7f} {y + h / 2:.7f} {w:.7f} {h:.7f}\n" for c, (x, y, w, h) in rows)
        folder.write_text(f"labels/{stem}.txt", text)
    folder.write_text("classes.txt", "".join(f"{name}\n" for name in results.classes))
    content = {"train": "images/train", "val": "images/val", "names": dict(enumerate(results.classes))}
    if not any(in_val):
        content["val"] = content["train"]
        logger.warning(
            "No picture can be spared for validation, and Ultralytics needs some, so `val` in data.yaml is "
            "its `train`. Validation scores will mean nothing. For CVAT, delete the `val` line"
        )
    text = yaml.safe_dump(content, allow_unicode=True, sort_keys=False)
    folder.write_text("data.yaml", f"# {NOTE}\n{text}")
    return "data.yaml"


WRITERS = {"coco": write_coco, "voc": write_voc, "yolo": write_yolo}


def _voc_xml(record: Record, name: str, detections: Detections, classes: Sequence[str]) -> str:
    def add(parent: ElementTree.Element, tag: str, **children: object) -> ElementTree.Element:
        element = ElementTree.SubElement(parent, tag)
        for key, value in children.items():
            ElementTree.SubElement(element, key).text = str(value)
        return element

    root = ElementTree.Element("annotation")
    add(root, "folder").text, add(root, "filename").text = "JPEGImages", name
    add(root, "source", annotation=NOTE)
    add(root, "size", width=record.width, height=record.height, depth=3)
    for box, label in zip(detections.boxes.round().astype(int), detections.classes, strict=True):
        first = np.minimum(box[:2] + 1, (record.width, record.height))  # whole pixels, from 1, inclusive
        corners = dict(zip(CORNERS, [*first, *np.maximum(box[2:], first)], strict=True))
        item = add(root, "object", name=classes[label], pose="Unspecified", truncated=0, difficult=0)
        add(item, "bndbox", **corners)
    ElementTree.indent(root)
    return ElementTree.tostring(root, "unicode") + "\n"


def _write_images(
    folder: ExportFolder,
    subfolder: str,
    stems: Sequence[str],
    records: Sequence[Record],
    images: Sequence[ExportedImage],
) -> list[str]:
    """Put the images in `subfolder`, and return their names there. sources.json leads to the originals."""

    def write(row: int) -> str:
        name = stems[row] + images[row].suffix
        images[row].write(folder.new_file(f"{subfolder}/{name}"))
        return name

    names = list(parallel(write, range(len(images)), "Writing images"))
    sources = {name: record.name for name, record in zip(names, records, strict=True)}
    folder.write_text("sources.json", json.dumps(sources, indent=1) + "\n")
    return names

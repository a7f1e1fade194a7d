"""From a file of labels to the reader of its format."""

from pathlib import Path

from detectron2_ext.data import rows
from detectron2_ext.data.entries import Listing
from detectron2_ext.data.formats.coco import is_coco, read_coco, without_mask
from detectron2_ext.data.formats.cvat import read_cvat
from detectron2_ext.data.formats.label_studio import is_label_studio, read_label_studio
from detectron2_ext.data.formats.table import read_table
from detectron2_ext.data.formats.yolo import read_yaml
from detectron2_ext.data.headings import names_file
from detectron2_ext.data.parsing import read_json
from detectron2_ext.data.spec import NoLabels, Spec

JSON_LINES = (".jsonl", ".ndjson")
YAML = (".yaml", ".yml")
SUFFIXES = (".csv", ".tsv", ".txt", ".json", ".xml", *JSON_LINES, *YAML, *rows.WORKBOOKS)


def read_label_file(file: Path, spec: Spec, boxes: bool) -> Listing:
    """`file` ends in one of SUFFIXES, and is no VOC split file."""
    suffix = file.suffix.lower()
    if suffix == ".json":
        return _read_json(file, spec, boxes)
    if suffix == ".xml":
        return read_cvat(file, spec, boxes)
    if suffix in YAML:
        return read_yaml(file, spec, boxes)
    if suffix in JSON_LINES:
        return read_table(rows.read_json_lines(file), spec)
    return read_table(
        (rows.read_workbook if suffix in rows.WORKBOOKS else rows.read_delimited)(file, spec), spec
    )


def _read_json(file: Path, spec: Spec, boxes: bool) -> Listing:
    data = read_json(file, without_mask)
    if is_coco(data):
        return read_coco(file, data, spec, boxes)
    if is_label_studio(data):
        return read_label_studio(file, data, spec, boxes)
    if isinstance(data, dict) and any(map(names_file, data)):  # {"a.jpg": ["cat"]}
        data = [
            {"image": key} | (value if isinstance(value, dict) else {"tags": value})
            for key, value in data.items()
        ]
    if not (isinstance(data, list) and data and isinstance(data[0], dict)):
        raise NoLabels(
            f"{file}: not a COCO dataset, which is an object with a list of 'images', "
            "nor a list of objects that each name an image"
        )
    if {"bbox", "score"} <= data[0].keys():
        raise NoLabels(f"{file}: it holds detections, and is not a dataset. cpe score scores it against one")
    return read_table(rows.from_records(file, data), spec)

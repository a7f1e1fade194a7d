"""Datasets that a user registered in Detectron2's DatasetCatalog."""

import os
import sys
from dataclasses import replace

import numpy as np

from detectron2_ext.data.entries import Entry, Label, Listing, checked_box, stated_size
from detectron2_ext.data.parsing import class_name, naming


def read_registered(name: str, boxes: bool) -> Listing | None:
    """None when nothing is registered under the name."""
    if "detectron2.data" not in sys.modules:  # registering a dataset imports it
        return None
    from detectron2.data import DatasetCatalog, MetadataCatalog
    from detectron2.structures import BoxMode

    if name not in DatasetCatalog:
        return None
    items = DatasetCatalog.get(name)  # This fills in the metadata of a COCO-style dataset.
    metadata = MetadataCatalog.get(name)

    def label(annotation: dict) -> Label:
        index = annotation["category_id"]
        if not 0 <= index < len(classes):
            raise ValueError(f"category_id {index} is no index into its metadata's thing_classes")
        difficult = bool(annotation.get("iscrowd") or annotation.get("difficult"))
        if not boxes or annotation.get("bbox") is None:
            return Label(classes[index], difficult)
        box = [float(value) for value in annotation["bbox"]]
        corners = BoxMode.convert(box, BoxMode(annotation["bbox_mode"]), BoxMode.XYXY_ABS)
        return Label(classes[index], difficult, checked_box(*corners), annotation.get("area"))

    with naming(f"the registered dataset {name!r}"):
        classes = [class_name(text) for text in metadata.get("thing_classes", [])]
        paths = [os.path.abspath(item["file_name"]) for item in items]
        root = os.path.commonpath([os.path.dirname(path) for path in paths]) if paths else ""
        annotated = any(item.get("annotations") for item in items)
        entries = [
            Entry(
                np.asarray(item.get("image_id", position)).item(),  # JSON cannot hold a numpy integer
                os.path.relpath(path, root),
                path,
                [label(annotation) for annotation in item.get("annotations", [])] if annotated else None,
                stated_size(item.get("width"), item.get("height")),
            )
            for position, (item, path) in enumerate(zip(items, paths, strict=True))
        ]
    ids = {classes[i]: key for key, i in metadata.get("thing_dataset_id_to_contiguous_id", {}).items()}
    listing = Listing(
        entries, classes, ids, "voc12" if metadata.get("year") == 2012 else "voc07", objects=classes
    )
    return replace(listing, metric="coco") if metadata.get("evaluator_type") == "coco" else listing

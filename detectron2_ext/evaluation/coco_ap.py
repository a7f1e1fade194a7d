"""COCO's AP, computed by pycocotools."""

import io
from contextlib import redirect_stdout
from typing import Any

import numpy as np

from detectron2_ext.data.dataset import Dataset
from detectron2_ext.data.entries import SizedTruth
from detectron2_ext.evaluation.detections import Results
from detectron2_ext.evaluation.matching import class_map, truth_of
from detectron2_ext.evaluation.overlap import area, to_xywh

type Figures = dict[str, float | None]

# The order of COCOeval.stats.
STATS = ("AP", "AP50", "AP75", "APs", "APm", "APl", "AR1", "AR10", "AR100", "ARs", "ARm", "ARl")


def coco_ap(dataset: Dataset, results: Results) -> tuple[Figures, dict[str, Figures]]:
    """Percentages overall and by class, over the dataset's images and the classes that the model knows."""
    from pycocotools.cocoeval import COCOeval

    labels = class_map(dataset, results)
    shared = sorted(labels[labels >= 0].tolist())
    if not shared:
        return dict.fromkeys(STATS), {}
    # pycocotools breaks ties in score by image id, so images are numbered in that order.
    ids = [(isinstance(record.id, str), record.id) for record in dataset.records]
    order = sorted(range(len(ids)), key=ids.__getitem__)

    objects, found = [], []
    for image, position in enumerate(order):
        true, own = truth_of(dataset)[position], results.detections[position]
        sizes = true.areas if isinstance(true, SizedTruth) else area(true.boxes)
        objects += _annotations(
            image, true.boxes, category_id=true.classes, area=sizes, iscrowd=true.difficult
        )
        if len(own):
            boxes = own.boxes.astype(np.float64)
            found += _annotations(
                image, boxes, category_id=labels[own.classes], area=area(boxes), score=own.scores
            )

    with redirect_stdout(io.StringIO()):
        evaluator = COCOeval(_index(objects, len(ids), shared), _index(found, len(ids), shared), "bbox")
        evaluator.evaluate()
        evaluator.accumulate()
        evaluator.summarize()
    precision = evaluator.eval["precision"][:, :, :, 0, -1]  # [IoU level, recall level, class]
    by_class = {
        dataset.classes[label]: {
            "AP": _percent(precision[:, :, k].mean()),
            "AP50": _percent(precision[0, :, k].mean()),
            "AP75": _percent(precision[5, :, k].mean()),
        }
        for k, label in enumerate(shared)
    }
    return dict(zip(STATS, map(_percent, evaluator.stats), strict=True)), by_class


def _annotations(image: int, boxes: np.ndarray, **columns: np.ndarray) -> list[dict]:
    columns["bbox"] = to_xywh(boxes)
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    return [dict(zip(columns, row, strict=True), image_id=image) for row in rows]


def _index(annotations: list[dict], images: int, labels: list[int]) -> Any:
    from pycocotools.coco import COCO

    for number, annotation in enumerate(annotations, 1):  # To pycocotools, id 0 means "unmatched".
        annotation["id"] = number
    coco = COCO()
    coco.dataset = {
        "images": [{"id": image} for image in range(images)],
        "categories": [{"id": label} for label in labels],
        "annotations": annotations,
    }
    coco.createIndex()
    return coco


def _percent(value: float) -> float | None:
    """pycocotools gives -1 where there is no true box."""
    return None if value < 0 else 100 * float(value)

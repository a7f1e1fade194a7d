"""COCO's twelve figures for boxes, by pycocotools' rules, in memory that grows only with the detections."""

import numpy as np

from detectron2_ext.data.dataset import Dataset
from detectron2_ext.data.entries import SizedTruth
from detectron2_ext.evaluation.detections import Results, rows_by_class
from detectron2_ext.evaluation.matching import class_map, require_ground_truth
from detectron2_ext.utils.boxes import area

type Figures = dict[str, float | None]

# The order of COCOeval.stats.
STATS = ("AP", "AP50", "AP75", "APs", "APm", "APl", "AR1", "AR10", "AR100", "ARs", "ARm", "ARl")


def coco_ap(dataset: Dataset, results: Results) -> tuple[Figures, dict[str, Figures]]:
    """Percentages overall and by class, over the dataset's images and the classes that the model knows."""
    from detectron2_ext.evaluation import coco_kernels as kernels  # Numba is slow to import

    truth, dataset_class = require_ground_truth(dataset), class_map(dataset, results)
    total = sum(map(len, results.detections))
    labels, scores = np.empty(total, np.int32), np.empty(total)
    outcomes = np.zeros(total, kernels.OUTCOME)
    objects = np.zeros((len(dataset.classes), len(kernels.AREAS)), np.int64)

    # pycocotools breaks ties in score by image id, so images are taken in that order.
    ids = [(isinstance(record.id, str), record.id) for record in dataset.records]
    start = 0
    for image in sorted(range(len(ids)), key=ids.__getitem__):
        ground_truth, detections = truth[image], results.detections[image]
        rows = slice(start, start := start + len(detections))
        if len(detections):
            labels[rows], scores[rows] = dataset_class[detections.classes], detections.scores
        kernels.match_image(
            np.ascontiguousarray(detections.boxes, np.float64).reshape(-1, 4),
            labels[rows],
            np.lexsort((-scores[rows], labels[rows])),
            ground_truth.boxes,
            ground_truth.classes,
            ground_truth.areas if isinstance(ground_truth, SizedTruth) else area(ground_truth.boxes),
            ground_truth.difficult,
            outcomes[rows],
            objects,
        )

    # NaN stands where a class has no object of that size, or the model does not know the class.
    ap = np.full((*objects.shape, len(kernels.IOUS)), np.nan)  # [class, area, IoU]
    recall = np.full((*ap.shape, len(kernels.MAX_DETECTIONS)), np.nan)  # [class, area, IoU, limit]
    known_classes = set(dataset_class.tolist())
    by_class = {}
    for label, members in enumerate(rows_by_class(labels, len(dataset.classes))):
        if label in known_classes:
            ranked = outcomes[members[np.argsort(-scores[members], kind="stable")]]
            kernels.accumulate(ranked, objects[label], ap[label], recall[label])
            values = ap[label, 0], ap[label, 0, 0], ap[label, 0, 5]
            by_class[dataset.classes[label]] = dict(zip(STATS[:3], map(_percent, values), strict=True))
    overall = (
        *(ap[:, 0], ap[:, 0, 0], ap[:, 0, 5]),
        *(ap[:, size] for size in (1, 2, 3)),
        *(recall[:, 0, :, limit] for limit in (0, 1, 2)),
        *(recall[:, size, :, -1] for size in (1, 2, 3)),
    )
    return dict(zip(STATS, map(_percent, overall), strict=True)), by_class


def _percent(values: np.ndarray) -> float | None:
    known = values[~np.isnan(values)]
    return 100 * float(known.mean()) if known.size else None

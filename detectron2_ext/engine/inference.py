"""Running a model over a dataset. Evaluation, prediction and pseudo boxes all come through here."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from detectron2.config import CfgNode
from detectron2.structures import Instances
from detectron2.utils import comm

from ..data.dataset import Dataset
from ..data.loader import load
from ..data.mapper import Mapper
from ..evaluation.detections import Detections, Results
from ..modeling import WeakDetector
from ..utils.progress import track
from .splits import Split


def to_detections(instances: Instances) -> Detections:
    instances = instances.to("cpu")
    return Detections(
        instances.pred_boxes.tensor.numpy(), instances.scores.numpy(), instances.pred_classes.numpy()
    )


def classes_in(dataset: Dataset, row: int) -> list[str]:
    present = dataset.truth[row].classes if dataset.truth else dataset.records[row].tags or ()
    return [dataset.classes[c] for c in present]


def detect_one(
    model: WeakDetector, sample: dict[str, Any], present: Iterable[str] = ()
) -> tuple[Detections, Detections]:
    """An image's detections, and the best box of each `present` class that has none among them."""
    (output,) = model([sample])
    kept, best = to_detections(output["instances"]), to_detections(output["best"])
    lacking = set(present) - {model.classes[c] for c in kept.classes}
    return kept, best[np.array([model.classes[c] in lacking for c in best.classes], dtype=bool)]


def detect(cfg: CfgNode, model: WeakDetector, split: Split) -> Results | None:
    """Each process takes a share of the images. The first gets the results, and the others None."""
    rank, world = comm.get_rank(), comm.get_world_size()
    dataset, items = split.dataset, split.items()[rank::world]
    samples = load(Mapper(cfg, model, training=False), ((item, 0) for item in items))
    found, was_training = [], model.training
    model.eval()
    for sample, (_, _, row) in zip(track(samples, "Detecting", len(items)), items, strict=True):
        found.append(detect_one(model, sample, classes_in(dataset, row)))
    model.train(was_training)
    shares = comm.gather(found)
    if rank:
        return None
    rows = [shares[i % world][i // world] for i in range(len(dataset.records))]
    return Results(model.classes, model.category_ids, [row[0] for row in rows], [row[1] for row in rows])

"""Choosing a smaller input, if a trained model keeps its own detections there. No ground truth is read."""

import logging
from collections.abc import Sequence

import numpy as np
from yacs.config import CfgNode

from cpe_core.models.detector import DetectionModel

from ..data.dataset import Dataset
from ..evaluation.detections import Detections, Results
from ..evaluation.pseudo_boxes import pseudo_boxes
from ..evaluation.score import area_under
from ..utils.boxes import iou
from . import comm
from .feature_cache import Caches
from .inference import detect
from .loader import Item
from .mapper import Mapper
from .sampling import choose_images
from .splits import Split

logger = logging.getLogger(__name__)

IMAGES = 96
MIN_BOXES = 20  # fewer cannot show that a smaller side is as good
# Points of AP against the full side's boxes, by IoU. Any other side moves boxes a little, which costs this
# much even where the true AP stays the same.
ALLOWED_LOSS = {0.5: 2.5, 0.75: 10.0}


def prediction_side(cfg: CfgNode, model: DetectionModel, caches: Caches, items: Sequence[Item]) -> int:
    """The longest side for INPUT.SIDES_TEST, before INPUT.ZOOM. Every process calls it and gets the same.

    The confident boxes at the largest training side stand in for ground truth, on a sample of the training
    `items`. The second largest is chosen unless it loses too much AP against those boxes. No other side is
    tried: there a model can lose several points while its confident boxes look the same.
    """
    full_side, *smaller = sorted(set(cfg.INPUT.SIDES_TRAIN), reverse=True)
    sample = [items[i] for i in choose_images([item.record.tags or () for item in items], IMAGES, cfg.SEED)]
    if not smaller or _tags(sample) != _tags(items):
        return full_side
    records = tuple(item.record for item in sample)
    dataset = Dataset("the sample", "", "voc12", model.classes, model.category_ids, records, None)
    proposals = [boxes for item in sample if (boxes := item.proposals()) is not None]

    def results_at(side: int) -> Results:
        sized = cfg.clone()
        sized.INPUT["SIDES_TEST"] = (side,)
        results = detect(model, Mapper(sized, model, False, caches), Split(dataset, proposals or None))
        return next(each for each in comm.all_gather(results) if each)

    full = results_at(full_side)
    targets = pseudo_boxes(dataset, full).detections
    if sum(map(len, targets)) < MIN_BOXES:
        return full_side
    found = results_at(smaller[0]).detections
    losses = {x: mean_ap(targets, full.detections, x) - mean_ap(targets, found, x) for x in ALLOWED_LOSS}
    described = " and ".join(f"{loss:z.1f} AP{100 * x:.0f}" for x, loss in losses.items())
    logger.info(f"Against the model's own boxes at full size, side {smaller[0]} loses {described}")
    return full_side if any(loss > ALLOWED_LOSS[x] for x, loss in losses.items()) else smaller[0]


def mean_ap(targets: Sequence[Detections], detections: Sequence[Detections], least_iou: float) -> float:
    """AP in percent, averaged over the classes of the `targets`. Both have an entry for each image."""
    true_positive = []
    for wanted, image in zip(targets, detections, strict=True):
        overlaps = iou(image.boxes, wanted.boxes) * (image.classes[:, None] == wanted.classes)
        matched = np.zeros(len(image), bool)
        for fits in least_iou <= overlaps.T:  # an image's detections come best first
            matched[np.flatnonzero(fits & ~matched)[:1]] = True
        true_positive.append(matched)
    joined, aps = Detections.joined(detections), []
    order = np.argsort(-joined.scores, kind="stable")
    for label, count in zip(*np.unique(Detections.joined(targets).classes, return_counts=True), strict=True):
        so_far = np.cumsum(np.concatenate(true_positive)[order][joined.classes[order] == label])
        aps.append(area_under(so_far / np.arange(1, len(so_far) + 1), so_far / count))
    return float(np.mean(aps))


def _tags(items: Sequence[Item]) -> set[int]:
    return {tag for item in items for tag in item.record.tags or ()}

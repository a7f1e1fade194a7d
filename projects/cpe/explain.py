"""The contrast around a detection, and around an object part within it."""

from dataclasses import dataclass, replace
from typing import Protocol, cast

import numpy as np
import torch
from torch import Tensor

from cpe_core.geometry import area, intersection
from cpe_core.models.detector import DetectionModel
from cpe_core.models.sample import Sample
from cpe_core.parts import Bag
from detectron2_ext.evaluation.detections import Detections
from detectron2_ext.evaluation.thresholds import NESTED
from detectron2_ext.utils.errors import InputError

from .detector import Detector

PART_AREAS = (0.08, 0.4)  # of the whole's area


class Explainer(Protocol):
    """Any module of a head may offer these. Sides are in the order of geometry.SIDES."""

    def explain(self, bag: Bag) -> Tensor:
        """[4, N, C] each side's contrast, or NaN for a side that is not used."""

    def strips(self, bag: Bag) -> Tensor:
        """[4, N, 4] in the view's pixels."""


@dataclass(frozen=True)
class Explained:
    """One box for one class, in original pixels."""

    name: str
    score: float
    box: np.ndarray  # [4]
    strips: np.ndarray  # [4, 4]
    contrast: np.ndarray  # [4]


def find_explainer(detector: Detector) -> Explainer:
    for module in detector.model.head.modules():
        if callable(getattr(module, "explain", None)) and callable(getattr(module, "strips", None)):
            return cast(Explainer, module)
    raise InputError(
        f"{detector.run} has no contrast to explain: it was trained without CPE or another component that "
        "compares a box with its strips. Leave out --explain"
    )


def best_part(box: Tensor, boxes: Tensor, scores: Tensor) -> int | None:
    """The row of the best of `boxes` [N, 4], by `scores` [N], that is a part of `box` [4]."""
    fraction = area(boxes) / area(box)
    inside = intersection(boxes, box[None])[:, 0] >= NESTED * area(boxes)
    (rows,) = torch.where(inside & (fraction >= PART_AREAS[0]) & (fraction <= PART_AREAS[1]))
    return int(rows[scores[rows].argmax()]) if len(rows) else None


@torch.no_grad()
def explain(
    model: DetectionModel, explainer: Explainer, sample: Sample, detections: Detections
) -> list[list[Explained]]:
    """For each detection, itself and then its best part, if it has one. The middle unflipped view is read."""
    boxes, scores = (tensor.cpu() for tensor in model.score(sample))
    chosen = []  # the detection's number, a box, its class and its score
    for number, (box, label) in enumerate(
        zip(torch.tensor(detections.boxes), detections.classes, strict=True)
    ):
        chosen.append((number, box, label, float(detections.scores[number])))
        if (row := best_part(box, boxes, scores[:, label])) is not None:
            chosen.append((number, boxes[row], label, float(scores[row, label])))

    # A head may move its boxes off the proposals, and may rescale its contrast over all of them.
    proposals = torch.cat([torch.stack([box for _, box, _, _ in chosen]), sample.proposals])
    upright = [index for index, view in enumerate(sample.views) if not view.flip]
    index = upright[len(upright) // 2]
    bag = model.bag(replace(sample, proposals=proposals), index)
    contrast, strips = explainer.explain(bag).float().cpu(), explainer.strips(bag).cpu()

    pairs: list[list[Explained]] = [[] for _ in range(len(detections))]
    for row, (number, box, label, score) in enumerate(chosen):
        box_strips = sample.views[index].to_original(strips[:, row])
        pairs[number].append(
            Explained(
                model.classes[label], score, box.numpy(), box_strips.numpy(), contrast[:, row, label].numpy()
            )
        )
    return pairs

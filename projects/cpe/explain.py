"""The contrast around a detection, and around an object part within it."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol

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


def find_module(model: DetectionModel, *methods: str) -> Any:
    """The first module of the head that has all these methods, or None."""
    modules = (x for x in model.head.modules() if all(callable(getattr(x, name, None)) for name in methods))
    return next(modules, None)


def find_explainer(model: DetectionModel, run: Path) -> Explainer:
    if explainer := find_module(model, "explain", "strips"):
        return explainer
    raise InputError(
        f"{run} has no contrast to explain: it was trained without CPE or another component that "
        "compares a box with its strips"
    )


def middle_view(sample: Sample) -> int:
    """The index of the middle one of the unflipped views."""
    upright = [index for index, view in enumerate(sample.views) if not view.flip]
    return upright[len(upright) // 2]


@torch.no_grad()
def measure(
    model: DetectionModel, explainer: Explainer, sample: Sample, boxes: Tensor
) -> tuple[np.ndarray, np.ndarray]:
    """The contrast [N, 4, C] and the strips [N, 4, 4] of `boxes` [N, 4], which are in original pixels too."""
    index, count = middle_view(sample), len(boxes)
    # The proposals come along, since a head may rescale its contrast over all of them.
    bag = model.bag(replace(sample, proposals=torch.cat([boxes, sample.proposals])), index)
    contrast, strips = (
        x[:, :count].transpose(0, 1).cpu() for x in (explainer.explain(bag), explainer.strips(bag))
    )
    strips = sample.views[index].to_original(strips.flatten(0, 1)).view(count, 4, 4)
    return contrast.float().numpy(), strips.numpy()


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
    """For each detection, itself and then its best part, if it has one."""
    boxes, scores = (tensor.cpu() for tensor in model.score(sample))
    chosen = []  # the detection's number, a box, its class and its score
    for number, (box, label) in enumerate(
        zip(torch.tensor(detections.boxes), detections.classes, strict=True)
    ):
        chosen.append((number, box, label, float(detections.scores[number])))
        if (row := best_part(box, boxes, scores[:, label])) is not None:
            chosen.append((number, boxes[row], label, float(scores[row, label])))

    contrast, strips = measure(model, explainer, sample, torch.stack([box for _, box, _, _ in chosen]))
    pairs: list[list[Explained]] = [[] for _ in range(len(detections))]
    for row, (number, box, label, score) in enumerate(chosen):
        name = model.classes[label]
        pairs[number].append(Explained(name, score, box.numpy(), strips[row], contrast[row, :, label]))
    return pairs

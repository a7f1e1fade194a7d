"""How likely each mask is to be one whole object of a tagged class, judged within its own image.

M masks, T tags, K channels. A score is a product of cues, each from 0 to 1 and raised to its exponent.
"""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..assignment import Seeds
from ..geometry import area, clipped, iou, widened
from .contrast import MIN_MASS, completeness
from .masks import Masks

# The exponents
COMPLETENESS = 0.35  # the paper's contrast between the mask's box and its strips
RING_CONTRAST = 0.3  # the same between the mask and a ring around it
PROBABILITY = 0.15  # of the class, in the mask
CLASS_FRACTION = 0.25  # of all the class's probability in the image, that lies in the mask
DISTINCTNESS = 0.3  # the cosine distance between the features of the mask and of its ring
QUALITY, STABILITY = 1.3, 0.6  # see Masks
AREA, FILL = 0.25, 0.3  # the fractions of the image and of its own box that the mask covers

BORDER_COST = 0.15  # times the square of the number of image borders that a mask touches, as backgrounds do
BOX_MARGIN = 0.02  # masks miss thin tips, so their boxes are widened by this fraction on each side
NESTED = 0.7  # a mask lies inside a larger one when this fraction of it does
PART_RATIO, PART_FACTOR = 0.5, 0.2  # inside a mask with half its score, a mask keeps a fifth of its own
GROUP_RATIO, GROUP_FACTOR = 1.0, 0.3  # likewise for a mask that holds a better one
TWIN_BONUS = 2.0  # for a mask with a good look-alike beside it: one of a herd or a row, not a part
TWIN_FEATURES, TWIN_LOG_AREA, TWIN_IOU = 0.1, 0.5, 0.1  # see `similarity`, and their greatest overlap


@dataclass
class Candidates:
    """One image's masks, reduced to what mining needs."""

    tags: Tensor  # [T]
    boxes: Tensor  # [M, 4] as fractions of the image's width and height
    areas: Tensor  # [M] as fractions of the image
    features: Tensor  # [M, K] the mean of each mask's patches
    coverage: Tensor  # [M, H * W] bool: the patches that lie mostly in each mask
    inside: Tensor  # [M, M] bool: mask i lies inside the larger mask j
    scores: Tensor  # [M, T]
    drawn: Seeds | None = None  # a user's boxes, as fractions like `boxes`


def describe(
    masks: Masks, patch_features: Tensor, class_probs: Tensor, tags: Tensor, use_contrast: bool = True
) -> Candidates:
    """Score an image's `masks` by its `patch_features` [H, W, K] and its tags' `class_probs` [H, W, T]."""
    height, width, _ = patch_features.shape
    pixels, frame = masks.pixels.float(), torch.tensor([width, height] * 2)
    coverage = F.interpolate(pixels[None], (height, width), mode="bilinear", antialias=True)[0]
    near = F.max_pool2d(coverage[None].contiguous(memory_format=torch.channels_last), 3, 1, 1)  # for speed
    near, far = near[0], F.max_pool2d(near, 3, 1, 1)[0]
    ring = (far - (near + coverage) / 2) * (1 - coverage)  # the patches that touch the mask count half
    in_mask, in_ring = (F.normalize(weights.flatten(1), p=1) for weights in (coverage, ring))
    features, probs = patch_features.flatten(0, 1), class_probs.flatten(0, 1)
    boxes, areas = clipped(widened(masks.boxes, BOX_MARGIN), (1, 1)), pixels.mean((1, 2))
    mask_features, in_patches = in_mask @ features, boxes * frame

    borders = (torch.cat([in_patches[:, :2], frame[:2] - in_patches[:, 2:]], 1) < 0.5).sum(1)
    objectness = (
        masks.quality.clamp(min=1e-4) ** QUALITY
        * (masks.stability + 0.01) ** STABILITY
        * areas**AREA
        * (areas / area(boxes)).clamp(max=1) ** FILL
        * (1.02 - F.cosine_similarity(mask_features, in_ring @ features)) ** DISTINCTNESS
        * (-BORDER_COST * borders**2).exp()
    )
    class_fraction = coverage.flatten(1) @ probs / (probs.sum(0) + MIN_MASS)
    scores = objectness[:, None] * (in_mask @ probs + 0.01) ** PROBABILITY
    scores *= (class_fraction + 0.001) ** CLASS_FRACTION
    if use_contrast and len(tags):  # torch's embedding_bag, which sums the boxes, can fail on no channels
        scores *= (completeness(class_probs, in_patches, upright=0) + 0.01) ** COMPLETENESS
        scores *= (((in_mask - in_ring) @ probs).clamp(min=0) + 0.05) ** RING_CONTRAST

    shared = _shared_pixels(masks.pixels)
    inside = (shared > NESTED * shared.diagonal()[:, None]) & (areas[:, None] < areas)
    return Candidates(tags, boxes, areas, mask_features, coverage.flatten(1) > 0.5, inside, scores)


def _shared_pixels(masks: Tensor) -> Tensor:
    """[M, M] how many pixels each two of `masks` [M, S, S] share. S is a multiple of 8."""
    words = np.packbits(masks.flatten(1).numpy(), axis=1).view(np.uint64)
    return torch.from_numpy(np.stack([np.bitwise_count(row & words).sum(1, dtype=np.int32) for row in words]))


def similarity(cosines: Tensor, areas_a: Tensor, areas_b: Tensor, features: float, log_area: float) -> Tensor:
    """[A, B] from 0 to 1: how alike masks are, from their features' `cosines` [A, B] and their areas.

    `features` and `log_area` are the scales on which each difference counts.
    """
    size_gap = (areas_a[:, None] / areas_b).log() / log_area
    return ((cosines - 1) / features - size_gap**2 / 2).clamp(min=-30).exp()


def favour_twins(candidates: Candidates, scores: Tensor) -> Tensor:
    """`scores` [M], raised for masks that have a high-scoring look-alike elsewhere in the image."""
    unit, areas = F.normalize(candidates.features), candidates.areas
    twins = similarity(unit @ unit.T, areas, areas, TWIN_FEATURES, TWIN_LOG_AREA)
    twins *= iou(candidates.boxes, candidates.boxes) < TWIN_IOU
    return scores * (1 + TWIN_BONUS * (twins * (scores / scores.max())).amax(1))


def favour_wholes(inside: Tensor, scores: Tensor) -> Tensor:
    """`scores` [M], lowered for object parts and then for groups. `inside` is [M, M], as in Candidates."""

    def lowered(scores: Tensor, related: Tensor, ratio: float, factor: float) -> Tensor:
        rival = (related * scores).amax(1) / (ratio * scores).clamp(min=1e-30)
        return scores * (1 - (1 - factor) * (4 * rival.log()).sigmoid())  # a soft step at rival = 1

    return lowered(lowered(scores, inside, PART_RATIO, PART_FACTOR), inside.T, GROUP_RATIO, GROUP_FACTOR)

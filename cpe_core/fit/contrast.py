"""Scoring boxes on class probability maps. Boxes are x1 y1 x2 y2 in units of patches."""

import torch
from torch import Tensor

from ..geometry import strips, widened
from ..integral_image import box_means, box_sums

NEARBY_MARGIN = 0.5  # a box's neighbourhood extends it by this fraction of its size on each side
MIN_MASS = 0.1  # added to a class's summed probability before dividing by it
MIN_SIDE = 0.1  # of a box, in patches


def side_contrast(class_probs: Tensor, boxes: Tensor, t: float = 4.0) -> Tensor:
    """A box's mean class probability minus that of each of its strips, clamped to 0..1.

    Args:
        class_probs: [H, W, C].
        boxes: [N, 4].
        t: the paper's t. A larger one makes the strips thinner.

    Returns:
        [4, N, C], in the order of geometry.SIDES.
    """
    around = strips(boxes, (class_probs.shape[0], class_probs.shape[1]), t).flatten(0, 1)
    means = box_means(class_probs, torch.cat([boxes, around])).view(5, boxes.shape[0], -1)
    return (means[0] - means[1:]).clamp(0, 1)


def box_contrast(class_probs: Tensor, boxes: Tensor, t: float = 4.0) -> Tensor:
    """[N, C] the average of the mean and the minimum of `side_contrast`, so that one cut side costs much."""
    sides = side_contrast(class_probs, boxes, t)
    return (sides.mean(0) + sides.amin(0)) / 2


def completeness(
    class_probs: Tensor,
    boxes: Tensor,
    t: float = 4.0,
    upright: float = 0.2,
    use_contrast: bool = True,
    single_object: bool = False,
) -> Tensor:
    """How well each box covers one whole object: its contrast times the fraction of the class that it holds.

    Args:
        class_probs: [H, W, C].
        boxes: [N, 4].
        t: as in `side_contrast`.
        upright: the exponent of a preference for tall boxes; 0 is none. Objects stand side by side far
            more often than on top of each other, so wide boxes are likelier to merge two.
        use_contrast: False takes the box's mean probability in place of its contrast.
        single_object: take the square root of the box's fraction of the class in the whole image, in
            place of its fraction in the box's neighbourhood.

    Returns:
        [N, C], from 0 to 1.
    """
    if use_contrast:
        scores = box_contrast(class_probs, boxes, t)
    else:
        scores = box_means(class_probs, boxes)[:, 0, 0].clamp(0, 1)
    masses = box_sums(class_probs, torch.cat([boxes, widened(boxes, NEARBY_MARGIN)]))
    inside, nearby = masses[:, 0, 0].clamp(min=0).chunk(2)
    sides = (boxes[:, 2:] - boxes[:, :2]).clamp(min=MIN_SIDE)
    scores = scores * (sides[:, 1:] / sides.sum(1, keepdim=True)) ** (2 * upright)
    if single_object:
        return scores * (inside / (class_probs.sum((0, 1)) + MIN_MASS)).sqrt()
    return scores * inside / (nearby + MIN_MASS)

"""Copy-paste augmentation (Ghiasi et al., 2021) within one image, on its features and pixels alike.

Objects that touch often share one mask, so pseudo boxes seldom show two objects that overlap. A copy of an
object beside the original does, with a box for each. P = H * W patches, G boxes.
"""

from dataclasses import replace

import torch
from torch import Tensor

from ..assignment import Seeds
from ..geometry import area, clipped, iou, patch_centres
from ..parts import Bag

MIN_SIDE = 2  # patches: a narrower object has no outline on the feature grid
SCALES = (0.55, 1.0)  # of the copy
GAPS = (0.3, 1.05)  # between the two centres, where 1 makes the boxes touch
RISE = 0.2  # the copy's foot is at most this fraction of the height above or below the original's
BEHIND = 0.4  # the fraction of the copies that stand behind the original
MIN_VISIBLE = 0.2  # the copy shows in at least this fraction of its box
MIN_IN_IMAGE, MAX_ON_CLASS = 0.75, 0.35  # fractions of the copy
MAX_HIDDEN, MAX_IOU = 0.5, 0.5  # what the copy may cover of any other box, and its IoU with one


def with_copy(bag: Bag, on_object: Tensor) -> Bag:
    """The bag with a copy of one boxed object pasted beside it, or as it is when the copy does not fit.

    Args:
        bag: with an image and at least one pseudo box.
        on_object: [P, C] bool: the patches that show each class. They give the object's outline.
    """
    assert bag.pseudo_boxes is not None and bag.image is not None
    seeds, (_, height, width) = bag.pseudo_boxes, bag.feature_map.shape
    boxes, index = seeds.boxes / bag.stride, int((seeds.scores**4 + 1e-6).multinomial(1))
    source = boxes[index]
    if (source[2:] - source[:2]).min() < MIN_SIDE:
        return bag
    mirror, behind = (torch.rand(2) < torch.tensor([0.5, BEHIND])).tolist()
    target = _place(source, width)

    def origins(places: Tensor, axis: int) -> Tensor:
        """The places in the original that these places in the copy show, along x or y."""
        fraction = (places - target[axis]) / (target[axis + 2] - target[axis])
        return torch.lerp(source[axis], source[axis + 2], 1 - fraction if mirror and not axis else fraction)

    def indices(size: int, axis: int, per_patch: int) -> Tensor:
        places = (torch.arange(size * per_patch, device=boxes.device) + 0.5) / per_patch
        return (origins(places, axis) * per_patch).long().clamp(0, size * per_patch - 1)

    centres, shows_class = patch_centres(height, width, boxes.device), on_object[:, seeds.classes[index]]
    patches = (indices(height, 1, 1)[:, None] * width + indices(width, 0, 1)).flatten()
    pasted = _holds(target[None], centres)[0] & shows_class[patches] & ~(shows_class & behind)
    covered = _holds(boxes, centres)
    hides_too_much = ((covered & pasted).sum(1) > MAX_HIDDEN * covered.sum(1)).any()
    if hides_too_much or pasted.sum() < (MIN_VISIBLE * area(target)).clamp(min=3):
        return bag
    box = clipped(target[None], (height, width))
    # A scrap at the border, or a copy that lies mostly on its own class, would look like an object part.
    if area(box) < MIN_IN_IMAGE * area(target) or shows_class[pasted].float().mean() > MAX_ON_CLASS:
        return bag
    if behind:  # the box of what stays visible, to within a patch
        low, high = centres[pasted].aminmax(dim=0)
        box = torch.cat([box[:, :2].maximum(low - 1), box[:, 2:].minimum(high + 1)], 1)
    if iou(box, boxes).max() > MAX_IOU:
        return bag

    patches = patches.where(pasted, torch.arange(len(patches), device=patches.device))
    features = bag.feature_map.permute(1, 2, 0).flatten(0, 1)[patches].view(height, width, -1)
    copy = bag.image.index_select(0, indices(height, 1, bag.stride)).index_select(
        1, indices(width, 0, bag.stride)
    )
    by_patch = (height, bag.stride, width, 3 * bag.stride)
    image = copy.view(by_patch).where(pasted.view(height, 1, width, 1), bag.image.reshape(by_patch))
    added = (box * bag.stride, seeds.classes[index, None], seeds.scores[index, None])
    seeds = Seeds(*map(torch.cat, zip(seeds, added, strict=True)))
    image = image.view_as(bag.image)
    return replace(bag, feature_map=features.permute(2, 0, 1), image=image, pseudo_boxes=seeds)


def _place(source: Tensor, width: int) -> Tensor:
    """A box [4] to the left or right of `source` [4], more often on the side that has more room."""
    x1, y1, x2, y2 = source.tolist()
    scale, gap, rise, side = torch.rand(4).tolist()
    scale, gap = (low + (high - low) * x for x, (low, high) in ((scale, SCALES), (gap, GAPS)))
    middle, reach = (x1 + x2) / 2, scale * (x2 - x1) / 2
    middle += gap * ((x2 - x1) / 2 + reach) * (1 if side > middle / width else -1)
    foot = y2 + RISE * (2 * rise - 1) * (y2 - y1)
    return source.new_tensor([middle - reach, foot - scale * (y2 - y1), middle + reach, foot])


def _holds(boxes: Tensor, centres: Tensor) -> Tensor:
    """[G, P] whether each of `boxes` [G, 4] holds each of `centres` [P, 2]."""
    return ((centres > boxes[:, None, :2]) & (centres < boxes[:, None, 2:])).all(2)

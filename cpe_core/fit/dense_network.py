"""A one-stage detector on patch features: each patch gives class logits and one box.

P = H * W patches, K channels, C classes, G pseudo boxes. Boxes are x1 y1 x2 y2 in units of patches.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..assignment import Seeds
from ..geometry import giou, iou, patch_centres
from ..refinement import small_linear

DILATIONS = (1, 2, 4, 8, 1)
PRIOR_LOGIT = -4.5
TYPICAL_REACH = 3.0  # patches from a patch to each side of its box, before training
POSITIVES = 10  # the most patches that learn one box


class Matches(NamedTuple):
    """The N patches that learn a pseudo box."""

    patches: Tensor  # [N]
    boxes: Tensor  # [N] indices of the pseudo boxes
    strengths: Tensor  # [N] 1 for each box's best patch
    best_ious: Tensor  # [N] the best IoU that any of the box's patches reaches


class _Block(nn.Module):
    """A residual bottleneck on [1, H, W, width]."""

    def __init__(self, width: int, dilation: int):
        super().__init__()
        self.norm, self.narrow = nn.LayerNorm(width), nn.Linear(width, width // 3)
        self.conv = nn.Conv2d(width // 3, width // 3, 3, padding=dilation, dilation=dilation)
        self.widen = nn.Linear(width // 3, width)
        nn.init.zeros_(self.widen.weight)

    def forward(self, x: Tensor) -> Tensor:
        narrow = self.narrow(self.norm(x)).relu().permute(0, 3, 1, 2)
        return x + self.widen(self.conv(narrow).permute(0, 2, 3, 1).relu())


class DenseNetwork(nn.Module):
    """Dilated convolutions over `width` channels, then `classes` logits and four distances at each patch."""

    def __init__(self, width: int, classes: int):
        super().__init__()
        self.blocks = nn.Sequential(*(_Block(width, dilation) for dilation in DILATIONS), nn.LayerNorm(width))
        self.out = small_linear(width, 5 + classes)
        nn.init.constant_(self.out.bias[5:], PRIOR_LOGIT)

    def forward(self, features: Tensor, mirror: bool) -> tuple[Tensor, Tensor]:
        """Logits [P, C] and boxes [P, 4] from `features` [H, W, width].

        With `mirror` the network reads the map mirrored, and its results are mirrored back.
        """
        flipped = [1] if mirror else []
        out = self.out(self.blocks(features.flip(flipped)[None]))[0].flip(flipped).flatten(0, 1).float()
        reach = TYPICAL_REACH * out[:, [2, 1, 0, 3] if mirror else [0, 1, 2, 3]].clamp(max=4).exp()
        centres = patch_centres(features.shape[0], features.shape[1], features.device)
        logits = out[:, 5:] + out[:, 4:5]  # all classes share what makes an object
        return logits, torch.cat([centres - reach[:, :2], centres + reach[:, 2:]], 1)


def centre_offsets(boxes: Tensor, centres: Tensor) -> Tensor:
    """[G, P] 0 at the centre of each of `boxes` [G, 4] and 1 on its outline. Any box holds a patch."""
    middles, halves = (boxes[:, :2] + boxes[:, 2:]) / 2, (boxes[:, 2:] - boxes[:, :2]) / 2
    return ((centres - middles[:, None]).abs() / halves[:, None].clamp(min=0.51)).amax(2)


@torch.no_grad()
def match(logits: Tensor, boxes: Tensor, targets: Seeds, offsets: Tensor) -> Matches:
    """Task-aligned assignment (Feng et al., 2021), with a preference for the centre.

    A pseudo box takes the patches inside it that already predict it best. `offsets` is [G, P].
    """
    overlaps = iou(targets.boxes, boxes)
    alignment = logits.sigmoid().T[targets.classes].sqrt() * (overlaps + 0.02) ** 3 * (-2 * offsets**2).exp()
    values, patches = (alignment * (offsets <= 1)).topk(min(POSITIVES, len(boxes)))
    alignment = torch.zeros_like(alignment).scatter(1, patches, values)
    # A patch that several boxes want goes to the one that it overlaps most.
    owners = torch.where(alignment > 0, overlaps, -1).argmax(0)
    alignment *= owners == torch.arange(len(overlaps), device=owners.device)[:, None]
    rows, patches = alignment.nonzero().T
    strengths = (alignment[rows, patches] / alignment.amax(1)[rows]).sqrt()
    return Matches(patches, rows, strengths, (overlaps * (alignment > 0)).amax(1)[rows])


def dense_losses(
    logits: Tensor, boxes: Tensor, centres: Tensor, targets: Seeds, ignore_mask: Tensor, class_weights: Tensor
) -> tuple[Tensor, Tensor, Matches]:
    """Quality focal loss (Li et al., 2020), GIoU loss, and the matches that they used.

    Args:
        logits, boxes, centres: [P, C], [P, 4] and [P, 2].
        targets: the pseudo boxes, whose scores weight their losses.
        ignore_mask: [P, C] True where there may be an object without a pseudo box. Outside the pseudo
            boxes of that class, such a patch is no negative.
        class_weights: [C] the weight of each class's negatives.
    """
    wanted, weights = torch.zeros_like(logits), (~ignore_mask).float()
    none = targets.classes
    matches, box_loss = Matches(none, none, targets.scores, targets.scores), 0 * boxes.sum()
    if len(targets.boxes):
        offsets = centre_offsets(targets.boxes, centres)
        matches = match(logits, boxes, targets, offsets)
        weights = weights.index_add(1, targets.classes, (offsets <= 1).T.float()).clamp(max=1) * class_weights
        classes, box_weights = targets.classes[matches.boxes], targets.scores[matches.boxes]
        wanted[matches.patches, classes] = matches.strengths * (1 + matches.best_ious) / 2
        weights[matches.patches, classes] = box_weights
        losses = 1 - giou(boxes[matches.patches], targets.boxes[matches.boxes])
        box_loss = 2 * (losses * matches.strengths * box_weights).sum()
    else:
        weights *= class_weights
    errors = F.binary_cross_entropy_with_logits(logits, wanted, reduction="none")
    class_loss = (errors * (logits.sigmoid() - wanted) ** 2 * weights).sum()
    scale = 4 * max(len(targets.boxes), 1) ** 0.5  # crowded images count more, but not in proportion
    return class_loss / scale, box_loss / scale, matches

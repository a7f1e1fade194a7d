"""A small network that scores how well a box fits an object of each class, and regresses the box."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..assignment import Seeds
from ..geometry import iou, to_deltas, widened
from ..integral_image import box_means
from ..losses import regression_loss
from ..parts import Sizes
from ..refinement import small_linear

TARGET_IOU, TARGET_RAMP = 0.3, 0.4  # the target score rises from 0 to 1 as the IoU does from 0.3 to 0.7
TOUCHING_IOU = 0.05  # a box that overlaps a seed this much is supervised by it
REGRESSION_IOU, REGRESSION_WEIGHT = 0.4, 0.3
MAX_SEED_WEIGHT = 1.5


class BoxScorer(nn.Module):
    """An MLP on a box's mean feature, its size, and a grid of means whose outer ring lies outside it.

    Args:
        sizes: the number of classes and the depth of the feature map.
        bins: the side of the grid.
        width: the channels in the grid: a projection of the features, and the foreground probability.
        hidden: the width of the hidden layer.
        dropout: the dropout probability of input channels and hidden units.
    """

    def __init__(self, sizes: Sizes, bins: int, width: int, hidden: int, dropout: float):
        super().__init__()
        self.bins, self.dropout = bins, dropout
        self.narrow = nn.Linear(sizes.channels, width - 1)
        self.from_grid = nn.Linear(bins**2 * width, hidden)
        self.from_box = nn.Linear(sizes.channels + 2, hidden)
        self.out = small_linear(hidden, sizes.classes + 5, std=0.002)  # deltas, objectness, class logits
        nn.init.constant_(self.out.bias[5:], -3.0)

    def forward(
        self, patch_features: Tensor, foreground: Tensor, boxes: Tensor, box_features: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Logits [N, C] and box deltas [N, 4].

        Args:
            patch_features: [H, W, K], in the precision to compute in.
            foreground: [H, W, 1] the probability of any class.
            boxes: [N, 4] in patches.
            box_features: [N, K] the mean of `patch_features` in each box.
        """
        dtype = patch_features.dtype
        channel_mask = F.dropout(box_features.new_ones(box_features.shape[1]), self.dropout, self.training)
        precision = torch.autocast(patch_features.device.type, dtype, enabled=dtype != torch.float32)
        with precision:
            projected = self.narrow(patch_features * channel_mask.to(dtype))
        feature_map = torch.cat([projected.float(), 2 * foreground], 2)
        grid = box_means(feature_map, widened(boxes, 1 / (self.bins - 2)), self.bins)
        log_size = ((boxes[:, 2:] - boxes[:, :2]).clamp(min=0.1) / 10).log()
        # Training flips the grid half the time, and testing averages both ways.
        flips = [bool(torch.rand(()) < 0.5)] if self.training else [False, True]
        with precision:
            grids = torch.stack([grid.flip(2) if flip else grid for flip in flips]).flatten(2)
            hidden = self.from_grid(grids) + self.from_box(
                torch.cat([box_features * channel_mask, log_size], 1)
            )
        out = self.out(F.dropout(hidden.float().relu(), self.dropout, self.training))
        out[:, :, 0] *= out.new_tensor([-1.0 if flip else 1.0 for flip in flips])[:, None]
        out = out.mean(0)
        return out[:, 5:] + out[:, 4:5], out[:, :4]  # the objectness logit is shared by all classes


def scorer_losses(
    logits: Tensor, deltas: Tensor, boxes: Tensor, seeds: Seeds | None, ignore_mask: Tensor
) -> tuple[Tensor, Tensor]:
    """The score loss of `logits` [N, C] and the regression loss of `deltas` [N, 4], for `boxes` [N, 4].

    Without `seeds`, every box is a negative. A box that touches no seed of a class is not a negative for it
    where `ignore_mask` [N, C] is set, since it may hold another instance.
    """
    if seeds is None:
        return F.softplus(logits).sum(1).mean(), 0 * deltas.sum()
    overlaps = iou(boxes, seeds.boxes)
    best, nearest = overlaps.max(1)
    class_iou = torch.zeros_like(logits).scatter_reduce_(
        1, seeds.classes.expand_as(overlaps), overlaps, "amax"
    )
    seed_weights = (2 * seeds.scores).clamp(max=MAX_SEED_WEIGHT)[nearest]
    weights = torch.where(class_iou > TOUCHING_IOU, seed_weights[:, None], (~ignore_mask).float())
    targets = ((class_iou - TARGET_IOU) / TARGET_RAMP).clamp(0, 1)
    score_loss = F.binary_cross_entropy_with_logits(logits, targets, weights, reduction="sum") / len(boxes)
    target_deltas = to_deltas(boxes, seeds.boxes[nearest])
    box_loss = regression_loss(deltas, target_deltas, seed_weights * (best > REGRESSION_IOU))
    return score_loss, REGRESSION_WEIGHT * box_loss

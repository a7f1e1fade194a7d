"""A small network that judges how well a box fits an object of each class, and moves it."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .assignment import Seeds
from .geometry import iou, to_deltas, widened
from .integral_image import box_means
from .losses import regression_loss
from .parts import Sizes
from .refinement import small_linear


class BoxScorer(nn.Module):
    """It reads a grid of means whose outer ring lies outside the box, and the box's own mean and size."""

    def __init__(self, sizes: Sizes, bins: int, width: int, hidden: int, dropout: float):
        super().__init__()
        self.bins, self.dropout = bins, dropout
        self.narrow = nn.Linear(sizes.channels, width - 1)
        self.from_grid, self.from_box = (
            nn.Linear(bins**2 * width, hidden),
            nn.Linear(sizes.channels + 2, hidden),
        )
        self.out = small_linear(hidden, sizes.classes + 5, std=0.002)
        nn.init.constant_(self.out.bias[5:], -3.0)

    def forward(
        self, cells: Tensor, foreground: Tensor, boxes: Tensor, means: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Logits [N, C] and deltas [N, 4], from `cells` [H, W, K] in the precision to work in,
        `foreground` [H, W, 1], `boxes` [N, 4] in cells, and the `means` [N, K] of the cells in each.
        """
        kept = F.dropout(means.new_ones(means.shape[1]), self.dropout, self.training)
        precision = torch.autocast(cells.device.type, cells.dtype, enabled=cells.dtype != torch.float32)
        with precision:
            narrow = self.narrow(cells * kept.to(cells.dtype))
        plane = torch.cat([narrow.float(), 2 * foreground], 2)
        grid = box_means(plane, widened(boxes, 1 / (self.bins - 2)), self.bins)
        size = ((boxes[:, 2:] - boxes[:, :2]).clamp(min=0.1) / 10).log()
        # Training reads the grid mirrored half the time, and testing reads it both ways.
        mirrors = [bool(torch.rand(()) < 0.5)] if self.training else [False, True]
        with precision:
            grids = torch.stack([grid.flip(2) if mirror else grid for mirror in mirrors]).flatten(2)
            hidden = self.from_grid(grids) + self.from_box(torch.cat([means * kept, size], 1))
        out = self.out(F.dropout(hidden.float().relu(), self.dropout, self.training))
        out[:, :, 0] *= out.new_tensor([-1.0 if mirror else 1.0 for mirror in mirrors])[:, None]
        out = out.mean(0)
        return out[:, 5:] + out[:, 4:5], out[:, :4]  # all classes share what makes a box fit


def scorer_losses(
    logits: Tensor, deltas: Tensor, boxes: Tensor, seeds: Seeds | None, suspect: Tensor
) -> tuple[Tensor, Tensor]:
    """The losses of `logits` [N, C] and `deltas` [N, 4].

    The goal rises from 0 to 1 as the IoU with a seed does from 0.3 to 0.7.
    Away from its seeds, a class teaches nothing where it is `suspect` [N, C]: that may be another instance.
    """
    if seeds is None:
        return F.softplus(logits).sum(1).mean(), 0 * deltas.sum()
    overlaps = iou(boxes, seeds.boxes)
    best, nearest = overlaps.max(1)
    by_class = torch.zeros_like(logits).scatter_reduce_(
        1, seeds.classes.expand_as(overlaps), overlaps, "amax"
    )
    trust = (2 * seeds.scores).clamp(max=1.5)[nearest]
    weights = torch.where(by_class > 0.05, trust[:, None], (~suspect).float())
    goals = ((by_class - 0.3) / 0.4).clamp(0, 1)
    fit = F.binary_cross_entropy_with_logits(logits, goals, weights, reduction="sum") / len(boxes)
    return fit, 0.3 * regression_loss(deltas, to_deltas(boxes, seeds.boxes[nearest]), trust * (best > 0.4))

"""Exact means of a map over boxes, at a cost that does not depend on their size."""

import torch
import torch.nn.functional as F
from torch import Tensor

from .geometry import area


def box_sums(feature_map: Tensor, boxes: Tensor, bins: int = 1) -> Tensor:
    """[N, bins, bins, K] the integral of `feature_map` [H, W, K] over a grid on each of `boxes` [N, 4].

    Boxes are in the map's cells. The map is constant within a cell and zero outside, so bilinear reads of
    its integral image are exact.
    """
    height, width, _ = feature_map.shape
    table = F.pad(feature_map.cumsum(0).cumsum(1), (0, 0, 1, 0, 1, 0)).flatten(0, 1)
    steps = torch.linspace(0, 1, bins + 1, device=boxes.device)

    def neighbours(low: Tensor, high: Tensor, size: int) -> tuple[Tensor, Tensor]:
        edges = torch.lerp(low[:, None], high[:, None], steps).clamp(0, size)
        first = edges.floor().clamp(max=size - 1)
        return torch.stack([first, first + 1], 2).long(), torch.stack([1 - (edges - first), edges - first], 2)

    x, x_weights = neighbours(boxes[:, 0], boxes[:, 2], width)
    y, y_weights = neighbours(boxes[:, 1], boxes[:, 3], height)
    rows = y[:, :, None, :, None] * (width + 1) + x[:, None, :, None, :]
    weights = y_weights[:, :, None, :, None] * x_weights[:, None, :, None, :]
    corners = F.embedding_bag(rows.view(-1, 4), table, mode="sum", per_sample_weights=weights.view(-1, 4))
    return corners.view(boxes.shape[0], bins + 1, bins + 1, -1).diff(dim=1).diff(dim=2)


def box_means(feature_map: Tensor, boxes: Tensor, bins: int = 1) -> Tensor:
    """As `box_sums`, over each bin's area. A box without area has the mean 0."""
    return box_sums(feature_map, boxes, bins) * (bins**2 / area(boxes).clamp(min=0.01))[:, None, None, None]

"""Moves a box's four edges onto its object, from a crop of the pixels and of the features around it.

Every crop has the same size, so small objects are seen far more finely than on the backbone's grid.
N boxes, as x1 y1 x2 y2 in units of patches. Sides are in the order left, top, right, bottom.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..geometry import giou, patch_centres

BINS = 24  # a crop's features are BINS x BINS, and its pixels twice as fine
MARGIN, MIN_MARGIN = 0.3, 0.15  # a crop extends its box by this fraction, and by so many patches more
MIN_SIDE = 0.3  # patches
FLAT = 7.65  # of 255: a crop with less contrast than this is not stretched much further
PIXEL_CHANNELS, WIDTH, EDGE_WIDTH = 16, 24, 48


class Scene(NamedTuple):
    """What crops are taken from."""

    pixels: Tensor  # [3, height, width] from 0 to 255
    patch_features: Tensor  # [H, W, K]
    narrow_features: Tensor  # [H, W, channels] a learnt projection of those


class Edges(NamedTuple):
    """For each side of N boxes, a distribution over its place, counted inward from the crop's border."""

    logits: Tensor  # [N, 4, BINS]
    windows: Tensor  # [N, 4] the crops

    def boxes(self) -> Tensor:
        """[N, 4] with each edge at its expected place."""
        places = (torch.arange(BINS, device=self.logits.device) + 0.5) / BINS
        inward = (self.logits.softmax(2) @ places) * self._spans()
        boxes = self.windows + inward
        return torch.cat([boxes[:, :2].minimum(boxes[:, 2:]), boxes[:, :2].maximum(boxes[:, 2:])], 1)

    def confidence(self) -> Tensor:
        """[N] the probability of each edge's three likeliest bins, averaged over the sides."""
        return self.logits.softmax(2).topk(3).values.sum(2).mean(1)

    def loss(self, targets: Tensor) -> Tensor:
        """Distribution focal loss (Li et al., 2020) and GIoU loss against `targets` [N, 4]."""
        places = ((targets - self.windows) / self._spans() * BINS - 0.5).clamp(0, BINS - 1)
        two_hot = (1 - (places[..., None] - torch.arange(BINS, device=places.device)).abs()).clamp(min=0)
        cross_entropy = -(two_hot * self.logits.log_softmax(2)).sum(2).mean()
        return cross_entropy / 2 + 2 * (1 - giou(self.boxes(), targets)).mean()

    def _spans(self) -> Tensor:
        """[N, 4] the signed distance from each side of a crop to the opposite one."""
        return self.windows.roll(2, 1) - self.windows


class EdgeRefiner(nn.Module):
    """Convolutions over each crop, which is then pooled into a profile of columns and one of rows.

    As in the paper, each profile is read in both directions, and one network reads all four.

    Args:
        channels: the depth of Scene.narrow_features.
    """

    def __init__(self, channels: int):
        super().__init__()
        self.from_pixels = nn.Conv2d(3, PIXEL_CHANNELS, 4, stride=2, padding=1)
        self.mix = nn.Conv2d(PIXEL_CHANNELS + channels + 3, WIDTH, 1)
        self.convs = nn.ModuleList(nn.Conv2d(WIDTH, WIDTH, 3, padding=n, dilation=n) for n in (1, 2))
        self.to_edge = nn.Sequential(
            nn.Conv1d(2 * WIDTH, EDGE_WIDTH, 5, padding=2),
            nn.ReLU(),
            nn.Conv1d(EDGE_WIDTH, EDGE_WIDTH, 5, padding=4, dilation=2),
            nn.ReLU(),
            nn.Conv1d(EDGE_WIDTH, 1, 1, bias=False),
        )
        self.place_bias = nn.Parameter(torch.zeros(BINS))

    def forward(self, scene: Scene, boxes: Tensor) -> Edges:
        """The edges of the objects that `boxes` [N, 4] roughly fit."""
        height, width, _ = scene.patch_features.shape
        sizes = (boxes[:, 2:] - boxes[:, :2]).clamp(min=MIN_SIDE)
        margins = MARGIN * sizes + MIN_MARGIN
        windows = torch.cat([boxes[:, :2] - margins, boxes[:, :2] + sizes + margins], 1)
        normalised = 2 * windows / windows.new_tensor([width, height] * 2) - 1
        grid, dtype = _sampling_grid(normalised, BINS), scene.patch_features.dtype

        likeness = F.grid_sample(_likeness(scene.patch_features, boxes, sizes), grid, align_corners=False)
        in_image = (grid.abs() < 1).all(3)[:, None]
        log_area = (sizes.prod(1).log() / 4 - 1)[:, None, None, None].expand_as(likeness)
        features = _crop(scene.narrow_features.float().permute(2, 0, 1), grid, "zeros")
        pixels = self._standardised(_crop(scene.pixels, _sampling_grid(normalised, 2 * BINS), "border"))
        with torch.autocast(boxes.device.type, dtype, enabled=dtype != torch.float32):
            x = self.from_pixels(pixels.contiguous(memory_format=torch.channels_last)).relu()
            rest = torch.cat([features, 4 * likeness - 2, in_image, log_area], 1).to(x.dtype)
            x = self.mix(torch.cat([x, rest], 1).contiguous(memory_format=torch.channels_last))
            for conv in self.convs:
                x = x + conv(x.relu())
        x = x.permute(0, 2, 3, 1).float()  # reductions are far quicker with the channels innermost
        columns, rows = (torch.cat([x.mean(axis), x.amax(axis)], 2).mT for axis in (1, 2))
        profiles = torch.stack([columns, rows, columns.flip(2), rows.flip(2)], 1)
        return Edges(self.to_edge(profiles.flatten(0, 1)).view(-1, 4, BINS) + self.place_bias, windows)

    def _standardised(self, crops: Tensor) -> Tensor:
        """Colours [N, 3, S, S] relative to those of each crop's middle. Training sometimes shuffles them."""
        middle = slice(2 * BINS // 3, 4 * BINS // 3)
        crops = crops - crops[..., middle, middle].mean((2, 3), keepdim=True)
        crops = crops / (crops.square().mean((1, 2, 3), keepdim=True).sqrt() + FLAT)
        return crops[:, torch.randperm(3)] if self.training and torch.rand(()) < 0.3 else crops


def _sampling_grid(windows: Tensor, bins: int) -> Tensor:
    """[N, bins, bins, 2] the centres of a grid on each of `windows` [N, 4]."""
    steps = patch_centres(bins, bins, windows.device).view(bins, bins, 2) / bins
    return torch.lerp(windows[:, None, None, :2], windows[:, None, None, 2:], steps)


def _crop(source: Tensor, grid: Tensor, padding: str) -> Tensor:
    """[K, H, W] and [N, S, S, 2] -> [N, K, S, S]."""
    crops = F.grid_sample(source[None], grid.flatten(0, 1)[None], padding_mode=padding, align_corners=False)
    return crops[0].unflatten(1, (grid.shape[0], -1)).transpose(0, 1)


def _likeness(patch_features: Tensor, boxes: Tensor, sizes: Tensor) -> Tensor:
    """[N, 1, H, W] the cosine similarity of each patch to the middle of each box."""
    height, width, _ = patch_features.shape
    features = patch_features.flatten(0, 1)
    offsets = patch_centres(height, width, boxes.device) - (boxes[:, :2] + sizes / 2)[:, None]
    weights = (-(offsets / (sizes[:, None] / 4 + 0.1)).square().sum(2) / 2).softmax(1)
    middles = F.normalize(weights.to(features.dtype) @ features)
    lengths = torch.linalg.vector_norm(features, dim=1, dtype=torch.float32).clamp(min=1e-6)
    return ((middles @ features.T) / lengths).view(-1, 1, height, width)

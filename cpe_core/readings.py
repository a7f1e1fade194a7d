"""What CPE's encoders read of a feature map [K, H, W]: the paper's channel mean, or one of our two maps."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .parts import Bag

SATURATION = 0.35  # a class map is flat above this fraction of its peak


def channel_mean(bag: Bag) -> Tensor:
    """[1, H, W], in the precision of the boxes."""
    channel_sum = bag.feature_map.permute(1, 2, 0).sum(2, dtype=bag.boxes.dtype)
    return channel_sum[None] / len(bag.feature_map)


def magnitude(maps: Tensor) -> Tensor:
    """[P, 1, 1] the mean absolute value of each of `maps` [P, H, W], kept above 0."""
    return maps.abs().mean((1, 2), keepdim=True) + 1e-6


def _mix_channels(bag: Bag, weight: Tensor) -> Tensor:
    """[P, H, W] a 1 x 1 convolution by `weight` [P, K]."""
    return F.linear(bag.feature_map.permute(1, 2, 0).to(weight.dtype), weight).permute(2, 0, 1)


class Projection(nn.Module):
    """Learned sums of the channels. Each starts as their mean, and weight decay pulls it back there.

    `channels` is K, and `count` the number of sums, P. `lr_factor` multiplies their learning rate.
    """

    def __init__(self, channels: int, count: int, lr_factor: float):
        super().__init__()
        self.weight, self.lr_factor = nn.Parameter(torch.zeros(count, channels)), lr_factor

    def forward(self, bag: Bag) -> Tensor:
        """[P, H, W]."""
        return channel_mean(bag) + _mix_channels(bag, self.weight * self.weight.shape[1] ** -0.5)


class ClassActivation(nn.Module):
    """Class activation maps (Zhou et al., 2016): a linear tag classifier, applied at every position.

    Args:
        channels: K.
        classes: C.
        normalise: divide the feature map by its mean absolute value first.
        lr_factor: multiplies the classifier's learning rate.
    """

    def __init__(self, channels: int, classes: int, normalise: bool, lr_factor: float):
        super().__init__()
        self.normalise, self.lr_factor = normalise, lr_factor
        self.weight = nn.Parameter(torch.zeros(classes, channels))
        self.bias = nn.Parameter(torch.zeros(classes))

    def forward(self, bag: Bag) -> tuple[Tensor, Tensor]:
        """The maps [C, H, W], each from 0 to 1, and the image's logits [C].

        The maps have no gradient, since the MIL loss would shrink them to the most telling object part.
        Their peaks are cut off, or the steepest step would lie around that part.
        """
        activations = _mix_channels(bag, self.weight)
        if self.normalise:
            activations = activations / (bag.feature_map.abs().mean(dtype=activations.dtype) + 1e-6)
        positive = activations.detach().relu()
        ceiling = SATURATION * positive.amax((1, 2), keepdim=True) + 1e-6
        return (positive / ceiling).clamp(max=1), activations.mean((1, 2)) + self.bias


def classes_to_read(bag: Bag, logits: Tensor, count: int) -> Tensor:
    """The indices of the `count` classes with the highest `logits` [C].

    In training, all tagged classes come first, and at least one other follows as a negative.
    """
    if bag.labels is not None:
        logits, count = logits.masked_fill(bag.labels > 0, torch.inf), max(count, len(bag.tags) + 1)
    return logits.argsort(descending=True, stable=True)[:count]

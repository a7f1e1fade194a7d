"""The base class of backbones."""

from typing import NamedTuple

from torch import Tensor, nn

from ..parts import Registrable


class FrozenSplit(NamedTuple):
    """A backbone as its frozen first layers and the rest. Both give maps at the backbone's stride."""

    frozen: nn.Module
    trainable: nn.Module
    channels: int  # of the map between them


class MapBackbone(Registrable):
    """Turns images into one feature map. A subclass sets `channels` and `stride`, and writes `forward`."""

    channels: int  # K
    stride: int
    size_divisibility = 1  # the sides of an input must be multiples of this
    has_saliency = False  # True when the map has one more channel, for Bag.saliency
    pixel_statistics: tuple[list[float], ...] = ()  # the mean and std that its weights expect, if it knows
    cacheable = True  # if it is frozen, its name, stride and weights decide its output

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        """Normalised RGB [B, 3, H, W] -> {"map": [B, K, H / stride, W / stride]}."""
        raise NotImplementedError

    def split_pretrained(
        self, tensors: dict[str, Tensor]
    ) -> tuple[dict[str, Tensor], dict[str, Tensor] | None]:
        """From a file of pretrained weights: a state dict for this module, and one for BoxHead's layers.

        The second is None for a model without fc6 and fc7. By default the file is this module's state dict.
        """
        return tensors, None

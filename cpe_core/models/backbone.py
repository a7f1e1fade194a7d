"""What the detector needs of a backbone."""

from torch import Tensor, nn


class MapBackbone(nn.Module):
    """Turns normalised RGB images [B, 3, H, W] into {"map": [B, K, H / stride, W / stride]}."""

    channels: int  # K
    stride: int
    size_divisibility = 1  # the sides of an input must be multiples of this
    has_saliency = False  # True when the map has one more channel, for Bag.saliency
    pixel_statistics: tuple[list[float], ...] = ()  # the mean and std that its weights expect, if it knows

    def split_pretrained(
        self, tensors: dict[str, Tensor]
    ) -> tuple[dict[str, Tensor], dict[str, Tensor] | None]:
        """From a classification model's weights: a state dict for this module, and one for BoxHead's layers.

        The second is None for a kind of model that has no fc6 and fc7.
        """
        raise NotImplementedError

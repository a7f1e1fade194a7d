"""Any timm model as a frozen backbone."""

from collections.abc import Callable
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from ..errors import InputError
from . import dinov2, packed_dinov2
from .attention import WatchAttention
from .backbone import MapBackbone


class FrozenTimm(MapBackbone):
    """A timm model's last feature map. Saliency is the class token's last attention, or each patch's norm.

    Args:
        name: the model's name in timm. Its weights start random: see `split_pretrained`.
        initialise: False may leave the weights undefined, which saves time when they are about to be loaded.
    """

    has_saliency = True

    def __init__(self, name: str, initialise: bool = True):
        super().__init__()
        self.name, self.fixed_size = name, None
        model: Any
        if name in dinov2.SHAPES:
            model, statistics = dinov2.Dinov2(dinov2.SHAPES[name]), (dinov2.MEAN, dinov2.STD)
            self.stride = dinov2.PATCH
            if initialise:
                model.initialise()
        else:
            model = _create(name)
            statistics = model.pretrained_cfg["mean"], model.pretrained_cfg["std"]
            self.stride = model.feature_info[-1]["reduction"] if hasattr(model, "feature_info") else 32
            if not hasattr(model, "dynamic_img_size") and model.pretrained_cfg.get("fixed_input_size"):
                self.fixed_size = model.pretrained_cfg["input_size"][1:]
        self.model: Any = model.requires_grad_(False).eval()
        self.pixel_statistics = tuple([255 * x for x in values] for values in statistics)
        self.channels = model.num_features
        self.size_divisibility = self.stride

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        """[B, 3, H, W] -> [B, K + 1, H / stride, W / stride]; the last channel is saliency, with mean 1."""
        grid = (images.shape[2] // self.stride, images.shape[3] // self.stride)
        if self.fixed_size:
            images = F.interpolate(images, self.fixed_size, mode="bilinear", antialias=True)
        features, first_row = self._run(images)
        prefix = getattr(self.model, "num_prefix_tokens", 0)
        if features.ndim == 3:  # tokens
            rows = images.shape[2] // self.stride
            features = features[:, prefix:].mT.unflatten(2, (rows, -1))
        elif getattr(self.model, "output_fmt", "NCHW") == "NHWC":
            features = features.permute(0, 3, 1, 2)
        saliency = features.norm(dim=1)
        if getattr(self.model, "cls_token", None) is not None:
            weights = first_row().mean(1)[:, prefix:] if first_row else None
            if weights is None or weights.shape != saliency.flatten(1).shape:
                raise InputError(
                    f"MODEL.BACKBONE.TIMM_NAME: {self.name} has a class token, but its attention to the "
                    "patches could not be read. Choose another model"
                )
            saliency = weights.view_as(saliency)
        saliency = saliency / saliency.mean((1, 2), keepdim=True).clamp(min=1e-12)
        features = torch.cat([features, saliency[:, None]], 1)
        if features.shape[2:] != grid:
            features = F.interpolate(features, grid, mode="bilinear")
        return {"map": features.contiguous(memory_format=torch.channels_last)}

    def _run(self, images: Tensor) -> tuple[Tensor, Callable[[], Tensor] | None]:
        """The model's features in float32, and WatchAttention's `first_row`."""
        dtype = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else images.dtype
        if isinstance(self.model, dinov2.Dinov2) and packed_dinov2.can_run(self.model, images, dtype):
            features, first_row = packed_dinov2.forward_features(self.model, images, dtype)
            return features, lambda: first_row
        with WatchAttention() as attention:
            return self.model.forward_features(images).float(), attention.first_row

    def split_pretrained(self, tensors: dict[str, Tensor]) -> tuple[dict[str, Tensor], None]:
        needed = self.model.state_dict()  # a file also holds a classifier
        return {f"model.{name}": tensor for name, tensor in tensors.items() if name in needed}, None


def _create(name: str) -> Any:
    import timm  # it takes over a second

    if not timm.is_model(name):
        raise InputError(f"MODEL.BACKBONE.TIMM_NAME: timm has no model named {name}")
    model = timm.create_model(name, num_classes=0)
    if hasattr(model, "dynamic_img_size"):
        return timm.create_model(name, num_classes=0, dynamic_img_size=True)
    return model

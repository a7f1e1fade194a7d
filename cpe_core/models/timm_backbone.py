"""Any timm model as a frozen backbone."""

from typing import Any, Self

import timm
import torch
import torch.nn.functional as F
from torch import Tensor

from ..errors import InputError
from .attention import WatchAttention
from .backbone import MapBackbone


class FrozenTimm(MapBackbone):
    """A timm model's last feature map. Saliency is the class token's last attention, or each patch's norm.

    Args:
        name: the model's name in timm. Its weights start random: see `split_pretrained`.
    """

    has_saliency = True

    def __init__(self, name: str):
        super().__init__()
        self.fixed_size = None
        if not timm.is_model(name):
            raise InputError(f"MODEL.BACKBONE.TIMM_NAME: timm has no model named {name}")
        model: Any = timm.create_model(name, num_classes=0)
        if hasattr(model, "dynamic_img_size"):
            model = timm.create_model(name, num_classes=0, dynamic_img_size=True)
        elif model.pretrained_cfg.get("fixed_input_size"):
            self.fixed_size = model.pretrained_cfg["input_size"][1:]
        self.name = name
        self.model: Any = model.requires_grad_(False).eval()
        self.pixel_statistics = tuple([255 * x for x in model.pretrained_cfg[key]] for key in ("mean", "std"))
        self.channels = model.num_features
        self.stride = model.feature_info[-1]["reduction"] if hasattr(model, "feature_info") else 32
        self.size_divisibility = self.stride

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        """[B, 3, H, W] -> [B, K + 1, H / stride, W / stride]; the last channel is saliency, with mean 1."""
        grid = (images.shape[2] // self.stride, images.shape[3] // self.stride)
        if self.fixed_size:
            images = F.interpolate(images, self.fixed_size, mode="bilinear", antialias=True)
        with WatchAttention() as attention:
            features = self.model.forward_features(images).float()
        prefix = getattr(self.model, "num_prefix_tokens", 0)
        if features.ndim == 3:  # tokens
            rows = images.shape[2] // self.stride
            features = features[:, prefix:].mT.unflatten(2, (rows, -1))
        elif getattr(self.model, "output_fmt", "NCHW") == "NHWC":
            features = features.permute(0, 3, 1, 2)
        saliency = features.norm(dim=1)
        if getattr(self.model, "cls_token", None) is not None:
            weights = attention.first_row().mean(1)[:, prefix:] if attention.first_row else None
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

    def split_pretrained(self, tensors: dict[str, Tensor]) -> tuple[dict[str, Tensor], None]:
        needed = self.model.state_dict()  # a file also holds a classifier
        return {f"model.{name}": tensor for name, tensor in tensors.items() if name in needed}, None

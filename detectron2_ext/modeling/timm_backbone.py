"""Any timm model as a frozen backbone."""

from typing import Any, Self

import timm
import torch
import torch.nn.functional as F
from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY
from torch import Tensor

from ..utils.errors import InputError
from .attention import WatchAttention
from .backbone import MapBackbone, load_exactly
from .pretrained import read_tensors


@BACKBONE_REGISTRY.register()
class FrozenTimm(MapBackbone):
    """The model's last map. Saliency is the class token's last attention, or else each patch's norm."""

    has_saliency = True

    def __init__(self, cfg: CfgNode, input_shape: ShapeSpec):
        super().__init__()
        name, self.fixed_size = cfg.MODEL.BACKBONE.TIMM_NAME, None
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

    @property
    def size_divisibility(self) -> int:
        return self.stride

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        """[B, 3, H, W] -> [B, K + 1, H / stride, W / stride]; the last channel is saliency, with mean 1."""
        grid = (images.shape[2] // self.stride, images.shape[3] // self.stride)
        if self.fixed_size:
            images = F.interpolate(images, self.fixed_size, mode="bilinear", antialias=True)
        with WatchAttention() as attention:
            maps = self.model.forward_features(images).float()
        prefix = getattr(self.model, "num_prefix_tokens", 0)
        if maps.ndim == 3:  # tokens
            rows = images.shape[2] // self.stride
            maps = maps[:, prefix:].mT.unflatten(2, (rows, -1))
        elif getattr(self.model, "output_fmt", "NCHW") == "NHWC":
            maps = maps.permute(0, 3, 1, 2)
        saliency = maps.norm(dim=1)
        if getattr(self.model, "cls_token", None) is not None:
            weights = attention.first_row().mean(1)[:, prefix:] if attention.first_row else None
            if weights is None or weights.shape != saliency.flatten(1).shape:
                raise InputError(
                    f"MODEL.BACKBONE.TIMM_NAME: {self.name} has a class token, but its attention to the "
                    "patches could not be read. Choose another model"
                )
            saliency = weights.view_as(saliency)
        maps = torch.cat(
            [maps, (saliency / saliency.mean((1, 2), keepdim=True).clamp(min=1e-12))[:, None]], 1
        )
        if maps.shape[2:] != grid:
            maps = F.interpolate(maps, grid, mode="bilinear")
        return {"map": maps.contiguous(memory_format=torch.channels_last)}

    def load_pretrained(self, path: str) -> None:
        own = self.model.state_dict()  # the file also holds a classifier, which is not needed
        load_exactly(self.model, {name: t for name, t in read_tensors(path).items() if name in own}, path)

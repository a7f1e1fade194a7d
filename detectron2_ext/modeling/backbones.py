"""Our backbones in Detectron2's registry, and ImageNet weights for its ResNet."""

import re
from typing import Any

from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY, Backbone
from detectron2.modeling.backbone.resnet import BottleneckBlock
from torch import Tensor

from cpe_core.models import timm_backbone, vgg
from cpe_core.models.backbone import MapBackbone

from ..utils.errors import InputError

# From the names of torchvision's and timm's ResNets to Detectron2's, in order
RESNET_NAMES: tuple[tuple[str, Any], ...] = (
    (r"^(?=conv1|bn1)", "stem."),
    (r"^layer(\d)", lambda match: f"res{int(match[1]) + 1}"),
    (r"bn(\d)", r"conv\1.norm"),
    (r"downsample\.0", "shortcut"),
    (r"downsample\.1", "shortcut.norm"),
)


class _Registered(MapBackbone, Backbone):
    def output_shape(self) -> dict[str, ShapeSpec]:
        return {"map": ShapeSpec(channels=self.channels, stride=self.stride)}


@BACKBONE_REGISTRY.register()
class DilatedVGG(vgg.DilatedVGG, _Registered):
    """VGG at stride 8, from MODEL.VGG and MODEL.BACKBONE.FREEZE_AT."""

    def __init__(self, cfg: CfgNode, input_shape: ShapeSpec):
        super().__init__(cfg.MODEL.VGG.DEPTHS, cfg.MODEL.VGG.WIDTHS, cfg.MODEL.BACKBONE.FREEZE_AT)


@BACKBONE_REGISTRY.register()
class FrozenTimm(timm_backbone.FrozenTimm, _Registered):
    """The timm model MODEL.BACKBONE.TIMM_NAME, frozen."""

    def __init__(self, cfg: CfgNode, input_shape: ShapeSpec):
        super().__init__(cfg.MODEL.BACKBONE.TIMM_NAME)


def rename_for(backbone: Backbone, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """The tensors for a backbone of Detectron2's, from its own state dict or a torchvision ResNet's."""
    if "layer1.0.conv1.weight" in tensors:
        bottlenecks = (module for module in backbone.modules() if isinstance(module, BottleneckBlock))
        if any(block.conv1.stride != (1, 1) for block in bottlenecks):
            raise InputError("torchvision's and timm's ResNet weights need MODEL.RESNETS.STRIDE_IN_1X1 False")
        for pattern, replacement in RESNET_NAMES:
            tensors = {re.sub(pattern, replacement, name): x for name, x in tensors.items()}
    needed = backbone.state_dict()
    # A file may hold a classifier and later stages too. More blocks in a stage mean another depth.
    stages = {name.split(".")[0] for name in needed}
    return {
        name: tensor
        for name, tensor in tensors.items()
        if name in needed or (name.split(".")[0] in stages and not name.endswith("num_batches_tracked"))
    }

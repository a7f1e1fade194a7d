"""VGG at stride 8: no pooling after the third block, and the fifth dilated by 2."""

from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY
from torch import Tensor, nn

from .backbone import MapBackbone, load_exactly
from .pretrained import read_tensors

# fc6 and fc7 as timm and as torchvision name them
FC_NAMES = {"pre_logits.fc1": 0, "pre_logits.fc2": 1, "classifier.0": 0, "classifier.3": 1}


@BACKBONE_REGISTRY.register()
class DilatedVGG(MapBackbone):
    def __init__(self, cfg: CfgNode, input_shape: ShapeSpec):
        super().__init__()
        blocks = list(zip(cfg.MODEL.VGG.DEPTHS, cfg.MODEL.VGG.WIDTHS, strict=True))
        self.channels, self.stride = input_shape.channels, 1
        layers: list[nn.Module] = []
        for block, (depth, width) in enumerate(blocks, 1):
            dilation = 2 if block >= 5 else 1
            for _ in range(depth):
                conv = nn.Conv2d(self.channels, width, 3, padding=dilation, dilation=dilation)
                nn.init.kaiming_normal_(conv.weight, nonlinearity="relu")
                nn.init.zeros_(conv.bias)  # type: ignore[arg-type]
                layers += [conv.requires_grad_(block > cfg.MODEL.BACKBONE.FREEZE_AT), nn.ReLU(inplace=True)]
                self.channels = width
            if block <= 3 and block < len(blocks):
                layers.append(nn.MaxPool2d(2))
                self.stride *= 2
            else:
                layers.append(nn.Identity())  # keeps the layer numbers of the pretrained files
        self.features = nn.Sequential(*layers)

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        return {"map": self.features(images)}

    def load_pretrained(self, path: str) -> dict[str, Tensor]:
        tensors = read_tensors(path)
        load_exactly(self, {name: t for name, t in tensors.items() if name.startswith("features.")}, path)
        found: dict[str, Tensor] = {}
        for name, index in FC_NAMES.items():
            if f"{name}.weight" in tensors:
                weight = tensors[f"{name}.weight"].flatten(1)
                if index == 0:  # pooled features have their channels innermost
                    weight = weight.unflatten(1, (self.channels, -1)).transpose(1, 2).flatten(1)
                found |= {f"fcs.{index}.weight": weight, f"fcs.{index}.bias": tensors[f"{name}.bias"]}
        return found

"""VGG at stride 8: no pooling after the third block, and the fifth dilated by 2."""

from collections.abc import Sequence

from torch import Tensor, nn

from .backbone import FrozenSplit, MapBackbone

# fc6 and fc7 as timm and as torchvision name them
FC_NAMES = {"pre_logits.fc1": 0, "pre_logits.fc2": 1, "classifier.0": 0, "classifier.3": 1}


class DilatedVGG(MapBackbone):
    """The paper's backbone. The defaults are VGG16's.

    Args:
        depths: the number of convolutions in each block.
        widths: each block's channels.
        freeze_at: the number of blocks, from the first, that do not train.
    """

    def __init__(
        self,
        depths: Sequence[int] = (2, 2, 3, 3, 3),
        widths: Sequence[int] = (64, 128, 256, 512, 512),
        freeze_at: int = 2,
    ):
        super().__init__()
        blocks = list(zip(depths, widths, strict=True))
        self.channels, self.stride = 3, 1
        layers: list[nn.Module] = []
        for block, (depth, width) in enumerate(blocks, 1):
            dilation = 2 if block >= 5 else 1
            for _ in range(depth):
                conv = nn.Conv2d(self.channels, width, 3, padding=dilation, dilation=dilation)
                nn.init.kaiming_normal_(conv.weight, nonlinearity="relu")
                nn.init.zeros_(conv.bias)  # type: ignore[arg-type]
                layers += [conv.requires_grad_(block > freeze_at), nn.ReLU(inplace=True)]
                self.channels = width
            if block <= 3 and block < len(blocks):
                layers.append(nn.MaxPool2d(2))
                self.stride *= 2
            else:
                layers.append(nn.Identity())  # keeps the layer numbers of the pretrained files
        self.features = nn.Sequential(*layers)
        self._first_trainable = sum(2 * depth + 1 for depth in depths[:freeze_at])
        self._splits = 4 <= freeze_at < len(blocks)  # the maps of earlier blocks are larger, and save less

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        return {"map": self.features(images)}

    def split_frozen(self) -> FrozenSplit | None:
        """None unless conv1 to conv4 are frozen and a later block trains."""
        if not self._splits or type(self).forward is not DilatedVGG.forward:  # a subclass may do more
            return None
        frozen, trainable = self.features[: self._first_trainable], self.features[self._first_trainable :]
        return FrozenSplit(frozen, trainable, next(trainable.parameters()).shape[1])

    def split_pretrained(self, tensors: dict[str, Tensor]) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        fcs: dict[str, Tensor] = {}
        for name, index in FC_NAMES.items():
            if f"{name}.weight" in tensors:
                weight = tensors[f"{name}.weight"].flatten(1)
                if index == 0:  # pooled features have their channels innermost
                    weight = weight.unflatten(1, (self.channels, -1)).transpose(1, 2).flatten(1)
                fcs |= {f"fcs.{index}.weight": weight, f"fcs.{index}.bias": tensors[f"{name}.bias"]}
        return {name: t for name, t in tensors.items() if name.startswith("features.")}, fcs

"""Any timm model as a backbone that trains."""

import math
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..errors import InputError
from .backbone import MapBackbone

TRIAL_SIDE = 224  # a multiple of the usual patch sizes


class TrainableTimm(MapBackbone):
    """A timm model's last feature map. Its batch norms are frozen, since images go through one at a time.

    Args:
        name: the model's name in timm. Its weights start random: see `split_pretrained`.
        freeze_at: so many of timm's layer groups, from the first, do not train. The first is the stem, and
            each later one is a CNN's stage or a ViT's block.
        output_stride: if set, timm dilates the last stages to keep this stride.
    """

    def __init__(self, name: str, freeze_at: int = 2, output_stride: int = 0):
        super().__init__()
        self.model: Any = _create(name, output_stride)
        config: Any = self.model.pretrained_cfg
        self.pixel_statistics = tuple([255 * x for x in config[key]] for key in ("mean", "std"))
        is_fixed = config.get("fixed_input_size") and not hasattr(self.model, "dynamic_img_size")
        self.fixed_size = tuple(config["input_size"][1:]) if is_fixed else None
        with torch.inference_mode(False), torch.enable_grad():
            self._measure(name)
        if output_stride not in (0, self.stride):
            raise InputError(_no_such_stride(name, output_stride))
        self._freeze(freeze_at)
        self.train()

    def _measure(self, name: str) -> None:
        """Learn the output's layout, depth and stride from one trial, and drop the classifier's layers."""
        side = self.fixed_size[0] if self.fixed_size else TRIAL_SIDE
        output = self.model.eval().forward_features(torch.zeros(1, 3, side, side))
        self.model.train()  # some models cache their attention biases until then
        if not isinstance(output, Tensor) or output.ndim not in (3, 4) or output.shape[1] < 4:
            raise InputError(f"MODEL.BACKBONE.TIMM_NAME: {name} gives no feature map. Choose another model")
        if output.ndim == 3:
            self.layout, rows, self.channels = "tokens", math.isqrt(output.shape[1]), output.shape[2]
            self.stride = side // rows
        else:
            self.layout = "NCHW" if output.shape[2] == output.shape[3] else "NHWC"
            _, self.channels, rows, _ = self._as_map(output, (side, side)).shape
            self.stride = 2 ** round(math.log2(side / rows))  # unpadded convolutions lose a row or two
        self.size_divisibility = self.stride

        weights = [weight for weight in self.model.parameters() if weight.requires_grad]
        gradients = torch.autograd.grad(output.sum(), weights, allow_unused=True)
        for weight, gradient in zip(weights, gradients, strict=True):
            weight.requires_grad_(gradient is not None)
        for child_name, child in list(self.model.named_children()):
            if (used := [weight.requires_grad for weight in child.parameters()]) and not any(used):
                setattr(self.model, child_name, nn.Identity())

    def _freeze(self, groups: int) -> None:
        from timm.models import group_parameters

        by_group = group_parameters(self.model, self.model.group_matcher(coarse=True))
        if len(by_group) <= min(groups, 2):  # timm's patterns miss the model's blocks
            raise InputError(
                f"MODEL.BACKBONE.FREEZE_AT {groups} would freeze all of this model, since timm cannot tell "
                f"its stages apart. Set it to {len(by_group) - 1}, or use FrozenTimm"
            )
        frozen = {name for group in sorted(by_group)[:groups] for name in by_group[group]}
        for name, weight in self.model.named_parameters():
            if name in frozen or (groups and name == "reg_token"):  # timm leaves it out of the stem
                weight.requires_grad_(False)
        for norm in self._batch_norms():
            norm.requires_grad_(False)

    def _batch_norms(self) -> list[nn.Module]:
        return [module for module in self.model.modules() if hasattr(module, "running_var")]

    def train(self, mode: bool = True) -> Self:
        super().train(mode and any(weight.requires_grad for weight in self.parameters()))
        for norm in self._batch_norms():
            norm.eval()
        return self

    def _as_map(self, output: Tensor, size: tuple[int, ...]) -> Tensor:
        """[B, K, rows, columns] from the model's output for images of this `size`."""
        if self.layout == "tokens":  # class and register tokens come first
            rows, columns = (side // self.stride for side in size)
            return output[:, -rows * columns :].mT.unflatten(2, (rows, columns))
        return output.permute(0, 3, 1, 2) if self.layout == "NHWC" else output

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        grid = tuple(side // self.stride for side in images.shape[2:])
        if self.fixed_size:
            images = F.interpolate(images, self.fixed_size, mode="bilinear", antialias=True)
        feature_map = self._as_map(self.model.forward_features(images), images.shape[2:])
        if feature_map.shape[2:] != grid:
            feature_map = F.interpolate(feature_map, grid, mode="bilinear")
        return {"map": feature_map.contiguous(memory_format=torch.channels_last)}

    def split_pretrained(self, tensors: dict[str, Tensor]) -> tuple[dict[str, Tensor], None]:
        """The classifier is left out. The extra layers of a deeper model stay, so that loading fails."""
        needed = self.model.state_dict()
        children = {name.partition(".")[0] for name in needed}
        kept = {name: x for name, x in needed.items() if name.endswith("num_batches_tracked")}  # often absent
        for name, tensor in tensors.items():
            if name in needed or (name.partition(".")[0] in children and name.endswith(".weight")):
                kept[name] = tensor
        return {f"model.{name}": tensor for name, tensor in kept.items()}, None


def _no_such_stride(name: str, stride: int) -> str:
    return (
        f"MODEL.BACKBONE.OUTPUT_STRIDE: timm cannot run {name} at stride {stride}. 0 keeps the model's stride"
    )


def _create(name: str, output_stride: int) -> nn.Module:
    import timm  # slow to import

    if not timm.is_model(name):
        raise InputError(f"MODEL.BACKBONE.TIMM_NAME: timm has no model named {name}")
    options: dict[str, Any] = {"output_stride": output_stride} if output_stride else {}
    try:
        model = timm.create_model(name, num_classes=0, **options)
    except RuntimeError as error:  # an unknown tag
        raise InputError(f"MODEL.BACKBONE.TIMM_NAME: {error}") from error
    except (TypeError, AssertionError) as error:
        if not output_stride:
            raise
        raise InputError(_no_such_stride(name, output_stride)) from error
    if hasattr(model, "dynamic_img_size"):  # a ViT that can interpolate its position embedding
        return timm.create_model(name, num_classes=0, dynamic_img_size=True, **options)
    return model

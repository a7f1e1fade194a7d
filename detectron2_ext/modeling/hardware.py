"""Which device and precision a config means on this machine."""

import torch
from detectron2.config import CfgNode

from ..errors import InputError


def device_of(cfg: CfgNode) -> torch.device:
    name = cfg.MODEL.DEVICE
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name.startswith("cuda") and not torch.cuda.is_available():
        raise InputError(f"MODEL.DEVICE is {name}, but torch {torch.__version__} sees no GPU")
    return torch.device("cuda", torch.cuda.current_device()) if name == "cuda" else torch.device(name)


def has_bf16(device: torch.device) -> bool:
    """True where bf16 is done in hardware. Emulated, it is slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def dtype_of(cfg: CfgNode) -> torch.dtype:
    """The precision of the backbone and the box head. Parameters and heads are always fp32."""
    name = cfg.MODEL.PRECISION
    return (
        torch.bfloat16 if name == "bf16" or (name == "auto" and has_bf16(device_of(cfg))) else torch.float32
    )

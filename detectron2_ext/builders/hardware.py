"""Which device and precision a config means on this machine."""

import logging
from functools import cache

import torch
from yacs.config import CfgNode

from ..utils.errors import InputError

logger = logging.getLogger(__name__)


def gpu_problem(device: str = "cuda") -> str:
    """Why torch cannot compute on this GPU, or "". A listed card may lack a driver or kernels."""
    if not torch.cuda.is_available():
        return f"torch {torch.__version__} sees no GPU"
    try:
        torch.ones(1, device=device).item()
    except (RuntimeError, torch.cuda.DeferredCudaCallError) as error:
        return f"torch {torch.__version__} cannot use the GPU: {str(error).strip().splitlines()[0]}"
    return ""


@cache
def _auto_device() -> str:
    problem = gpu_problem()
    if problem and torch.cuda.device_count():
        logger.warning(f"Using the CPU, since {problem}")
    return "cpu" if problem else "cuda"


def device_of(cfg: CfgNode) -> torch.device:
    """CUDA is not touched unless MODEL.DEVICE is auto or cuda."""
    name = cfg.MODEL.DEVICE
    if name == "auto":
        name = _auto_device()
    elif name.startswith("cuda") and (problem := gpu_problem(name)):
        raise InputError(f"MODEL.DEVICE is {name}, but {problem}")
    elif name == "mps" and not torch.backends.mps.is_available():
        raise InputError(f"MODEL.DEVICE is mps, but torch {torch.__version__} sees no Apple GPU")
    return torch.device("cuda", torch.cuda.current_device()) if name == "cuda" else torch.device(name)


def has_bf16(device: torch.device) -> bool:
    """True where bf16 is done in hardware. Emulated, it is slower than fp32."""
    if device.type == "cuda":
        with torch.cuda.device(device):
            return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def dtype_of(cfg: CfgNode) -> torch.dtype:
    """The precision of the backbone and the box head. Parameters and heads are always fp32."""
    name = cfg.MODEL.PRECISION
    return (
        torch.bfloat16 if name == "bf16" or (name == "auto" and has_bf16(device_of(cfg))) else torch.float32
    )

"""Finding and reading a backbone's pretrained weights."""

import pickle
from pathlib import Path

import torch
from detectron2.config import CfgNode
from safetensors import SafetensorError
from safetensors.torch import load_file

from ..utils.errors import InputError


def fetch_weights(cfg: CfgNode) -> str:
    """The local file that MODEL.BACKBONE.WEIGHTS means, downloaded if need be; "" for random weights."""
    source, name = cfg.MODEL.BACKBONE.WEIGHTS, cfg.MODEL.BACKBONE.TIMM_NAME
    if source != "hub":
        if source and not Path(source).is_file():
            raise InputError(f"{source}: no such file (MODEL.BACKBONE.WEIGHTS)")
        return source and str(Path(source).absolute())

    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    where = (f"timm/{name}", "model.safetensors")
    if isinstance(cached := try_to_load_from_cache(*where), str):  # no request, for offline nodes
        return cached
    try:
        return hf_hub_download(*where)
    except Exception as error:
        raise InputError(
            f"could not download timm/{name} from huggingface.co ({type(error).__name__}). Give "
            "MODEL.BACKBONE.TIMM_NAME with its tag, as in resnet50.a1_in1k, or, on a machine without a "
            "network, set MODEL.BACKBONE.WEIGHTS to a local copy of its model.safetensors."
        ) from error


def read_tensors(path: str | Path) -> dict:
    """A .safetensors or a torch file. Neither can run code."""
    try:
        if str(path).endswith(".safetensors"):
            return load_file(path)
        content = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, SafetensorError) as error:
        raise InputError(f"{path}: damaged, or not a file of plain tensors") from error
    if not isinstance(content, dict):
        raise InputError(f"{path}: holds no named tensors")
    return content

"""Finding, reading and loading pretrained weights."""

import pickle
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor, nn
from yacs.config import CfgNode

from cpe_core.models.backbone import MapBackbone
from cpe_core.models.box_head import BoxHead
from cpe_core.models.detector import DetectionModel
from cpe_core.models.shrink import shrink
from cpe_core.parts import PARTS

from ..utils.errors import InputError, join_truncated
from ..utils.files import atomic_write, cache_dir, digest_of

SAM = "facebook/sam2.1-hiera-tiny"
SHRINK_VERSION = 1  # raise it whenever `shrink` would give another result for the same weights and sizes


def fetch_weights(cfg: CfgNode) -> str:
    """The local file that MODEL.BACKBONE.WEIGHTS means, downloaded if need be; "" for random weights."""
    source, name = cfg.MODEL.BACKBONE.WEIGHTS, cfg.MODEL.BACKBONE.TIMM_NAME
    if source == "hub" and cfg.MODEL.BACKBONE.NAME == "build_resnet_backbone" and "res" not in name:
        raise InputError(
            f"{name} has no weights for a ResNet. Set MODEL.BACKBONE.TIMM_NAME to one such as "
            'resnet50.tv_in1k, or MODEL.BACKBONE.WEIGHTS to a file, or to "" for random weights'
        )
    plugin = PARTS.get(cfg.MODEL.BACKBONE.NAME)
    if source == "hub" and getattr(plugin, "split_pretrained", None) is MapBackbone.split_pretrained:
        raise InputError(
            f"{cfg.MODEL.BACKBONE.NAME} has no split_pretrained to read the hub's weights with. "
            'Set MODEL.BACKBONE.WEIGHTS to a file of its state dict, or to "" to keep its initial weights'
        )
    advice = "MODEL.BACKBONE.TIMM_NAME needs its tag, as in resnet50.a1_in1k"
    return _fetch("MODEL.BACKBONE.WEIGHTS", source, f"timm/{name}", advice)


def fetch_mask_weights(cfg: CfgNode) -> str:
    """The same for MODEL.MASKS.WEIGHTS."""
    return _fetch("MODEL.MASKS.WEIGHTS", cfg.MODEL.MASKS.WEIGHTS, SAM, "fit_no_masks.yaml needs no SAM")


def _fetch(key: str, source: str, repository: str, advice: str) -> str:
    if source != "hub":
        if source and not Path(source).is_file():
            raise InputError(f"{source}: no such file ({key})")
        return source and str(Path(source).absolute())

    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    where = (repository, "model.safetensors")
    if isinstance(cached := try_to_load_from_cache(*where), str):  # no request, for offline nodes
        return cached
    try:
        return hf_hub_download(*where)
    except Exception as error:
        raise InputError(
            f"could not download {repository} from huggingface.co ({type(error).__name__}). On a machine "
            f"without a network, set {key} to a local copy of its model.safetensors. Note that {advice}."
        ) from error


def read_tensors(path: str | Path) -> dict:
    """A .safetensors or a torch file. Neither can run code. The tensors are mapped from the file."""
    try:
        if str(path).endswith(".safetensors"):
            return load_file(path)
        content = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, SafetensorError) as error:
        raise InputError(f"{path}: damaged, or not a file of plain tensors") from error
    if not isinstance(content, dict):
        raise InputError(f"{path}: holds no named tensors")
    return content


def load_exactly(module: nn.Module, tensors: dict, path: str) -> None:
    """Load every tensor of `module` or fail. Detectron2's checkpointer would skip those that do not fit."""
    needed = module.state_dict()
    shapes = {name: tuple(getattr(tensor, "shape", ())) for name, tensor in tensors.items()}
    misfits = {
        "missing": [name for name in needed if name not in tensors],
        "of another shape": [
            f"{name} {shapes[name]} for {tuple(tensor.shape)}"
            for name, tensor in needed.items()
            if name in tensors and shapes[name] != tensor.shape
        ],
        "unused": [name for name in tensors if name not in needed],
    }
    if problems := [f"{kind}: {join_truncated(names)}" for kind, names in misfits.items() if names]:
        raise InputError(f"{path} does not fit the model. " + "; ".join(problems))
    module.load_state_dict(tensors)


def load_pretrained(model: DetectionModel, path: str) -> None:
    """Load a classification model's weights into the backbone and, if it has fc layers, the box head."""
    backbone, fcs = model.split_pretrained(read_tensors(path))
    load_exactly(model.backbone, backbone, path)
    if fcs is not None:
        _load_fcs(model.box_head, fcs, path)


def _load_fcs(box_head: BoxHead, weights: dict[str, Tensor], path: str) -> None:
    """`weights` are whole layers, named "fcs.0.weight" and so on. With a rank, they are shrunk first."""
    weights = {name: x for name, x in weights.items() if int(name.split(".")[1]) < len(box_head.fcs)}
    if box_head.basis is not None and weights:
        rank, units = len(box_head.basis), len(weights["fcs.0.weight"])
        if max(rank, box_head.width) > units:
            raise InputError(f"{path}: fc6 has {units} units, so RANK and FC_DIM cannot be larger")
        weights = shrink_once(weights, rank, box_head.width)
    load_exactly(box_head, weights, path)


def shrink_once(weights: dict[str, Tensor], rank: int, width: int) -> dict[str, Tensor]:
    """`shrink` through the cache, so that all runs get the same basis and share their cached RoI features."""
    path = cache_dir("weights") / f"{digest_of((SHRINK_VERSION, rank, width), weights)}.safetensors"
    if not path.exists():
        with atomic_write(path) as file:
            file.write(save(shrink(weights, rank, width)))
    return read_tensors(path)

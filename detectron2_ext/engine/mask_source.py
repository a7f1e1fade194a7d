"""Each training image's masks: from the cache, or else from SAM."""

from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor
from yacs.config import CfgNode

from cpe_core.fit.masks import Masks
from cpe_core.fit.segmenter import Segmenter
from cpe_core.models.detector import DetectionModel
from cpe_core.models.sample import View

from ..builders.pretrained import SAM, fetch_mask_weights, load_exactly, read_tensors
from ..data.dataset import Record
from ..utils.errors import InputError
from ..utils.files import atomic_write, cache_dir, digest_of
from .pixels import read_reduced, reduction

VERSION = 1  # raise it whenever the same image, weights and points would give other masks


def check_mask_weights(cfg: CfgNode) -> None:
    """Fetch SAM's weights, and refuse a file of other weights before the slow steps."""
    if (path := fetch_mask_weights(cfg)) and "mask_decoder.obj_score_token.weight" not in read_tensors(path):
        raise InputError(f"{path} is not the model.safetensors of {SAM} (MODEL.MASKS.WEIGHTS)")


class MaskSource:
    """`source(record, points)` gives an image's Masks. SAM is loaded only when the cache lacks some.

    Args:
        cfg: gives MODEL.MASKS.
        model: gives the device and the precision.
    """

    def __init__(self, cfg: CfgNode, model: DetectionModel):
        self.side, self.device, self.dtype = cfg.MODEL.MASKS.SIDE * cfg.INPUT.ZOOM, model.device, model.dtype
        self.path = fetch_mask_weights(cfg)
        self.weights = read_tensors(self.path) if self.path else {}
        self.folder = cache_dir(f"masks/{digest_of((VERSION, self.side, self.dtype), self.weights)}")

    def __call__(self, record: Record, points: Tensor) -> Masks:
        """`points` is [P, 2], as x and y from 0 to 1."""
        name = f"{record.cache_key}_{digest_of((), {'points': points})}.safetensors"
        path = self.folder / record.digest[:2] / name
        if (masks := _read(path)) is None:
            view = View.of((record.height, record.width), self.side, flip=False)
            masks = self.segmenter(torch.from_numpy(read_reduced(record, reduction(view))), points)
            _write(path, masks)
        return masks

    @cached_property
    def segmenter(self) -> Segmenter:
        with torch.random.fork_rng(devices=[]):  # a run's results must not depend on what is cached
            torch.default_generator.manual_seed(0)
            segmenter = Segmenter(self.side, self.dtype)
        if self.path:  # the file also has layers for video
            needed = segmenter.sam.state_dict()
            load_exactly(segmenter.sam, {k: v for k, v in self.weights.items() if k in needed}, self.path)
        return segmenter.to(self.device)


def _write(path: Path, masks: Masks) -> None:
    packed = torch.from_numpy(np.packbits(masks.pixels.numpy(), axis=2))
    with atomic_write(path, durable=False) as file:
        file.write(save(masks._replace(pixels=packed)._asdict()))


def _read(path: Path) -> Masks | None:
    """None when the file is missing or damaged."""
    try:
        masks = Masks(**load(path.read_bytes()))
    except (FileNotFoundError, SafetensorError):
        return None
    return masks._replace(pixels=torch.from_numpy(np.unpackbits(masks.pixels.numpy(), axis=2)).bool())

"""A frozen backbone's feature maps on disk, keyed by the image's content, the weights and the view."""

import hashlib
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from ..files import atomic_write, cache_dir
from .dataset import Record
from .views import View

VERSION = 1  # raise it whenever the same image, weights and view would give another map


class MapCache:
    def __init__(self, backbone: torch.nn.Module, settings: object):
        """`settings` stand for whatever else decides the maps, such as the precision."""
        key = hashlib.sha256(repr((VERSION, settings)).encode())
        for name, tensor in backbone.state_dict().items():
            key.update(name.encode())
            key.update(tensor.cpu().contiguous().numpy())
        self.folder = cache_dir(f"maps/{key.hexdigest()[:20]}")

    def path(self, record: Record, view: View) -> Path:
        name = f"{record.digest}_{view.size[0]}x{view.size[1]}{'_flipped' * view.flip}.safetensors"
        return self.folder / record.digest[:2] / name

    def read(self, record: Record, view: View) -> Tensor | None:
        """[K, H, W], or None when the file is missing or damaged."""
        try:
            return load(self.path(record, view).read_bytes())["map"].permute(2, 0, 1)
        except (FileNotFoundError, SafetensorError):
            return None

    def write(self, record: Record, view: View, feature_map: Tensor) -> None:
        with atomic_write(self.path(record, view), durable=False) as file:
            file.write(save({"map": feature_map.permute(1, 2, 0).contiguous().cpu()}))

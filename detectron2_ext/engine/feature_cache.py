"""What frozen layers make of an image, on disk, keyed by the image's content, the weights and the view."""

from pathlib import Path
from typing import NamedTuple

from safetensors import SafetensorError
from safetensors.torch import load, load_file, save
from torch import Tensor

from cpe_core.models.sample import View

from ..data.dataset import Record
from ..utils.files import atomic_write, cache_dir, digest_of
from .pixels import reduction

VERSION = 1  # raise it whenever the same image, weights and view would give another map


class FeatureCache:
    """Holds a view's feature map [H, W, K] or its pixels, or the RoI features [N, rank] of given boxes.

    Args:
        weights: those of the frozen layers.
        settings: whatever else decides the values, such as the precision.
    """

    def __init__(self, weights: dict[str, Tensor], settings: object):
        self.folder = cache_dir(f"maps/{digest_of((VERSION, settings), weights)}")

    def path(self, record: Record, view: View, boxes: Tensor | None = None) -> Path:
        name = f"{record.cache_key}_{view.size[0]}x{view.size[1]}{'_flipped' * view.flip}"
        name += f"_reduced{factor}" if (factor := reduction(view)) > 1 else ""
        name += "" if boxes is None else f"_{digest_of((), {'boxes': boxes})}"
        return self.folder / record.digest[:2] / f"{name}.safetensors"

    def read(
        self, record: Record, view: View, boxes: Tensor | None = None, lazy: bool = False
    ) -> Tensor | None:
        """None when the file is missing or damaged. `lazy` leaves the values on disk until they are used."""
        path = self.path(record, view, boxes)
        try:
            return (load_file(path) if lazy else load(path.read_bytes()))["map"]
        except (FileNotFoundError, SafetensorError):
            return None

    def write(self, values: Tensor, record: Record, view: View, boxes: Tensor | None = None) -> None:
        with atomic_write(self.path(record, view, boxes), durable=False) as file:
            file.write(save({"map": values.contiguous().cpu()}))


class Caches(NamedTuple):
    """A model's caches. Each is None unless all the layers before it are frozen."""

    feature_maps: FeatureCache | None = None
    roi_features: FeatureCache | None = None
    pixels: FeatureCache | None = None  # views of large images, for a head that reads them


NO_CACHES = Caches()

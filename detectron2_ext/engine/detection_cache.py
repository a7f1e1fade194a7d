"""Detections on disk, so that no model detects in the same image twice."""

import hashlib
import sys
from pathlib import Path

import safetensors.numpy
from safetensors import SafetensorError
from torch import Tensor

import cpe_core
from cpe_core.models.detector import DetectionModel

from ..data.parsing import file_digest
from ..evaluation.detections import Detections
from ..utils.files import atomic_write, cache_dir, digest_of
from .loader import Item
from .mapper import Mapper

VERSION = 2  # raise it whenever a file's layout, or the way that images become Samples, changes
GROUPS, FIELDS = ("kept", "best"), ("boxes", "scores", "classes")


class DetectionCache:
    """A file for each image, named by its content and its proposals, in a folder named by the model.

    An entry is the result of `DetectionModel.detect`. The model must be in eval mode.
    """

    def __init__(self, model: DetectionModel, mapper: Mapper):
        settings = (VERSION, model.device.type, mapper.choices, mapper.limit, _options(model), _code(model))
        weights = dict(model.named_buffers()) | model.state_dict()
        self.model_key = digest_of(settings, weights)
        self.folder = cache_dir(f"detections/{self.model_key}")

    def path(self, item: Item) -> Path:
        record, proposals = item.record, item.proposals()
        key = hashlib.sha256(record.cache_key.encode())
        if proposals is not None:
            key.update(b" with proposals " + proposals.astype("<f4").tobytes())
        name = f"{key.hexdigest()[:32]}_{record.width}x{record.height}.safetensors"
        return self.folder / name[:2] / name

    def read(self, item: Item) -> tuple[Detections, ...] | None:
        """None if the entry is missing or damaged."""
        try:
            arrays = safetensors.numpy.load(self.path(item).read_bytes())
        except (OSError, SafetensorError):
            return None
        return tuple(Detections(*(arrays[f"{group}.{field}"] for field in FIELDS)) for group in GROUPS)

    def write(self, item: Item, entry: tuple[Detections, ...]) -> None:
        arrays = {
            f"{group}.{field}": getattr(detections, field).copy()  # safetensors needs them contiguous
            for group, detections in zip(GROUPS, entry, strict=True)
            for field in FIELDS
        }
        with atomic_write(self.path(item), durable=False) as file:
            file.write(safetensors.numpy.save(arrays))


def _options(model: DetectionModel) -> list[tuple[str, str, str]]:
    """The public attributes of each module, such as its precision or its NMS threshold."""
    return [
        (place, name, repr(sorted(value, key=repr) if isinstance(value, set) else value))
        for place, module in model.named_modules()
        for name, value in [("type", type(module).__name__), *sorted(vars(module).items())]
        if not (name.startswith("_") or callable(value) or isinstance(value, Tensor))
    ]


def _code(model: DetectionModel) -> list[str]:
    """Digests of the source that detects, so that an upgrade or an edited plug-in detects again."""
    files = {str(path) for path in Path(cpe_core.__file__).parent.rglob("*.py")}
    files |= {getattr(sys.modules.get(type(each).__module__), "__file__", "") for each in model.modules()}
    return sorted({file_digest(file) for file in files if file and Path(file).is_file()})

"""A run as one ONNX file, which needs nothing of ours to run."""

import copy
import json
import os
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import torch
from timm.models import VisionTransformer

from cpe_core.fit.dense_detector import DenseDetector
from cpe_core.models.detector import DetectionModel
from cpe_core.models.dinov2 import Dinov2
from cpe_core.models.timm_backbone import FrozenTimm
from detectron2_ext.utils.errors import InputError
from detectron2_ext.utils.files import atomic_write

from .detector import Detector
from .onnx_graph import trace

PRODUCER, VERSION = "cpe-wsod", 1
MAX_BYTES = 2_000_000_000  # protobuf holds 2 GiB


def export_onnx(detector: Detector, output: Path, threshold: float | None = None) -> None:
    """Write the file, with the class names and their thresholds in its metadata."""
    if obstacle := _obstacle(detector.model):
        raise InputError(
            f"{detector.run} cannot be exported to ONNX: {obstacle}. The default recipe of `cpe fit` can"
        )
    if not find_spec("onnx"):
        raise InputError(
            'exporting a model needs the onnx package: pip install onnx, or pip install ".[onnx]"'
        )
    thresholds = detector.thresholds if threshold is None else dict.fromkeys(detector.classes, threshold)
    if not thresholds.keys() >= set(detector.classes):
        raise InputError(
            f"{detector.run} has not been evaluated on tagged images, so it has no thresholds. "
            "Give one with --threshold"
        )
    _refuse_another_file(output)

    import onnx

    model = copy.deepcopy(detector.model).cpu()
    model.dtype = torch.float32
    assert isinstance(model.head, DenseDetector)
    proto = onnx.load_from_string(trace(model, detector.mapper.choices, model.head.candidates))
    proto.producer_name, proto.producer_version = PRODUCER, ""
    metadata = {
        "format_version": VERSION,
        "classes": detector.classes,
        "thresholds": [thresholds[name] for name in detector.classes],
    }
    onnx.helper.set_model_props(proto, {key: json.dumps(value) for key, value in metadata.items()})
    with atomic_write(output) as file:
        file.write(proto.SerializeToString())


def _obstacle(model: DetectionModel) -> str | None:
    if model.head.needs_proposals:
        return "it scores proposals, and the search that finds them is not a part of the network"
    if type(model.head) is not DenseDetector:
        return f"its head is {type(model.head).__name__}, not DenseDetector"
    if type(model.backbone) is not FrozenTimm or type(model.backbone.model) not in (
        Dinov2,
        VisionTransformer,
    ):
        return "its backbone is not a plain vision transformer from timm, as DINOv2 is"
    if 4 * sum(weight.numel() for weight in model.parameters()) > MAX_BYTES:
        return "its weights are over the 2 GB that one ONNX file holds"
    return None


def _refuse_another_file(path: Path) -> None:
    import onnx
    from google.protobuf.message import DecodeError

    if not os.path.lexists(path):
        return
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file, such as {path / 'model.onnx'}")
    with suppress(OSError, DecodeError):
        if path.stat().st_size < 2**31 and onnx.load_from_string(path.read_bytes()).producer_name == PRODUCER:
            return
    raise InputError(f"{path} is not a model that cpe export wrote. Move it away, or choose another --output")

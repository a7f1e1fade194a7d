"""The detector's own inference code, traced into an ONNX graph.

A trace follows `tensor.shape`, but takes `len(tensor)` and each `if` as constants. The code that it runs
through must keep to that, which tests/projects/test_onnx.py checks on images of many shapes.
"""

import io
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from cpe_core.models.detector import DetectionModel
from cpe_core.models.sample import SHORTEST_SIDE, Sample, View

OPSET = 18  # the first whose Resize antialiases
INPUT, OUTPUTS = "image", ("boxes", "scores", "labels")


class _Whole(nn.Module):
    """From uint8 RGB [H, W, 3] to detections. `choices` are each view's longest side and flip."""

    def __init__(self, model: DetectionModel, choices: Sequence[tuple[int, bool]], candidates: int):
        super().__init__()
        self.model, self.choices, self.rows = model, choices, candidates * len(choices)

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        with _Rewriting():
            return self._detect(image)

    def _detect(self, image: Tensor) -> tuple[Tensor, ...]:
        original: Any = image.shape[:2]
        pixels, sides = image.permute(2, 0, 1)[None].float(), torch.stack(list(original)).double()
        sample, multiple = Sample(INPUT, [], torch.zeros(0, 4)), self.model.size_divisibility
        for side, flip in self.choices:
            # View.of and Pillow's resize, in tensors
            wanted = (sides * (sides.new_full((), side) / sides.max())).clamp(min=SHORTEST_SIDE)
            size: Any = ((wanted / multiple).round().long() * multiple).unbind()
            resized = pixels
            for step in ((original[0], size[1]), size):  # Pillow rounds after each axis, and halves go up
                resized = (F.interpolate(resized, step, mode="bilinear", antialias=True) + 0.5).floor()
            resized = resized[0].permute(1, 2, 0)
            sample.views.append(View(original, size, flip))
            sample.images.append(resized.flip(1) if flip else resized)

        # Postprocess needs a constant number of boxes here. So it gets padding, and the threshold comes
        # after it. That is the same, since only better boxes suppress a box.
        boxes, scores = (F.pad(x, (0, 0, 0, self.rows))[: self.rows] for x in self.model.score(sample))
        postprocess = self.model.postprocess
        kept = replace(postprocess, score_threshold=-1).select(original, boxes, scores)
        (rows,) = (kept.scores > max(postprocess.score_threshold, 0)).nonzero().T
        return tuple(column[rows] for column in kept)


def _cartesian_prod(a: Tensor, b: Tensor) -> Tensor:
    return torch.stack([a[:, None] + 0 * b, 0 * a[:, None] + b], 2).reshape(-1, 2)


def _embedding_bag(rows: Tensor, table: Tensor, per_sample_weights: Tensor, **_: Any) -> Tensor:
    return (table[rows] * per_sample_weights[..., None]).sum(1)


def _diff(x: Tensor, dim: int) -> Tensor:
    before = (slice(None),) * dim
    return x[(*before, slice(1, None))] - x[(*before, slice(-1))]


def _unflatten(x: Tensor, dim: int, sizes: Sequence[int]) -> Tensor:
    return x.reshape(*x.shape[:dim], *sizes, *x.shape[dim + 1 :])


# Operators that the exporter lacks, turns into a slow Loop or takes as constants, as our code calls them.
REWRITES: dict[Callable, Callable] = {
    torch.cartesian_prod: _cartesian_prod,
    F.embedding_bag: _embedding_bag,
    Tensor.diff: _diff,
    Tensor.flip: lambda x, dims: x if dims == [] else x.flip(dims),
    Tensor.unflatten: _unflatten,
    Tensor.argsort: lambda x, descending, stable: x.topk(x.shape[0], largest=descending).indices,
    Tensor.new_tensor: lambda x, values: torch.stack(values).to(x.dtype),
    Tensor.mT.__get__: lambda x: x.transpose(-2, -1),  # type: ignore[attr-defined]
}


class _Rewriting(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        return REWRITES.get(func, func)(*args, **kwargs or {})


def _resize(mode: str, graph: Any, images: Any, size: Any, *_: Any) -> Any:
    """ONNX's Resize as torch's antialiased `interpolate`, which follows Pillow."""
    start, end = (graph.op("Constant", value_t=torch.tensor([index])) for index in (0, 2))
    sizes = graph.op("Concat", graph.op("Slice", graph.op("Shape", images), start, end), size, axis_i=0)
    unused = graph.op("prim::Constant")
    unused.setType(torch.OptionalType.ofTensor())
    attributes = {"mode_s": mode, "antialias_i": 1, "exclude_outside_i": 1, "cubic_coeff_a_f": -0.5}
    return graph.op("Resize", images, unused, unused, sizes, **attributes)


def _scatter_max(graph: Any, target: Any, dim: Any, index: Any, source: Any, *_: Any) -> Any:
    """`scatter_reduce` with "amax". The exporter's own has branches, whose shapes onnxruntime warns of."""
    axis = int(dim.node().t("value"))
    return graph.op("ScatterElements", target, index, source, axis_i=axis, reduction_s="max")


@contextmanager
def _our_translations() -> Iterator[None]:
    translations: dict[str, Callable] = {
        "aten::_upsample_bilinear2d_aa": partial(_resize, "linear"),
        "aten::_upsample_bicubic2d_aa": partial(_resize, "cubic"),
        "aten::scatter_reduce": _scatter_max,
    }
    for name, translation in translations.items():
        torch.onnx.register_custom_op_symbolic(name, translation, OPSET)
    try:
        yield
    finally:
        for name in translations:
            torch.onnx.unregister_custom_op_symbolic(name, OPSET)


def trace(model: DetectionModel, choices: Sequence[tuple[int, bool]], candidates: int) -> bytes:
    """A serialised ONNX model, from a float32 `model` on the CPU that finds at most `candidates` a view."""
    # It is not square, or else timm might skip resizing its position embeddings.
    example = torch.randint(256, (60, 200, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    file = io.BytesIO()
    with warnings.catch_warnings(action="ignore"), _our_translations(), torch.no_grad():
        torch.onnx.export(
            _Whole(model, choices, candidates).eval(),
            (example,),
            file,  # type: ignore[arg-type]
            input_names=[INPUT],
            output_names=list(OUTPUTS),
            dynamic_axes={INPUT: {0: "height", 1: "width"}} | {name: {0: "detections"} for name in OUTPUTS},
            opset_version=OPSET,
            dynamo=False,
        )
    return file.getvalue()

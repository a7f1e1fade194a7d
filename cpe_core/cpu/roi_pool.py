"""ROIPool for the CPU with channels innermost: the same values and gradients as torchvision's kernel.

The loops compare floats by their bit patterns, so one vectorised kernel serves fp32 and bf16.
"""

from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

INTEGERS = {torch.float32: torch.int32, torch.bfloat16: torch.int16}
BLOCK = 64  # channels that one thread takes at a time in the backward pass


def bins(boxes: Tensor, stride: int, size: int, height: int, width: int) -> np.ndarray:
    """[N, 2, 2, size] the start and stop of each bin along x and along y, rounded as ROIPool rounds."""
    scaled = boxes.float() * (1 / stride)
    cells = (scaled.double().abs() + 0.5).floor().copysign(scaled).float()
    first = cells[:, :2, None]
    edges = torch.arange(size + 1.0) * ((cells[:, 2:, None] - first + 1).clamp(min=1) / size)
    spans = torch.stack([edges[..., :-1].floor() + first, edges[..., 1:].ceil() + first], 2)
    return spans.clamp(min=0).minimum(torch.tensor([width, height])[:, None, None]).int().numpy()


@numba.njit(parallel=True, cache=True)
def _forward(keys: np.ndarray, spans: np.ndarray, low_bits: int, out: np.ndarray, where: np.ndarray) -> None:
    """Pool `keys` [H, W, K] into `out` [N, S, S, K]; `where`, unless empty, gets each maximum's cell."""
    width, channels = keys.shape[1:]
    size = spans.shape[3]
    nowhere = where.dtype.type(keys.shape[0] * width)
    for task in numba.prange(len(spans) * size):
        i, n = divmod(np.int64(task), len(spans))  # each thread gets as many of the large boxes
        for j in range(size):
            best = out[n, i, j]
            best[:] = -low_bits - 1
            x0, x1, y0, y1 = spans[n, 0, 0, j], spans[n, 0, 1, j], spans[n, 1, 0, i], spans[n, 1, 1, i]
            if len(where):
                cell = where[n, i, j]
                cell[:] = nowhere
                for y in range(y0, y1):
                    for x in range(x0, x1):
                        here, row = where.dtype.type(y * width + x), keys[y, x]
                        for k in range(channels):
                            new, old, old_cell = row[k], best[k], cell[k]
                            cell[k] = here if new > old else old_cell
                            best[k] = max(new, old)
            else:
                for y in range(y0, y1):
                    for x in range(x0, x1):
                        row = keys[y, x]
                        for k in range(channels):
                            best[k] = max(row[k], best[k])
            if x0 >= x1 or y0 >= y1:
                best[:] = 0
            for k in range(channels):
                best[k] ^= low_bits if best[k] < 0 else 0


@numba.njit(parallel=True, cache=True)
def _backward(bits: np.ndarray, shift: int, where: np.ndarray, out: np.ndarray) -> None:
    """Add the gradients `bits` [bins, K] to `out` [K / BLOCK, cells + 1, BLOCK] at `where` [bins, K]."""
    for block in numba.prange(len(out)):
        sums, first = out[block], np.int64(block) * BLOCK
        for row in range(len(bits)):
            values, cells = bits[row, first : first + BLOCK], where[row, first : first + BLOCK]
            for k in range(len(values)):
                sums[cells[k], k] += np.int32(values[k] << shift).view(np.float32)


class _Pool(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, feature_map: Tensor, spans: np.ndarray, needs_grad: bool) -> Tensor:
        height, width, channels = ctx.shape = feature_map.shape
        integer = INTEGERS[feature_map.dtype]
        low_bits = torch.iinfo(integer).max
        bits = (feature_map + 0).contiguous().view(integer)  # adding 0 turns -0 into 0
        keys = torch.where(bits < 0, bits ^ low_bits, bits)  # ordered as the floats are
        shape = (len(spans), spans.shape[3], spans.shape[3], channels)
        out = torch.empty(shape, dtype=feature_map.dtype)
        index = torch.uint16 if height * width < 2**16 else torch.uint32
        where = torch.empty(shape if needs_grad else (0, *shape[1:]), dtype=index)
        _forward(keys.numpy(), spans, low_bits, out.view(integer).numpy(), where.numpy())
        ctx.save_for_backward(where)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:  # type: ignore[override]
        height, width, channels = ctx.shape
        sums = torch.zeros(-(-channels // BLOCK), height * width + 1, BLOCK)
        bits = grad.contiguous().view(INTEGERS[grad.dtype]).flatten(0, 2).numpy()
        _backward(bits, 32 - 8 * bits.itemsize, ctx.saved_tensors[0].flatten(0, 2).numpy(), sums.numpy())
        return (
            sums[:, :-1].transpose(0, 1).reshape(height, width, -1)[..., :channels].to(grad.dtype),
            None,
            None,
        )


def roi_pool_cpu(feature_map: Tensor, boxes: Tensor, stride: int, size: int) -> Tensor:
    """Max-pool `feature_map` [K, H, W] in `boxes` [N, 4] to [N, size, size, K]."""
    threads = torch.get_num_threads()
    numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))  # type: ignore[attr-defined]
    torch.set_num_threads(threads)  # starting Numba's threads resets the OpenMP count that both share
    spans = bins(boxes, stride, size, *feature_map.shape[1:])
    return _Pool.apply(feature_map.permute(1, 2, 0), spans, feature_map.requires_grad)


# OpenMP shares torch's threads. A second pool would fight them for the cores.
numba.config.THREADING_LAYER_PRIORITY = ["omp", "tbb", "workqueue"]  # type: ignore[attr-defined]

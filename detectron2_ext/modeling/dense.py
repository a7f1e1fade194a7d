"""fc6 and fc7, which are two thirds of a step's arithmetic and nine tenths of the weights."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

ROWS = 1024  # of the weight's gradient at a time


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """F.linear on a CPU. torch gives fp32 to its BLAS, which on AMD has half the speed of oneDNN."""
    if x.dtype == torch.float32 and torch.backends.mkldnn.is_available():
        return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
    return F.linear(x, weight, bias)


class _OnCpu(torch.autograd.Function):
    """A product with an fp32 weight, whose gradient is added in place to `weight.grad`.

    Autograd would build it whole, copy it to fp32, and only then add it.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.weight, cast = weight, weight.detach().to(x.dtype)
        ctx.save_for_backward(x, cast)
        return _linear(x, cast, bias)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, None, Tensor]:  # type: ignore[override]
        x, cast = ctx.saved_tensors
        if ctx.weight.grad is None:  # cleared since the forward pass
            ctx.weight.grad = torch.zeros_like(ctx.weight)
        for total, part in zip(ctx.weight.grad.split(ROWS), grad.split(ROWS, 1), strict=True):
            for rows, values in zip(total.split(64), _linear(part.T, x.T).split(64), strict=True):
                rows += values  # few enough rows that their fp32 copy stays in cache
        return _linear(grad, cast.T) if ctx.needs_input_grad[0] else None, None, grad.sum(0)


class Dense(nn.Linear):
    """A linear layer and a ReLU, in the precision of its input."""

    def forward(self, x: Tensor) -> Tensor:
        bias = self.bias.to(x.dtype)
        if x.is_cpu and (self.weight.grad is not None or not torch.is_grad_enabled()):
            return _OnCpu.apply(x, self.weight, bias).relu()
        return F.linear(x, self.weight.to(x.dtype), bias).relu()

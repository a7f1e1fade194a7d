"""fc6 and fc7, which are two thirds of a step's arithmetic and nine tenths of the weights."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

ROWS = 1024  # of the weight's gradient at a time


class _LowPrecision(torch.autograd.Function):
    """A bf16 product with an fp32 weight, whose gradient is added in place to `weight.grad`.

    Autograd would build it whole in bf16, then again in fp32, and only then add it.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.weight, low = weight, weight.to(x.dtype)
        ctx.save_for_backward(x, low)
        return F.linear(x, low, bias)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, None, Tensor]:  # type: ignore[override]
        x, low = ctx.saved_tensors
        for total, part in zip(ctx.weight.grad.split(ROWS), grad.split(ROWS, 1), strict=True):
            for rows, values in zip(total.split(64), (part.T @ x).split(64), strict=True):
                rows += values  # few enough rows that their fp32 copy stays in cache
        return grad @ low if ctx.needs_input_grad[0] else None, None, grad.sum(0)


class Dense(nn.Linear):
    """A linear layer and a ReLU, in the precision of its input."""

    def forward(self, x: Tensor) -> Tensor:
        bias = self.bias.to(x.dtype)
        if x.is_cpu and x.dtype == torch.float32:
            # As a convolution it goes to oneDNN, which on AMD is nearly twice as fast as torch's BLAS.
            y = F.conv2d(x[None, None].permute(0, 3, 1, 2), self.weight[..., None, None], bias)[0, :, 0].T
        elif x.is_cpu and self.weight.grad is not None:
            y = _LowPrecision.apply(x, self.weight, bias)
        else:
            y = F.linear(x, self.weight.to(x.dtype), bias)
        return y.relu()

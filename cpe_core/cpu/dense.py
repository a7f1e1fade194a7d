"""fc6 and fc7, which are two thirds of an iteration's arithmetic and nine tenths of the weights."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

BLOCK = 512  # rows or columns of a weight


def _product(a: Tensor, b: Tensor, out: Tensor, bias: Tensor | None = None) -> Tensor:
    """`out = a @ b + bias`. torch gives fp32 to its BLAS, which on AMD has half the speed of oneDNN."""
    if a.dtype == torch.float32 and torch.backends.mkldnn.is_available():
        b = b if b.T.is_contiguous() else b.contiguous()  # gaps would make oneDNN 300 times slower
        return out.copy_(torch.ops.mkldnn._linear_pointwise(a, b.T, bias, "none", [], ""))
    return torch.mm(a, b, out=out) if bias is None else torch.addmm(bias, a, b, out=out)


class _OnCpu(torch.autograd.Function):
    """A product with an fp32 weight, whose gradient is added in place to `weight.grad`.

    It works a block at a time. Autograd would keep a whole cast copy, and build a whole gradient.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, reuse: bool) -> Tensor:
        ctx.weight, ctx.reuse = weight, reuse
        ctx.save_for_backward(x)
        out = x.new_empty(len(x), len(weight))
        scratch = x.new_empty(BLOCK, x.shape[1])
        for rows, row_bias, columns in zip(
            weight.split(BLOCK), bias.split(BLOCK), out.split(BLOCK, 1), strict=True
        ):
            _product(x, scratch[: len(rows)].copy_(rows).T, columns, row_bias)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, None, Tensor, None]:  # type: ignore[override]
        (x,), weight = ctx.saved_tensors, ctx.weight
        if weight.grad is None:  # cleared since the forward pass
            weight.grad = torch.zeros_like(weight)
        to_x = (x.detach() if ctx.reuse else torch.empty_like(x)) if ctx.needs_input_grad[0] else None
        by_unit, scratch = grad.T.contiguous(), x.new_empty(len(weight), BLOCK)
        for start in range(0, x.shape[1], BLOCK):
            block, buffer = slice(start, start + BLOCK), scratch[:, : x.shape[1] - start]
            weight.grad[:, block].add_(_product(by_unit, x[:, block], buffer))
            if to_x is not None:
                _product(grad, buffer.copy_(weight[:, block]), to_x[:, block])
        return to_x, None, by_unit.sum(1), None


class Dense(nn.Linear):
    """A linear layer and a ReLU, in the precision of its input."""

    def forward(self, x: Tensor, reuse: bool = False) -> Tensor:
        """With `reuse`, the backward pass may write the gradient of `x` over it."""
        bias = self.bias.to(x.dtype)
        if x.is_cpu and (self.weight.grad is not None or not torch.is_grad_enabled()):
            return _OnCpu.apply(x, self.weight, bias, reuse).relu_()
        return F.linear(x, self.weight.to(x.dtype), bias).relu()

"""Reading a transformer's attention as it runs, whether its kernel is fused or not."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

SOFTMAXES = (Tensor.softmax, torch.softmax, F.softmax)


def _first_row(
    query: Tensor,
    key: Tensor,
    _value: Tensor,
    attn_mask: Tensor | None = None,
    scale: float | None = None,
    **_: Any,
) -> Tensor:
    """The weights [B, heads, tokens] that `scaled_dot_product_attention` gives to its first query."""
    logits = (query[:, :, :1].float() * key.float()).sum(3) * (scale or query.shape[3] ** -0.5)
    if attn_mask is not None:
        mask = attn_mask[..., 0, :]
        logits = logits.masked_fill(~mask, -torch.inf) if mask.dtype == torch.bool else logits + mask
    return logits.softmax(2)


class WatchAttention(TorchFunctionMode):
    """Afterwards, `first_row()` is the first token's attention in the last layer, [B, heads, tokens].

    On a CPU in bf16 it also attends one head at a time, which stays in cache and beats the fused kernel.
    """

    first_row: Callable[[], Tensor] | None = None

    def __torch_function__(self, func: Any, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        kwargs = kwargs or {}
        if func is F.scaled_dot_product_attention:
            self.first_row = partial(_first_row, *args[:4], **kwargs)
            plain = all(x is None or (isinstance(x, int | float) and not x) for x in kwargs.values())
            if plain and len(args) == 3 and args[2].is_cpu and args[2].dtype == torch.bfloat16:
                q, k, v = args
                heads = zip((q * q.shape[-1] ** -0.5).unbind(1), k.unbind(1), v.unbind(1), strict=True)
                return torch.stack([(q @ k.mT).softmax(-1) @ v for q, k, v in heads], 1)
        result = func(*args, **kwargs)
        if func in SOFTMAXES and result.ndim == 4:  # attention written out: [B, heads, queries, keys]
            self.first_row = result[:, :, 0].clone().float
        return result

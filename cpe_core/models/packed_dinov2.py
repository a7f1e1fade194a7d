"""A frozen DINOv2 on oneDNN: weights cast, folded and packed once, and activations fused into the products.

N tokens of K channels. As under autocast, the residual stream and the norms are in float32.
"""

import math
import threading
from functools import lru_cache
from weakref import WeakKeyDictionary, proxy

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..cpu import attention
from .dinov2 import EPS, HEAD_WIDTH, PATCH, Block, Dinov2

ATTENTION_BYTES = 6_000_000  # of attention weights that `_attend` holds at a time
POSITION_GRIDS = 16  # sizes of image whose position embeddings are kept


def can_run(model: Dinov2, images: Tensor, dtype: torch.dtype) -> bool:
    """Whether no gradient or trace is wanted, and oneDNN has its x86 kernels for this precision here."""
    if not (images.is_cpu and torch.backends.mkldnn.is_available() and torch.backends.mkldnn.enabled):
        return False
    trains = torch.is_grad_enabled() and any(x.requires_grad for x in (images, *model.parameters()))
    if trains or torch.jit.is_tracing():
        return False
    if dtype == torch.bfloat16:
        return torch.cpu._is_avx512_bf16_supported() and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    return dtype == torch.float32 and torch.cpu._is_avx2_supported()


class _Product:
    """`activation(x @ weight.T + bias)`, with the weight in the layout that suits about `rows` rows of x."""

    def __init__(self, weight: Tensor, bias: Tensor | None, activation: str = "none", rows: int = 1024):
        self.weight = torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), rows)
        self.bias, self.activation = bias, activation

    def __call__(self, x: Tensor) -> Tensor:
        algorithm = "none" if self.activation == "gelu" else ""
        return torch.ops.mkldnn._linear_pointwise(x, self.weight, self.bias, self.activation, [], algorithm)


def _folded(
    layer: nn.Linear,
    dtype: torch.dtype,
    norm: nn.LayerNorm | None = None,
    scale: Tensor | None = None,
    activation: str = "none",
) -> _Product:
    """The layer, with the weight and bias of the `norm` before it and the `scale` after it."""
    weight, bias = layer.weight.data, layer.bias.data
    if norm is not None:
        weight, bias = weight * norm.weight, bias + weight @ norm.bias
    if scale is not None:
        weight, bias = weight * scale[:, None], bias * scale
    return _Product(weight.to(dtype), bias.to(dtype), activation)


def _attend(qkv: Tensor) -> Tensor:
    """`attention.attend` where that is not supported: a head and a block of queries at a time."""
    count, out = len(qkv), torch.empty_like(qkv[:, 0], memory_format=torch.contiguous_format)
    rows = math.ceil(count / math.ceil(count * count * qkv.itemsize / ATTENTION_BYTES))
    for (queries, keys, values), head_out in zip(qkv.permute(2, 1, 0, 3), out.unbind(1), strict=True):
        compare, mix = _Product(keys, None, rows=rows), _Product(values.T, None, rows=rows)
        for block, block_out in zip(queries.split(rows), head_out.split(rows), strict=True):
            block_out.copy_(mix(compare(block).softmax(1)))
    return out


class _Block:
    def __init__(self, block: Block, dtype: torch.dtype):
        self.dtype, self.heads = dtype, block.attn.num_heads
        scale = torch.tensor([HEAD_WIDTH**-0.5, 1, 1]).repeat_interleave(self.heads * HEAD_WIDTH)
        self.qkv = _folded(block.attn.qkv, dtype, block.norm1, scale)
        self.proj = _folded(block.attn.proj, dtype, scale=block.ls1.gamma)
        self.fc1 = _folded(block.mlp.fc1, dtype, block.norm2, activation="gelu")
        self.fc2 = _folded(block.mlp.fc2, dtype, scale=block.ls2.gamma)

    def __call__(self, x: Tensor) -> Tensor:
        """Update `x` [N, K] in place. Returns its scaled queries, keys and values [N, 3, heads, 64]."""
        qkv = self.qkv(self._normalised(x)).view(len(x), 3, self.heads, HEAD_WIDTH)
        has_kernel = self.dtype == torch.bfloat16 and attention.is_supported()
        x += self.proj((attention.attend(qkv) if has_kernel else _attend(qkv)).flatten(1))
        x += self.fc2(self.fc1(self._normalised(x)))
        return qkv

    def _normalised(self, x: Tensor) -> Tensor:
        return F.layer_norm(x, x.shape[1:], eps=EPS).to(self.dtype)


class _Packed:
    """A model's weights in one precision. It holds no reference to the model."""

    def __init__(self, model: Dinov2, dtype: torch.dtype):
        self.stamp = _stamp(model, dtype)
        projection = model.patch_embed.proj
        assert projection.bias is not None
        self.embed = _Product(
            projection.weight.permute(0, 2, 3, 1).flatten(1).to(dtype), projection.bias.to(dtype)
        )
        self.blocks = [_Block(block, dtype) for block in model.blocks if isinstance(block, Block)]
        reference = proxy(model)
        self.positions = lru_cache(POSITION_GRIDS)(lambda *grid: reference.positions(*grid)[0])


_packed: WeakKeyDictionary[Dinov2, _Packed] = WeakKeyDictionary()  # packed tensors cannot be copied or saved
_packing = threading.Lock()


def _stamp(model: Dinov2, dtype: torch.dtype) -> tuple:
    """Changes when a weight is loaded, edited or replaced."""
    return dtype, *((x.data_ptr(), x.is_inference() or x._version) for x in model.parameters())


@torch.no_grad()
@torch.autocast("cpu", enabled=False)
def forward_features(model: Dinov2, images: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """`model.forward_features(images)` [B, N, K], and the class token's last attention [B, heads, N]."""
    with _packing:
        if model not in _packed or _packed[model].stamp != _stamp(model, dtype):
            _packed[model] = _Packed(model, dtype)
        packed = _packed[model]
    rows, columns = images.shape[2] // PATCH, images.shape[3] // PATCH
    tokens, first_rows = [], []
    for image in images[:, :, : rows * PATCH, : columns * PATCH]:
        patches = image.to(dtype).view(3, rows, PATCH, columns, PATCH).permute(1, 3, 2, 4, 0)
        x = packed.embed(patches.reshape(rows * columns, -1)) + packed.positions(rows, columns)
        x = torch.cat([model.prefix_tokens()[0], x])
        for block in packed.blocks:
            qkv = block(x)
        tokens.append(model.norm(x))
        first_rows.append((qkv[0, 0].float() * qkv[:, 1]).sum(2).T.softmax(1))
    return torch.stack(tokens), torch.stack(first_rows)

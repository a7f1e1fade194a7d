"""DINOv2 in plain torch, with timm's parameter names in timm's order. Importing timm takes over a second."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

PATCH, GRID, HEAD_WIDTH, EPS = 14, 37, 64, 1e-6  # the position embeddings are GRID x GRID
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Shape(NamedTuple):
    width: int
    depth: int
    registers: int


SHAPES = {  # by timm's name
    f"vit_{size}_patch14{'_reg4' * bool(registers)}_dinov2{tag}": Shape(width, depth, registers)
    for size, width, depth in (("small", 384, 12), ("base", 768, 12), ("large", 1024, 24))
    for registers in (0, 4)
    for tag in ("", ".lvd142m")
}


class _Linear(nn.Linear):
    def reset_parameters(self) -> None:
        """Left to Dinov2.initialise."""


class _Scale(nn.Module):
    def __init__(self, width: int):
        super().__init__()
        self.gamma = nn.Parameter(torch.full((width,), 1e-5))

    def forward(self, x: Tensor) -> Tensor:
        return x * self.gamma


class _Attention(nn.Module):
    def __init__(self, width: int):
        super().__init__()
        self.num_heads = width // HEAD_WIDTH
        self.qkv, self.proj = _Linear(width, 3 * width), _Linear(width, width)

    def forward(self, x: Tensor) -> Tensor:
        heads = self.qkv(x).reshape(x.shape[0], -1, 3, self.num_heads, HEAD_WIDTH).permute(2, 0, 3, 1, 4)
        return self.proj(F.scaled_dot_product_attention(*heads.unbind()).transpose(1, 2).flatten(2))


class _Mlp(nn.Module):
    def __init__(self, width: int):
        super().__init__()
        self.fc1, self.fc2 = _Linear(width, 4 * width), _Linear(4 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        return self.fc2(F.gelu(self.fc1(x)))


class Block(nn.Module):
    def __init__(self, width: int):
        super().__init__()
        self.norm1, self.attn, self.ls1 = nn.LayerNorm(width, EPS), _Attention(width), _Scale(width)
        self.norm2, self.mlp, self.ls2 = nn.LayerNorm(width, EPS), _Mlp(width), _Scale(width)

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.ls1(self.attn(self.norm1(x)))
        return x + self.ls2(self.mlp(self.norm2(x)))


class _PatchEmbedding(nn.Module):
    def __init__(self, width: int):
        super().__init__()
        self.proj = nn.Conv2d(3, width, PATCH, PATCH)


class Dinov2(nn.Module):
    """Its weights mean nothing until they are loaded, or `initialise` has drawn them."""

    def __init__(self, shape: Shape):
        super().__init__()
        width, depth, registers = shape
        self.num_features, self.num_prefix_tokens = width, 1 + registers
        self.cls_token = nn.Parameter(torch.zeros(1, 1, width))
        self.reg_token = nn.Parameter(torch.zeros(1, registers, width)) if registers else None
        # Without registers, the class token has a position embedding too.
        self.pos_embed = nn.Parameter(torch.zeros(1, (not registers) + GRID * GRID, width))
        self.patch_embed = _PatchEmbedding(width)
        self.blocks = nn.Sequential(*(Block(width) for _ in range(depth)))
        self.norm = nn.LayerNorm(width, EPS)

    def initialise(self) -> None:
        nn.init.normal_(self.pos_embed, std=0.02)
        for module in self.modules():
            if isinstance(module, nn.Linear):
                nn.init.normal_(module.weight, std=0.02)
                nn.init.zeros_(module.bias)

    def prefix_tokens(self) -> Tensor:
        """[1, num_prefix_tokens, K] the class token and the registers, as they enter the first block."""
        if self.reg_token is None:
            return self.cls_token + self.pos_embed[:, :1]
        return torch.cat([self.cls_token, self.reg_token], 1)

    def positions(self, rows: int, columns: int) -> Tensor:
        """[1, rows * columns, K] the position embeddings of the patches."""
        grid = self.pos_embed[:, -GRID * GRID :].reshape(1, GRID, GRID, -1).permute(0, 3, 1, 2)
        grid = F.interpolate(grid, (rows, columns), mode="bicubic", antialias=True)
        return grid.permute(0, 2, 3, 1).flatten(1, 2)

    def forward_features(self, images: Tensor) -> Tensor:
        """[B, 3, H, W] -> [B, num_prefix_tokens + patches, K]."""
        patches = self.patch_embed.proj(images).permute(0, 2, 3, 1)
        x = patches.flatten(1, 2) + self.positions(patches.shape[1], patches.shape[2])
        return self.norm(self.blocks(torch.cat([self.prefix_tokens().expand(x.shape[0], -1, -1), x], 1)))

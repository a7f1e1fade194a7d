"""Pretrained fc6 and fc7, made small enough to train on a CPU. It needs their weights and no data."""

import torch
from torch import Tensor

SAMPLES = 6  # random inputs for each unit that is kept


def shrink(weights: dict[str, Tensor], rank: int, width: int) -> dict[str, Tensor]:
    """The weights of a BoxHead with this `rank` and `width`, from those of a whole one.

    The basis is fc6's leading right singular vectors. Each layer keeps its strongest units, and fc7 is
    fitted by least squares to do without the units that fc6 lost.
    """
    fc6 = weights["fcs.0.weight"]
    squares, vectors = torch.linalg.eigh(fc6 @ fc6.T)
    values, vectors = squares[-rank:].flip(0).sqrt(), vectors[:, -rank:].flip(1)
    small, kept = vectors * values, fc6.norm(dim=1).topk(width).indices
    result = {
        "basis": (vectors / values).T @ fc6,
        "fcs.0.weight": small[kept],
        "fcs.0.bias": weights["fcs.0.bias"][kept],
    }
    if "fcs.1.weight" in weights:
        rows = weights["fcs.1.weight"].norm(dim=1).topk(width).indices
        inputs = torch.randn(SAMPLES * width, rank, generator=torch.Generator().manual_seed(0))
        units = (inputs @ small.T).relu()
        left, wanted = units[:, kept], units @ weights["fcs.1.weight"][rows].T
        gram = left.T @ left
        gram += 1e-3 * gram.diag().mean() * torch.eye(width)
        result["fcs.1.weight"] = torch.linalg.solve(gram, left.T @ wanted).T.contiguous()
        result["fcs.1.bias"] = weights["fcs.1.bias"][rows]
    return result

"""The optimizer, and the learning rate as a function of the update alone."""

import math
from collections import defaultdict
from typing import Any

import torch
from detectron2.config import CfgNode
from torch import nn

from .sgd import CarriedSGD


def build_optimizer(solver: CfgNode, model: nn.Module) -> torch.optim.Optimizer:
    """A group of weights and one of biases, for each `lr_factor` that a module has. The innermost counts.

    "factor" is a group's share of the learning rate.
    """
    factors = {
        parameter: module.lr_factor
        for module in model.modules()
        if hasattr(module, "lr_factor")
        for parameter in module.parameters()
    }
    pairs: dict[Any, tuple[list[nn.Parameter], ...]] = defaultdict(lambda: ([], []))
    for name, parameter in model.named_parameters():
        if parameter.requires_grad:
            pairs[factors.get(parameter, 1.0)][name.endswith("bias")].append(parameter)
    kinds = ((1.0, solver.WEIGHT_DECAY), (solver.BIAS_LR_FACTOR, solver.WEIGHT_DECAY_BIAS))
    groups = [
        {"params": parameters, "factor": factor * share, "weight_decay": decay}
        for factor, pair in pairs.items()
        for parameters, (share, decay) in zip(pair, kinds, strict=True)
    ]
    if solver.OPTIMIZER == "AdamW":
        return torch.optim.AdamW(groups, solver.BASE_LR, fused=True)
    if solver.NESTEROV:  # it needs the gradient apart from the momentum
        return torch.optim.SGD(groups, solver.BASE_LR, solver.MOMENTUM, nesterov=True, fused=True)
    return CarriedSGD(groups, solver.BASE_LR, solver.MOMENTUM)


def learning_rate(solver: CfgNode, update: int) -> float:
    warmed = min(update / solver.WARMUP_ITERS, 1) if solver.WARMUP_ITERS else 1
    rate = solver.BASE_LR * (solver.WARMUP_FACTOR * (1 - warmed) + warmed)
    if solver.LR_SCHEDULER_NAME == "WarmupCosineLR":
        return rate * (1 + math.cos(math.pi * update / solver.MAX_ITER)) / 2
    return rate * solver.GAMMA ** sum(update >= step for step in solver.STEPS)

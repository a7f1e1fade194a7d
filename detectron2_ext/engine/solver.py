"""The optimizer, and the learning rate as a function of the iteration alone."""

import math
from collections import defaultdict
from typing import Any

import torch
from torch import nn
from yacs.config import CfgNode

from .sgd import CarriedSGD


def build_optimizer(solver: CfgNode, model: nn.Module) -> torch.optim.Optimizer:
    """A group of weights and one of biases, for each `lr_factor` that a module has. The innermost counts.

    "factor" multiplies a group's learning rate.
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
        {"params": parameters, "factor": factor * bias_factor, "weight_decay": decay}
        for factor, pair in pairs.items()
        for parameters, (bias_factor, decay) in zip(pair, kinds, strict=True)
    ]
    if solver.OPTIMIZER == "AdamW":
        return torch.optim.AdamW(groups, solver.BASE_LR, fused=True)
    if solver.NESTEROV:  # it needs the gradient apart from the momentum
        return torch.optim.SGD(groups, solver.BASE_LR, solver.MOMENTUM, nesterov=True, fused=True)
    return CarriedSGD(groups, solver.BASE_LR, solver.MOMENTUM)


def learning_rate(solver: CfgNode, iteration: int, length: int) -> float:
    """The learning rate at this `iteration` of a run of `length`."""
    warmed = min(iteration / solver.WARMUP_ITERS, 1) if solver.WARMUP_ITERS else 1
    lr = solver.BASE_LR * (solver.WARMUP_FACTOR * (1 - warmed) + warmed)
    if solver.LR_SCHEDULER_NAME == "WarmupCosineLR":
        return lr * (1 + math.cos(math.pi * iteration / length)) / 2
    return lr * solver.GAMMA ** sum(iteration >= step for step in solver.STEPS)

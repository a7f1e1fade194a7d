"""SGD with momentum in two copies of the weights, where torch's needs three."""

from typing import Any

import torch
from torch import Tensor

CHUNK = 2**18  # values that a CPU takes through all of a step while they are in its cache


class CarriedSGD(torch.optim.SGD):
    """Keeps the momentum in `.grad`: `zero_grad` only decays it, and the next gradients add to it.

    Averaging `.grad` over processes does no harm, since all of them carry the same momentum.
    Its steps and its `state_dict` are those of torch's SGD. Call `zero_grad` before each backward pass.
    """

    def _pairs(self, group: dict[str, Any]) -> list[tuple[Tensor, Tensor]]:
        return [(weight, weight.grad) for weight in group["params"] if weight.grad is not None]

    def zero_grad(self, set_to_none: bool = False) -> None:
        for group in self.param_groups:
            for _, momentum in self._pairs(group):
                momentum.mul_(group["momentum"])

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for whole, grad in self._pairs(group):
                rows = max(CHUNK * len(whole) // whole.numel(), 1) if whole.is_cpu and whole.ndim == 2 else 0
                chunks = (x.split(rows) if rows else [x] for x in (whole, grad))
                for weight, momentum in zip(*chunks, strict=True):
                    weight.sub_(momentum.add_(weight, alpha=group["weight_decay"]), alpha=group["lr"])

    def state_dict(self) -> dict[str, Any]:
        weights = (weight for group in self.param_groups for weight in group["params"])
        state = {i: {"momentum_buffer": w.grad} for i, w in enumerate(weights) if w.grad is not None}
        return super().state_dict() | {"state": state}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        for weight, state in self.state.items():
            weight.grad = torch.empty_like(weight).copy_(state["momentum_buffer"])
        self.state.clear()

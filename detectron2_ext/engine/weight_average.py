"""SOLVER.AVERAGE: the mean of the trainable weights over the last iterations of a run."""

from typing import Any

import torch
from torch import Tensor, nn
from yacs.config import CfgNode

from ..utils.errors import InputError


def first_averaged(solver: CfgNode, length: int) -> int:
    """The first iteration whose result enters the mean. It is `length` when nothing is averaged."""
    return length - max(round(solver.AVERAGE * length), 1) if solver.AVERAGE else length


def check_average(solver: CfgNode, length: int, state: dict[str, Any]) -> None:
    """Refuse a new `length` whose mean would need weights that the checkpoint's `state` no longer has."""
    done, first = state.get("updates", 0), first_averaged(solver, length)
    if done <= first:
        return
    stored = state["optimizer"].get("average", {})
    if stored.get("first") != first or (done == length and "last" not in stored):
        longer = range(done + 1, 100 * done) if solver.AVERAGE < 1 else ()
        enough = next((n for n in longer if first_averaged(solver, n) >= done), None)
        raise InputError(
            f"with SOLVER.AVERAGE {solver.AVERAGE:g}, a run of {length} iterations averages its weights from "
            f"iteration {first} on, and this run is already at {done}. Keep its length, "
            + (f"give it {enough} iterations or more, " if enough else "")
            + "or pass --overwrite to start again"
        )


class WeightAverage:
    """Keeps the running mean, and puts it into the model after the last iteration.

    Args:
        solver: gives the fraction.
        model: has the weights of the checkpoint, if there is one.
        length: the run's iterations.
        state: the checkpoint's to go on from, or empty.
    """

    def __init__(self, solver: CfgNode, model: nn.Module, length: int, state: dict[str, Any]):
        check_average(solver, length, state)
        self.first, self.length = first_averaged(solver, length), length
        self.weights = {name: x.detach() for name, x in model.named_parameters() if x.requires_grad}
        self.mean: dict[str, Tensor] = {}
        self.last: dict[str, Tensor] = {}  # at the end, the weights that the mean has replaced
        stored = state.get("optimizer", {}).get("average", {})
        if state.get("updates", 0) > self.first:
            mean = stored.get("mean", self.weights)  # in a final checkpoint, the model is the mean
            self.mean = {name: torch.empty_like(x).copy_(mean[name]) for name, x in self.weights.items()}
        for name, last in stored.get("last", {}).items():
            self.weights[name].copy_(last)

    def update(self, iteration: int) -> None:
        """Call it at the end of each iteration."""
        if iteration == self.first:
            self.mean = {name: weight.clone() for name, weight in self.weights.items()}
        elif iteration > self.first:
            for name, weight in self.weights.items():
                self.mean[name].lerp_(weight, 1 / (iteration - self.first + 1))
        if self.mean and iteration + 1 == self.length:
            for name, weight in self.weights.items():
                self.last[name] = weight.clone()
                weight.copy_(self.mean.pop(name))

    def state_dict(self) -> dict[str, Any]:
        """Empty until the averaging starts."""
        kept = {key: tensors for key, tensors in (("mean", self.mean), ("last", self.last)) if tensors}
        return {"first": self.first, **kept} if kept else {}

"""Updating the components' state after an optimizer step, in the same way in every process."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.utils._pytree import tree_map_only

from cpe_core.models.detector import DetectionModel
from cpe_core.models.sample import Sample
from cpe_core.parts import Record
from cpe_core.state import call_after_step, check_memories, memories, stateful_components

from . import comm


def _on(device: torch.device | str, values: Any) -> Any:
    return tree_map_only(Tensor, lambda tensor: tensor.to(device), values)


class SharedBatchNorms:
    """Gives batch norms the running statistics that one process would have, from all processes' images."""

    def __init__(self, norms: dict[str, _BatchNorm]):
        self.norms = norms
        self.before: dict[str, dict[str, Tensor]] = {}  # each one's buffers at the start of the iteration
        self.inputs: list[tuple[str, Tensor, Tensor]] = []  # each call's module, mean and variance
        for name, norm in norms.items():
            norm.register_forward_pre_hook(lambda _, args, name=name: self._observe(name, args[0]))

    def _observe(self, name: str, x: Tensor) -> None:
        if (norm := self.norms[name]).training:
            if name not in self.before:
                self.before[name] = {key: buffer.clone() for key, buffer in norm.named_buffers()}
            variance, mean = torch.var_mean(x.detach().float(), [0, *range(2, x.ndim)])
            self.inputs.append((name, mean, variance))

    def replay(self, inputs: list[tuple[str, Tensor, Tensor]]) -> None:
        """Undo this process's changes, and apply those of the whole batch's `inputs` in order."""
        for name, buffers in self.before.items():
            self.norms[name].load_state_dict(buffers, strict=False)
        for name, mean, variance in inputs:
            norm: Any = self.norms[name]
            norm.num_batches_tracked += 1
            momentum = 1 / norm.num_batches_tracked.item() if norm.momentum is None else norm.momentum
            norm.running_mean.lerp_(mean, momentum)
            norm.running_var.lerp_(variance, momentum)

    def forget(self) -> None:
        self.before, self.inputs = {}, []


class AfterStep:
    """Collects what each forward pass records, and hands the whole batch's to `Component.after_step`."""

    def __init__(self, model: DetectionModel):
        self.model, self.components = model, stateful_components(model)
        self.names = {component: name for name, component in self.components.items()}
        self.shared = comm.get_world_size() > 1
        self.batch_norms = SharedBatchNorms(_training_batch_norms(model) if self.shared else {})
        self.images: list[tuple[list, list]] = []  # each image's records, and its inputs of batch norms

    def collect(self, sample: Sample) -> None:
        """Call it after each forward pass."""
        records = [(self.names[owner], *record) for owner, record in sample.records if owner in self.names]
        self.images.append((records, self.batch_norms.inputs))
        self.batch_norms.inputs = []

    @torch.no_grad()
    def finish(self, iteration: int, max_iter: int) -> None:
        """Call it after the optimizer's step, in every process."""
        images, self.images = self.images, []
        if self.shared and (self.components or self.batch_norms.norms):
            images = _on(self.model.device, comm.interleave(comm.all_gather(_on("cpu", images))))
        self.batch_norms.replay([call for _, inputs in images for call in inputs])
        records = ((name, Record(*fields)) for records, _ in images for name, *fields in records)
        call_after_step(self.components, records, iteration, max_iter)
        self.batch_norms.forget()  # any calls in after_step were the same in every process

    def state_dict(self) -> dict[str, dict]:
        check_memories(self.model)
        return {name: dict(memory) for name, memory in memories(self.model).items()}

    def load_state_dict(self, state: dict[str, dict]) -> None:
        for name, memory in memories(self.model).items():
            if name in state:
                memory.clear()
                memory.update(_on(self.model.device, state[name]))


def _training_batch_norms(model: nn.Module) -> dict[str, _BatchNorm]:
    """torch's SyncBatchNorm shares its statistics itself."""
    return {
        name: module
        for name, module in model.named_modules()
        if isinstance(module, _BatchNorm)
        and not isinstance(module, nn.SyncBatchNorm)
        and module.track_running_stats
        and (module.training or not name.startswith("backbone."))
    }

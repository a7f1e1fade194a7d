"""Everything that a module holds, in a form that shows what a call has changed."""

import logging
import random
from collections import deque
from collections.abc import Mapping
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

type Snapshot = dict[str, Any]

_TORCH_ATTRIBUTES = set(vars(nn.Module()))


def snapshot(root: nn.Module) -> Snapshot:
    """The contents of each parameter, buffer and plain attribute within `root`, by dotted name."""
    registered = {id(x) for x in (*root.modules(), *root.parameters(), *root.buffers())}
    tensors = (*root.named_parameters(), *root.named_buffers())
    contents = {name: _contents(tensor, set()) for name, tensor in tensors}
    for prefix, module in root.named_modules():
        classes = [cls for cls in type(module).__mro__ if not cls.__module__.startswith("torch.")]
        for owner in (*reversed(classes), module):
            for name, value in vars(owner).items():
                if name not in _TORCH_ATTRIBUTES and not name.startswith("__"):
                    contents[f"{prefix}.{name}".removeprefix(".")] = _contents(value, registered)
    return contents


def changed(before: Snapshot, after: Snapshot) -> list[str]:
    return [name for name in before | after if before.get(name, ...) != after.get(name, ...)]


def _contents(value: Any, seen: set[int]) -> Any:
    """A value that compares equal while the contents of `value` stay the same. `seen` objects are skipped."""
    if id(value) in seen or isinstance(value, logging.Logger | ModuleType | type):
        return id(value)
    if isinstance(value, Tensor):
        return value.shape, hash(value.detach().cpu().double().numpy().tobytes())
    if isinstance(value, np.ndarray):
        return value.shape, hash(value.tobytes())
    if isinstance(value, torch.Generator):
        return _contents(value.get_state(), seen)
    if isinstance(value, random.Random):
        return value.getstate()
    if isinstance(value, np.random.Generator):
        return repr(value.bit_generator.state)
    if isinstance(value, Mapping):
        items = [x for pair in value.items() for x in pair]
    elif isinstance(value, list | tuple | set | deque):
        items = list(value)
    elif hasattr(value, "__dict__"):
        items = [vars(value)]
    else:
        return repr(value)
    seen = seen | {id(value)}
    return [_contents(item, seen) for item in items]

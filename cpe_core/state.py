"""The state that components keep from one iteration to the next."""

from collections import defaultdict
from collections.abc import Iterable

from torch import Tensor, nn

from .errors import InputError
from .parts import Component, Memory, Record, Step


def stateful_components(model: nn.Module) -> dict[str, Component]:
    """Those of the `model`'s components that define `after_step`, by their names in it."""
    return {
        name: module
        for name, module in model.named_modules()
        if isinstance(module, Component) and type(module).after_step is not Component.after_step
    }


def needs_second_view(model: nn.Module) -> bool:
    return any(isinstance(module, Component) and module.needs_second_view for module in model.modules())


def memories(model: nn.Module) -> dict[str, Memory]:
    """Each Memory that is an attribute of one of the `model`'s modules, by its dotted name."""
    return {
        f"{name}.{attribute}".removeprefix("."): value
        for name, module in model.named_modules()
        for attribute, value in vars(module).items()
        if isinstance(value, Memory)
    }


def check_memories(model: nn.Module) -> None:
    """Refuse values that would make a checkpoint unreadable, since reading one runs no code."""
    for name, memory in memories(model).items():
        pending: list = [dict(memory)]
        while pending:
            kind = type(value := pending.pop())
            if kind in (dict, list, tuple):
                pending += value.items() if kind is dict else value
            elif kind not in (Tensor, str, int, float, bool, type(None)):
                raise InputError(
                    f"the Memory {name} holds a {kind.__name__}, and a checkpoint can keep only tensors, "
                    "numbers, strings, and plain lists, tuples and dicts of them"
                )


def call_after_step(
    components: dict[str, Component], records: Iterable[tuple[str, Record]], iteration: int, max_iter: int
) -> None:
    """Give each of the `components` the `records` that come under its name."""
    by_name = defaultdict(list)
    for name, record in records:
        by_name[name].append(record)
    for name, component in components.items():
        component.after_step(Step(iteration, max_iter, by_name[name]))

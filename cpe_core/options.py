"""A component's options are the keyword-only arguments of its constructor."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, Literal, get_args, get_origin

from torch import nn


def defaults(component: type[nn.Module]) -> dict[str, Any]:
    parameters = inspect.signature(component).parameters.values()
    return {p.name: p.default for p in parameters if p.kind is p.KEYWORD_ONLY}


def _choices(annotation: Any) -> tuple[Any, ...]:
    """The values that a Literal, or a tuple of one, allows; none for any other type."""
    annotation = getattr(annotation, "__value__", annotation)
    if get_origin(annotation) is tuple:
        return _choices(get_args(annotation)[0])
    return get_args(annotation) if get_origin(annotation) is Literal else ()


def create(component: type[nn.Module], options: Mapping[str, Any], **offers: Callable[[], Any]) -> nn.Module:
    """Build `component` from its options and from those of `offers` that its constructor names."""
    parameters = inspect.signature(component, eval_str=True).parameters
    for name, value in options.items():
        choices = _choices(parameters[name].annotation)
        for item in value if isinstance(value, tuple) else (value,):
            if choices and item not in choices:
                raise ValueError(
                    f"{name.upper()} is {item!r}, and must be one of {', '.join(map(str, choices))}"
                )
    return component(**{name: make() for name, make in offers.items() if name in parameters}, **options)

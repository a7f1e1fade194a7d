"""Nested settings as dotted keys. It stands apart from the config package, which imports torch."""

from collections.abc import Iterator
from typing import Any


def dotted(tree: dict, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in tree.items():
        if isinstance(value, dict):
            yield from dotted(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value

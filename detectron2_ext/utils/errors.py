"""The one error that users see without a traceback."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from cpe_core.errors import InputError

__all__ = ["InputError", "join_truncated", "plain_errors"]


def join_truncated(items: Iterable[object], limit: int = 5, separator: str = ", ") -> str:
    """The first few items for a message, and how many more there are."""
    names = [str(item) for item in items]
    more = f"{separator}and {len(names) - limit} more" if len(names) > limit else ""
    return separator.join(names[:limit]) + more


@contextmanager
def plain_errors() -> Iterator[None]:
    """Around a command: end with a message and a failing status on bad input or a file error."""
    try:
        yield
    except (InputError, OSError, FloatingPointError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        sys.exit(130)

"""Progress bars, and work spread over threads."""

import os
import sys
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import count, islice

from rich.console import Console
from rich.markup import escape
from rich.progress import MofNCompleteColumn, Progress

LOG_SECONDS = 30


def cores() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def track[T](items: Iterable[T], label: str, total: int) -> Generator[T]:
    """Yield the items under a bar on a terminal, or with a line now and then in a log."""
    if total and sys.stderr.isatty():
        columns = (*Progress.get_default_columns(), MofNCompleteColumn())
        with Progress(*columns, console=Console(stderr=True)) as bar:
            yield from bar.track(items, total=total, description=escape(label))
        return
    last = time.monotonic()
    for done, item in enumerate(items, 1):
        yield item
        if time.monotonic() - last > LOG_SECONDS:
            print(f"{label}: {done}/{total}", file=sys.stderr, flush=True)
            last = time.monotonic()


def prefetch[T, R](
    function: Callable[[T], R], items: Iterable[T], threads: int, start: Callable[[], None] | None = None
) -> Generator[R]:
    """`map` in order, with threads working a few items ahead. It pays when `function` frees the GIL.

    Each thread first calls `start`.
    """
    with ThreadPoolExecutor(threads, initializer=start) as pool:
        pending: deque[Future[R]] = deque()
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def in_background[T](items: Iterator[T]) -> Iterator[T]:
    """The same items, of which a thread makes the next few meanwhile."""
    for made in prefetch(lambda _: list(islice(items, 1)), count(), 1):
        if not made:
            return
        yield made[0]


def parallel[T, R](function: Callable[[T], R], items: Sequence[T], label: str) -> Iterator[R]:
    """`map` in order on all cores, with progress."""
    return track(prefetch(function, items, cores()), label, len(items))

"""Communication between the processes of a job. With one process, nothing needs to be set up."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import torch.distributed as dist

from ..utils.errors import InputError

# A dead process ends the job at once. This only has to outlast the slowest shard of a test set.
TIMEOUT = timedelta(hours=6)

_cpu_group: Any = None  # for Python objects, beside NCCL. None stands for the default group.


@contextmanager
def connected(url: str, rank: int, world: int, on_gpu: bool) -> Iterator[None]:
    """Join the other processes, which meet at `url`."""
    global _cpu_group
    dist.init_process_group("nccl" if on_gpu else "gloo", url, TIMEOUT, world, rank)
    _cpu_group = dist.new_group(backend="gloo", timeout=TIMEOUT) if on_gpu else None
    try:
        yield
    finally:
        _cpu_group = None
    dist.destroy_process_group()  # not after a failure, when it could wait for the others


def get_world_size() -> int:
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def get_rank() -> int:
    return dist.get_rank() if dist.is_available() and dist.is_initialized() else 0


def is_main_process() -> bool:
    return get_rank() == 0


def synchronize() -> None:
    """Wait for all processes."""
    if get_world_size() > 1:
        dist.barrier(_cpu_group)


def all_gather[T](value: T) -> list[T]:
    """Every process's picklable `value`, by rank."""
    values = [value] * get_world_size()
    if len(values) > 1:
        dist.all_gather_object(values, value, _cpu_group)
    return values


def gather[T](value: T) -> list[T]:
    """As `all_gather` in the main process. The others get an empty list."""
    values = [value] * get_world_size() if is_main_process() else []
    if get_world_size() > 1:
        dist.gather_object(value, values or None, dst=0, group=_cpu_group)
    return values


def interleave[T](shards: list[list[T]]) -> list[T]:
    """The items that were dealt out as `items[rank::world]`, in their first order."""
    return [shards[i % len(shards)][i // len(shards)] for i in range(sum(map(len, shards)))]


def in_first_process(action: Callable[[], object]) -> None:
    """The others wait for it, and fail with it."""
    failure = None
    if is_main_process():
        try:
            action()
        except (InputError, OSError) as error:
            failure = error
    if failure := all_gather(failure)[0]:
        raise failure

"""Training configures logging and seeds torch for the whole process. A library call must undo that."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch

from detectron2_ext.engine.logs import LOGGERS


@contextmanager
def restored_global_state() -> Iterator[None]:
    """On leaving, restore the loggers, torch's random generators, its thread count and the current GPU."""
    with ExitStack() as stack:
        for logger in map(logging.getLogger, LOGGERS):
            stack.callback(_restore_logger, logger, list(logger.handlers), logger.level, logger.propagate)
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        if accelerator := torch.accelerator.current_accelerator(check_available=True):
            devices = range(torch.accelerator.device_count())
            stack.enter_context(torch.random.fork_rng(devices, device_type=accelerator.type))
        else:
            stack.enter_context(torch.random.fork_rng(devices=[]))
        if torch.cuda.is_available():
            stack.callback(_restore_gpu, torch.cuda.current_device())
        yield


def _restore_logger(
    logger: logging.Logger, handlers: list[logging.Handler], level: int, propagate: bool
) -> None:
    logger.handlers[:], logger.propagate = handlers, propagate
    logger.setLevel(level)


def _restore_gpu(index: int) -> None:
    if torch.cuda.current_device() != index:  # set_device would take memory on a GPU that was never used
        torch.cuda.set_device(index)

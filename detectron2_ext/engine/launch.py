"""Starting the processes of a job. Detectron2's own `launch` needs CUDA for more than one."""

import os
import sys
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from multiprocessing import parent_process
from pathlib import Path

import torch
import torch.multiprocessing as mp
from yacs.config import CfgNode

from ..config import load_config
from ..utils.errors import InputError, plain_errors
from . import comm, gpus
from .run import Mode, run


@contextmanager
def process_group(cfg: CfgNode, url: str, rank: int, world: int, local_rank: int) -> Iterator[None]:
    """Join the job's other processes, with a GPU each unless the job is for the CPU."""
    if on_gpu := gpus.needs_gpu(cfg, world):
        gpus.take_gpu(cfg, local_rank)
    with comm.connected(url, rank, world, on_gpu) if world > 1 else nullcontext():
        if on_gpu and world > 1:
            gpus.check_one_card_each()
        yield


def _exit_with_parent() -> None:
    if parent := parent_process():
        parent.join()
        os._exit(1)


def _process(
    local_rank: int, config: tuple, mode: Mode, url: str, first: int, world: int, threads: int
) -> None:
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    torch.set_num_threads(threads)
    with plain_errors():
        cfg = load_config(*config)  # read again, since that is what loads the plug-ins
        with process_group(cfg, url, first + local_rank, world, local_rank):
            run(cfg, mode)


def launch(
    config: tuple[str, Sequence[str], Path | None, bool],
    mode: Mode,
    processes: int = 1,
    machines: int = 1,
    machine_rank: int = 0,
    url: str = "auto",
) -> None:
    """Run `processes` on this machine. `config` holds the arguments of `load_config`."""
    cfg = load_config(*config)
    if processes * machines == 1:
        with process_group(cfg, url, 0, 1, 0):
            run(cfg, mode)
        return
    if processes < 1:
        raise InputError(f"--num-gpus is {processes}, and must be 1 or more")
    gpus.check_device(cfg, processes)
    if gpus.needs_gpu(cfg, processes * machines):
        cards = torch.cuda.device_count() if torch.cuda.is_available() else 0
        if processes > cards:
            raise InputError(
                f"--num-gpus is {processes}, and torch {torch.__version__} can use {cards}. {gpus.ON_CPU}"
            )
    if machines > 1 and url == "auto":
        raise InputError("several machines need --dist-url tcp://FIRST_MACHINE:PORT")
    threads = max(torch.get_num_threads() // processes, 1)
    with tempfile.TemporaryDirectory() as folder:
        if url == "auto":
            url = f"file:///{Path(folder, 'meet').as_posix().lstrip('/')}"
        try:
            mp.spawn(
                _process,
                (config, mode, url, machine_rank * processes, machines * processes, threads),
                processes,
            )
        except (mp.ProcessExitedException, mp.ProcessRaisedException) as error:
            sys.exit(f"error: the job has ended because {error}")

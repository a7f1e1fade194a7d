"""Training curves, written as Detectron2 writes them: JSON lines, TensorBoard events and a log line."""

import json
import logging
from collections import defaultdict, deque
from datetime import timedelta
from pathlib import Path
from statistics import fmean, median

import numpy as np
import torch

from .. import runs

logger = logging.getLogger(__name__)

WINDOW = 20  # iterations over which losses and times are smoothed
TRAINER_CURVES = ("total_loss", "iteration", "lr", "time", "data_time", "eta_seconds")


class Metrics:
    """Collects scalars, and appends them to a run folder's files on each `write`.

    Args:
        folder: the run folder.
        length: the run's iterations, for the time that is left.
        log_lines: whether `write` also logs a line.
    """

    def __init__(self, folder: Path, length: int, log_lines: bool):
        from torch.utils.tensorboard import SummaryWriter  # slow to import

        self.folder, self.length, self.log_lines = folder, length, log_lines
        self.tensorboard = SummaryWriter(str(folder), filename_suffix=runs.EVENTS_SUFFIX)
        self.windows: dict[str, deque[float]] = defaultdict(lambda: deque(maxlen=WINDOW))
        self.pending: dict[str, tuple[int, float]] = {}  # each scalar's latest iteration and value
        self.losses: set[str] = set()  # the names of the scalars that are losses

    def put(self, iteration: int, values: dict[str, float], smooth: bool = False) -> None:
        """With `smooth`, what is written is the median over the last WINDOW values."""
        for name, value in values.items():
            self.windows[name].append(value)
            self.pending[name] = (iteration, median(self.windows[name]) if smooth else value)

    def put_losses(self, iteration: int, losses: dict[str, float]) -> None:
        """Put the losses and their total. One that has the name of a trainer's curve gets a prefix."""
        named = {f"loss_{name}" if name in TRAINER_CURVES else name: x for name, x in losses.items()}
        named = {"total_loss": sum(losses.values()), **named}
        self.losses.update(named)
        self.put(iteration, named, smooth=True)

    def put_image(self, iteration: int, name: str, image: np.ndarray) -> None:
        """`image` is uint8 [H, W, 3]."""
        self.tensorboard.add_image(name, image, iteration, dataformats="HWC")

    def write(self) -> None:
        """Write what has been put since the last call."""
        if self.log_lines and "total_loss" in self.pending:
            self._log_line()
        rows: dict[int, dict[str, float]] = defaultdict(dict)
        for name, (iteration, value) in self.pending.items():
            rows[iteration][name] = value
            self.tensorboard.add_scalar(name, value, iteration)
        self.pending.clear()
        with open(self.folder / runs.METRICS, "a", encoding="utf-8", newline="\n") as file:
            for iteration, row in sorted(rows.items()):
                file.write(json.dumps(row | {"iteration": iteration}, sort_keys=True) + "\n")

    def close(self) -> None:
        self.tensorboard.close()
        runs.drop_host_names(self.folder)

    def _log_line(self) -> None:
        iteration, _ = self.pending["total_loss"]
        fields = [f"iter: {iteration}"]
        fields += [f"{name}: {value:.4g}" for name, (_, value) in self.pending.items() if name in self.losses]
        if "time" in self.pending:
            seconds = median(self.windows["time"]) * (self.length - iteration - 1)
            self.put(iteration, {"eta_seconds": seconds})
            fields = [f"eta: {timedelta(seconds=int(seconds))}", *fields]
            fields.append(f"time: {fmean(self.windows['time']):.4f}")
        fields += [f"data_time: {fmean(self.windows['data_time']):.4f}", f"lr: {self.windows['lr'][-1]:.5g}"]
        if torch.cuda.is_initialized():
            fields.append(f"max_mem: {torch.cuda.max_memory_allocated() / 2**20:.0f}M")
        logger.info(" " + "  ".join(fields))

"""The training loop: iterate, check the losses, save, evaluate and log."""

import logging
import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

import numpy as np
from yacs.config import CfgNode

from .. import runs
from ..data.images import read_image
from ..utils.drawing import draw_boxes
from ..utils.errors import join_truncated
from ..utils.progress import track
from . import checkpoints, comm
from .evaluate import Scores
from .metrics import Metrics
from .trainer import ImageLosses, Step, Trainer

logger = logging.getLogger(__name__)

UNTIMED = 2  # the first iterations, which are slow while kernels warm up
PICTURE_SIDE = 640

type ReadLosses = tuple[
    int, str, dict[str, float]
]  # an iteration, one of its images, and that image's losses


class Stopped(BaseException):
    """Training was asked to stop, and has saved."""


@dataclass
class TrainLoop:
    """Runs a Trainer to its end.

    Args:
        cfg: gives the periods.
        trainer: does the iterations.
        folder: takes the checkpoints and the curves.
        recorded: what each checkpoint records of the training data.
        evaluate: is called every TEST.EVAL_PERIOD iterations.
        should_stop: once it is true in any process, all save and raise Stopped.
        progress_bar: show one, in place of the log lines of losses. A run with IMPORTS keeps the lines.
    """

    cfg: CfgNode
    trainer: Trainer
    folder: Path
    recorded: dict[str, Any]
    evaluate: Callable[[], Scores]
    should_stop: Callable[[], bool]
    progress_bar: bool

    def run(self) -> None:
        iterations, start = self.trainer.iterations, time.perf_counter()
        logger.info(f"Starting training from iteration {iterations.start}")
        with ExitStack() as stack:
            metrics, shown = None, iter(iterations)
            if comm.is_main_process():
                log_lines = not self.progress_bar or bool(self.cfg.IMPORTS)
                metrics = stack.enter_context(closing(Metrics(self.folder, iterations.stop, log_lines)))
                if not log_lines:
                    shown = stack.enter_context(closing(track(iterations, "Training", len(iterations))))
            self._iterate(shown, metrics)
        seconds = time.perf_counter() - start
        logger.info(
            f"Total training time: {timedelta(seconds=int(seconds))} ({seconds / len(iterations):.4f} s / it)"
        )

    def _iterate(self, iterations: Iterable[int], metrics: Metrics | None) -> None:
        cfg, length = self.cfg, self.trainer.iterations.stop
        unread: list[ImageLosses] = []
        for count, iteration in enumerate(iterations):
            start, done = time.perf_counter(), iteration + 1
            step = self.trainer.run_step(iteration)
            unread += step.losses
            if metrics:
                metrics.put(iteration, {"lr": step.learning_rate, "data_time": step.data_seconds})
                if count >= UNTIMED:
                    metrics.put(iteration, {"time": time.perf_counter() - start}, smooth=True)

            # An evaluation cannot be asked to stop, so it starts with nothing unsaved.
            save = _is_due(done, cfg.SOLVER.CHECKPOINT_PERIOD, cfg.TEST.EVAL_PERIOD, length)
            log, stop = _is_due(done, cfg.LOG_PERIOD, length), False
            # Reading a GPU's losses waits for it, so there they are read only when they are needed.
            if save or log or self.trainer.model.device.type == "cpu":
                stop = self._read_losses(unread, metrics) and done < length
                unread.clear()
            if save or stop:
                self._save(done)
            if _is_due(done, cfg.TEST.EVAL_PERIOD) and done < length and not stop:
                self._evaluate(iteration, metrics)
            if metrics and _is_due(done, cfg.VIS_PERIOD) and step.seeds is not None:
                metrics.put_image(iteration, "pseudo boxes", self._draw_seeds(step))
            if metrics and (log or stop):
                metrics.write()
            if stop:
                raise Stopped

    def _read_losses(self, unread: list[ImageLosses], metrics: Metrics | None) -> bool:
        """Check and record all processes' losses. Returns whether any process is asked to stop."""
        rows = [
            (x.iteration, x.file_name, dict(zip(x.names, x.values.tolist(), strict=True))) for x in unread
        ]
        shards, stops = zip(*comm.all_gather((rows, self.should_stop())), strict=True)
        by_iteration = defaultdict(list)
        for row in (row for shard in shards for row in shard):
            by_iteration[row[0]].append(row)
        for iteration, images in sorted(by_iteration.items()):
            self._check_finite(images)
            means: dict[str, float] = defaultdict(float)
            for _, _, losses in images:
                for name, value in losses.items():
                    means[name] += value / len(images)
            if metrics:
                metrics.put_losses(iteration, means)
        return any(stops)

    def _check_finite(self, images: list[ReadLosses]) -> None:
        broken = [
            f"{', '.join(names)} on {file_name}"
            for _, file_name, losses in images
            if (names := [name for name, value in losses.items() if not math.isfinite(value)])
        ]
        if broken:
            kept = runs.checkpoints(self.folder)
            raise FloatingPointError(
                f"the loss is not finite in iteration {images[0][0]}: {join_truncated(broken, 8, '; ')}. "
                + (f"The last good checkpoint is {kept[-1]}. " if kept else "")
                + "A lower SOLVER.BASE_LR may help"
            )

    def _save(self, done: int) -> None:
        if comm.is_main_process():
            trainer, folder = self.trainer, self.folder
            path = folder / runs.FINAL if done == trainer.iterations.stop else runs.numbered(folder, done)
            optimizer = trainer.optimizer_state()
            checkpoints.save(path, trainer.model, updates=done, optimizer=optimizer, **self.recorded)
            runs.prune_checkpoints(folder, self.cfg.SOLVER.CHECKPOINTS_KEPT)
        comm.synchronize()

    def _evaluate(self, iteration: int, metrics: Metrics | None) -> None:
        for name, scores in self.evaluate().items():
            if metrics:
                metrics.put(
                    iteration, {f"{name}/{key}": x for key, x in scores.items() if isinstance(x, float)}
                )

    def _draw_seeds(self, step: Step) -> np.ndarray:
        """[H, W, 3] the step's last image, with the seeds that supervised its last stage."""
        assert step.seeds is not None
        boxes, classes, scores = (tensor.detach().cpu() for tensor in step.seeds)
        boxes = step.sample.views[0].to_original(boxes)
        image, names = (
            read_image(step.sample.file_name, self.cfg.INPUT.STRETCH_16_BIT),
            self.trainer.model.classes,
        )
        return np.array(
            draw_boxes(image, boxes.numpy(), classes.numpy(), names, scores.numpy(), PICTURE_SIDE)
        )


def _is_due(done: int, *periods: int) -> bool:
    return any(period and done % period == 0 for period in periods)

"""What happens between training steps."""

import math
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import numpy as np
from detectron2.engine import HookBase
from detectron2.utils import comm

from .. import runs
from ..data.images import read_image
from ..utils.drawing import draw_boxes
from ..utils.errors import join_truncated
from ..utils.progress import track
from . import checkpoints


class Stopped(BaseException):
    """Training was asked to stop, and has saved."""


class ReadLosses(HookBase):
    """Logs the losses, stops on one that is not finite, and only then saves.

    Reading a GPU's losses waits for it, so there they are read only when a log line or a save is due.
    """

    def __init__(self, fingerprints: dict[str, str], should_stop: Callable[[], bool]):
        self.fingerprints, self.should_stop = fingerprints, should_stop

    def after_step(self) -> None:
        trainer, cfg = self.trainer, self.trainer.cfg
        done = trainer.iter + 1
        # An evaluation cannot be asked to stop, so it starts with nothing unsaved.
        periods = (cfg.SOLVER.CHECKPOINT_PERIOD, cfg.TEST.EVAL_PERIOD, trainer.max_iter)
        save = any(period and done % period == 0 for period in periods)
        if not (save or done % cfg.LOG_PERIOD == 0 or trainer.model.device.type == "cpu"):
            return
        own = [
            (x.update, x.file_name, dict(zip(x.names, x.values.tolist(), strict=True)))
            for x in trainer.unread
        ]
        trainer.unread.clear()
        shares, stops = zip(*comm.all_gather((own, self.should_stop())), strict=True)
        updates = defaultdict(list)
        for update, file_name, losses in (row for share in shares for row in share):
            updates[update].append((file_name, losses))
        for update in sorted(updates):
            self.log(update, updates[update])
        if save or any(stops):
            self.save(done)
        if any(stops) and done < trainer.max_iter:
            raise Stopped

    def log(self, update: int, images: list[tuple[str, dict[str, float]]]) -> None:
        means: dict[str, float] = defaultdict(float)
        broken = []
        for file_name, losses in images:
            for name, value in losses.items():
                means[name] += value / len(images)
            if terms := [name for name, value in losses.items() if not math.isfinite(value)]:
                broken.append(f"{', '.join(terms)} on {file_name}")
        if broken:
            kept = runs.checkpoints(Path(self.trainer.cfg.OUTPUT_DIR))
            raise FloatingPointError(
                f"the loss is not finite in update {update}: {join_truncated(broken, 8, '; ')}. "
                + (f"The last good checkpoint is {kept[-1]}. " if kept else "")
                + "A lower SOLVER.BASE_LR may help"
            )
        self.trainer.storage.put_scalars(total_loss=sum(means.values()), **means)

    def save(self, done: int) -> None:
        trainer, folder = self.trainer, Path(self.trainer.cfg.OUTPUT_DIR)
        if comm.is_main_process():
            path = folder / runs.FINAL if done == trainer.max_iter else runs.numbered(folder, done)
            optimizer = trainer.optimizer.state_dict()
            checkpoints.save(path, trainer.model, updates=done, optimizer=optimizer, **self.fingerprints)
            runs.prune_checkpoints(folder, trainer.cfg.SOLVER.CHECKPOINTS_KEPT)
        comm.synchronize()


class ProgressBar(HookBase):
    def before_train(self) -> None:
        self.ticks = track(self.trainer.updates, "Training", len(self.trainer.updates))
        next(self.ticks)

    def after_step(self) -> None:
        next(self.ticks, None)

    def after_train(self) -> None:
        self.ticks.close()


class DrawPseudoBoxes(HookBase):
    """Every `period` updates, sends TensorBoard the last image with the seeds that taught its last stage."""

    def __init__(self, period: int):
        self.period = period

    def after_step(self) -> None:
        model, sample = self.trainer.model, self.trainer.sample
        if (self.trainer.iter + 1) % self.period or model.seeds is None:
            return
        boxes, classes, scores = (tensor.detach().cpu() for tensor in model.seeds)
        boxes = sample["views"][0].to_original(boxes)
        picture = draw_boxes(
            read_image(sample["file_name"], self.trainer.cfg.INPUT.STRETCH_16_BIT),
            boxes.numpy(),
            classes.numpy(),
            model.classes,
            scores.numpy(),
            640,
        )
        self.trainer.storage.put_image("pseudo boxes", np.array(picture).transpose(2, 0, 1))

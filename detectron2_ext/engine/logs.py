"""Where a run's log lines, losses and pictures go."""

import logging
from pathlib import Path

from detectron2.config import CfgNode
from detectron2.engine import HookBase, hooks
from detectron2.utils import comm, events
from detectron2.utils.file_io import PathManager
from detectron2.utils.logger import setup_logger

from . import run_folder
from .hooks import DrawPseudoBoxes, ProgressBar


def start_logging(folder: Path) -> None:
    if hasattr(PathManager, "set_logging"):
        PathManager.set_logging(False)  # iopath's telemetry prints a traceback
    for name in ("detectron2", "detectron2_ext"):
        for handler in logging.getLogger(name).handlers[:]:
            logging.getLogger(name).removeHandler(handler)
        output = str(folder / "log.txt") if comm.is_main_process() else None
        setup_logger.__wrapped__(
            output, comm.get_rank(), name=name, abbrev_name=name.replace("detectron2", "d2")
        )


def log_hooks(cfg: CfgNode, bar: bool) -> list[HookBase | None]:
    writers = [
        *([] if bar else [events.CommonMetricPrinter(cfg.SOLVER.MAX_ITER)]),
        events.JSONWriter(str(Path(cfg.OUTPUT_DIR) / run_folder.METRICS)),
        events.TensorboardXWriter(cfg.OUTPUT_DIR),
    ]
    return [
        DrawPseudoBoxes(cfg.VIS_PERIOD) if cfg.VIS_PERIOD else None,
        ProgressBar() if bar else None,
        hooks.PeriodicWriter(writers, cfg.LOG_PERIOD),
    ]

"""Where a run's log lines, losses and pictures go."""

import logging
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from logging.handlers import MemoryHandler
from pathlib import Path

from detectron2.config import CfgNode
from detectron2.engine import HookBase, hooks
from detectron2.utils import comm, events
from detectron2.utils.file_io import PathManager
from detectron2.utils.logger import setup_logger

from .. import runs
from ..utils.files import without_home
from .hooks import DrawPseudoBoxes, ProgressBar

LOGGERS = ("detectron2", "detectron2_ext")


class _FileFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        record.name = record.name.replace("detectron2", "d2")
        return without_home(super().format(record))


def start_logging() -> MemoryHandler:
    """Log to the console. The handler keeps the lines for `log_file`, so that a refused job writes none."""
    if hasattr(PathManager, "set_logging"):
        PathManager.set_logging(False)  # iopath's telemetry prints a traceback
    backlog = MemoryHandler(sys.maxsize, flushLevel=logging.NOTSET)
    for name in LOGGERS:
        logging.getLogger(name).handlers.clear()
        short = name.replace("detectron2", "d2")
        setup_logger.__wrapped__(None, comm.get_rank(), name=name, abbrev_name=short).addHandler(backlog)
    return backlog


@contextmanager
def log_file(backlog: MemoryHandler, folder: Path) -> Iterator[None]:
    """Meanwhile the first process appends to the folder's log, starting with the lines kept so far."""
    handler: logging.Handler = logging.NullHandler()
    if comm.is_main_process():
        folder.mkdir(parents=True, exist_ok=True)
        handler = logging.FileHandler(folder / runs.LOG, encoding="utf-8", errors="backslashreplace")
    handler.setFormatter(
        _FileFormatter("[%(asctime)s] %(name)s %(levelname)s: %(message)s", "%m/%d %H:%M:%S")
    )
    backlog.setTarget(handler)
    backlog.flush()
    try:
        with closing(handler):
            yield
    finally:
        backlog.setTarget(logging.NullHandler())


def log_hooks(cfg: CfgNode, bar: bool) -> list[HookBase | None]:
    writers = [
        *([] if bar else [events.CommonMetricPrinter(cfg.SOLVER.MAX_ITER)]),
        events.JSONWriter(str(Path(cfg.OUTPUT_DIR) / runs.METRICS)),
        events.TensorboardXWriter(cfg.OUTPUT_DIR, filename_suffix=runs.EVENTS_SUFFIX),
    ]
    return [
        DrawPseudoBoxes(cfg.VIS_PERIOD) if cfg.VIS_PERIOD else None,
        ProgressBar() if bar else None,
        hooks.PeriodicWriter(writers, cfg.LOG_PERIOD),
    ]

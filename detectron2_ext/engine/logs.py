"""Where a run's log lines go: the console and log.txt, in Detectron2's formats."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from logging.handlers import MemoryHandler
from pathlib import Path

from .. import runs
from ..utils.files import without_home
from . import comm

LOGGERS = ("detectron2", "detectron2_ext")
DATE = "%m/%d %H:%M:%S"


class _ConsoleFormatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        level = f"{record.levelname} " if record.levelno >= logging.WARNING else ""
        return f"{level}[{self.formatTime(record, DATE)} {_short_name(record)}]: {record.message}"


class _FileFormatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        return f"[{self.formatTime(record, DATE)}] {_short_name(record)} {record.levelname}: {record.message}"

    def format(self, record: logging.LogRecord) -> str:
        return without_home(super().format(record))


def _short_name(record: logging.LogRecord) -> str:
    return record.name.replace("detectron2", "d2")


def start_logging() -> MemoryHandler:
    """Log to the console. The handler keeps the lines for `log_file`, so that a refused job writes none."""
    backlog, console = (
        MemoryHandler(sys.maxsize, flushLevel=logging.NOTSET),
        logging.StreamHandler(sys.stdout),
    )
    console.setFormatter(_ConsoleFormatter())
    for logger in map(logging.getLogger, LOGGERS):
        logger.setLevel(logging.DEBUG)
        logger.propagate = False
        logger.handlers = [console, backlog] if comm.is_main_process() else [backlog]
    return backlog


@contextmanager
def log_file(backlog: MemoryHandler, folder: Path) -> Iterator[None]:
    """Meanwhile the first process appends to the folder's log, starting with the lines kept so far."""
    handler: logging.Handler = logging.NullHandler()
    if comm.is_main_process():
        folder.mkdir(parents=True, exist_ok=True)
        handler = logging.FileHandler(folder / runs.LOG, encoding="utf-8", errors="backslashreplace")
    handler.setFormatter(_FileFormatter())
    backlog.setTarget(handler)
    backlog.flush()
    try:
        yield
    except Exception as error:  # the caller reports it on the console
        failure = logging.makeLogRecord(
            {"name": __name__, "levelname": "ERROR", "msg": "The job has failed:"}
        )
        failure.exc_info = (type(error), error, error.__traceback__)
        handler.handle(failure)
        raise
    finally:
        backlog.setTarget(logging.NullHandler())
        handler.close()

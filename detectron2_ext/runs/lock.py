"""One job at a time in a run folder."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from ..utils.errors import InputError
from .layout import LOCK

logger = logging.getLogger(__name__)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keep other jobs out. The system frees the lock when its process ends, however it ends.

    A folder that is made here, and gets nothing but the lock's file, is removed again.
    """
    made = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    # A soft lock is a file's mere presence, which would block a killed job's restart on another node.
    lock = FileLock(folder / LOCK, timeout=0, fallback_to_soft=False)
    try:
        lock.acquire()
    except (Timeout, FileNotFoundError):  # the second, if a refused job has just removed the folder
        raise InputError(f"another job is writing to {folder}. Wait for it, or choose another") from None
    except PermissionError:
        raise
    except OSError as error:
        logger.warning(f"{folder} cannot be locked ({error.strerror}): start no second job in it")
    try:
        yield
    finally:
        with suppress(OSError):
            if made and os.listdir(folder) == [LOCK]:
                # Unlinked while it is held: filelock rejects an unlinked file, so no second job can hold it.
                (folder / LOCK).unlink()
        lock.release()
        if made:
            with suppress(OSError):
                folder.rmdir()

"""Helpers for tests that start processes."""

import shutil
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest.mock import patch

from cpe_core.parts import PARTS
from detectron2_ext.config import plugins

DEADLINE = 300  # seconds; generous, since only a failing test waits for it


def wait_for(condition):
    deadline = time.monotonic() + DEADLINE
    while not (result := condition()):
        assert time.monotonic() < deadline, "the wait timed out"
        time.sleep(0.1)
    return result


@contextmanager
def private_registry():
    """Afterwards, what was registered meanwhile is unregistered."""
    with patch.dict(PARTS), patch.object(plugins, "_imported", set(plugins._imported)):
        yield


@contextmanager
def probe_in(folder):
    """Copy tests/probe.py to a folder, and give the options that use it. Afterwards it is unregistered."""
    file = shutil.copy(Path(__file__).with_name("probe.py"), folder)
    with private_registry():
        yield ["IMPORTS", str(file), "WSOD.PLUGINS", "[CPE,Probe]"]


def probed_processes(folder):
    """The ids of the live processes that were started with this $PROBE_FOLDER."""
    found = []
    for path in Path("/proc").glob("[0-9]*/environ"):
        with suppress(OSError):
            if f"PROBE_FOLDER={folder}\0".encode() in path.read_bytes():
                found.append(int(path.parent.name))
    return found

"""Running the Python files in IMPORTS, and remembering which of them are the user's own."""

import hashlib
import sys
from contextlib import suppress
from pathlib import Path
from types import ModuleType

from ..utils.errors import InputError
from ..utils.files import cache_dir

_imported: set[bytes] = set()


def import_plugin(path: str) -> None:
    """Run a plug-in file. A run folder's copy of a file that has been run already is skipped."""
    source = Path(path).read_bytes()
    if source in _imported:
        return
    if not path.endswith(".py"):
        raise InputError(f"{path}: a file in IMPORTS must be a .py file")
    module = ModuleType(f"cpe_plugin_{len(_imported)}")
    module.__file__, sys.modules[module.__name__] = path, module
    # importlib would prefer a __pycache__ beside the file, which nobody has read.
    exec(compile(source, path, "exec"), vars(module))
    _imported.add(source)


def _marker(path: str) -> Path:
    return cache_dir("plugins") / f"{hashlib.sha256(Path(path).read_bytes()).hexdigest()}.trusted"


def remember_plugin(path: str) -> None:
    with suppress(OSError):  # with a read-only cache, the user passes --trust-code instead
        _marker(path).touch()


def is_remembered(path: str) -> bool:
    """Whether a config of the user's own has run a file with exactly these bytes."""
    with suppress(OSError):
        return _marker(path).exists()
    return False

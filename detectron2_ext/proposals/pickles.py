"""Read a pickle of plain data without letting it run code.

NumPy's constructors can be made to treat bytes as pointers, so the pickle gets stand-ins for them too.
"""

import pickle
import re
from collections import OrderedDict
from pathlib import Path
from typing import Any

import numpy as np

BOX_MODES = ("XYXY_ABS", "XYWH_ABS", "XYXY_REL", "XYWH_REL", "XYWHA_ABS")  # Detectron2's, by value


class _Dtype:
    def __init__(self, code: str, *_: object) -> None:
        if not re.fullmatch(r"[biufSUO][0-9]+", code):
            raise pickle.UnpicklingError(f"it holds an array of type {code}")
        self.code = code
        self.byte_order: Any = "="

    def __setstate__(self, state: tuple) -> None:
        self.byte_order = state[1]


class _Array:
    def __init__(self, *_: object) -> None:
        self.value: Any = None

    def __setstate__(self, state: tuple) -> None:
        shape, dtype, fortran, data = state[-4:]
        if dtype.code.startswith("O"):
            self.value = list(data)
        else:
            self.value = _from_buffer(data, dtype, shape, "F" if fortran else "C").value


def _from_buffer(data: Any, dtype: _Dtype, shape: tuple, order: Any, axes: tuple | None = None) -> _Array:
    data = data.encode("latin1") if isinstance(data, str) else data  # Python 2's bytes
    values = np.frombuffer(data, np.dtype(dtype.code).newbyteorder(dtype.byte_order))
    array = _Array()
    array.value = values.reshape(shape).transpose(axes) if axes else values.reshape(shape, order=order)
    return array


def _scalar(dtype: _Dtype, data: Any) -> Any:
    return _from_buffer(data, dtype, (), "C").value.item()


ALLOWED = {
    "numpy.dtype": _Dtype,
    "numpy.ndarray": _Array,
    "numpy.core.multiarray._reconstruct": _Array,
    "numpy.core.multiarray.scalar": _scalar,
    "numpy.core.numeric._frombuffer": _from_buffer,
    "_codecs.encode": lambda text, _: text.encode("latin1"),
    "builtins.bytes": lambda: b"",
    "collections.OrderedDict": OrderedDict,
    "detectron2.structures.boxes.BoxMode": int,
    "builtins.getattr": lambda _, name: BOX_MODES.index(name),  # how some Pythons write an enum
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        key = f"{module}.{name}".replace("numpy._core", "numpy.core").replace("__builtin__", "builtins")
        if key not in ALLOWED:
            raise pickle.UnpicklingError(f"it asks for {module}.{name}, and only plain data is loaded")
        return ALLOWED[key]


def _unwrap(value: Any, seen: dict[int, Any]) -> Any:
    """Put arrays in place of their stand-ins. `seen` keeps shared containers from multiplying."""
    if isinstance(value, _Array):
        return _unwrap(value.value, seen)
    if not isinstance(value, dict | list | tuple):
        return value
    if id(value) not in seen:
        if isinstance(value, dict):
            seen[id(value)] = {key: _unwrap(item, seen) for key, item in value.items()}
        else:
            seen[id(value)] = [_unwrap(item, seen) for item in value]
    return seen[id(value)]


def load_pickle(path: Path) -> Any:
    """Dicts, lists, numbers, text and arrays. Tuples and object arrays become lists, a BoxMode its value."""
    with open(path, "rb") as file:
        return _unwrap(_Unpickler(file, encoding="latin1").load(), {})

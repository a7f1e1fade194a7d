"""Reading and writing config files. Detectron2's own reader can run code, and its errors name no file."""

import difflib
import importlib.util
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml
from detectron2.config import CfgNode
from detectron2.config import get_cfg as detectron2_cfg

from ..dotted import dotted
from ..errors import InputError, some
from .defaults import KEYS, RUN_FORMAT, get_cfg
from .rules import INSTEAD, OURS_ONLY, check_values
from .values import convert

type Setting = tuple[str, str, Any]  # where it was given, its dotted key, its value

_imported: dict[bytes, str] = {}


def import_plugin(path: str) -> None:
    """Run a plug-in file. A run folder's copy of a file that has been run already is skipped."""
    source = Path(path).read_bytes()
    if source not in _imported:
        name = f"cpe_plugin_{len(_imported)}"
        spec = importlib.util.spec_from_file_location(name, path)
        if not spec or not spec.loader:
            raise InputError(f"{path}: a file in IMPORTS must be a .py file")
        sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])
        _imported[source] = name


class _Loader(yaml.SafeLoader):
    """Plain data only. A key given twice is an error, since YAML would silently drop the first."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict:
        names = [key.value for key, _ in node.value]
        for i, (key, _) in enumerate(node.value):
            if key.value in names[:i]:
                raise yaml.YAMLError(f"line {key.start_mark.line + 1} gives {key.value} a second time")
        return super().construct_mapping(node, deep)


def _find(name: str, beside: Path, packaged: Path | None) -> Path:
    for folder in filter(None, (beside, packaged)):
        if (path := folder / Path(name).expanduser()).is_file():
            return path
    known = sorted(str(p.relative_to(packaged)) for p in packaged.rglob("*.yaml")) if packaged else []
    raise InputError(f"{beside / name}: no such config file. The packaged ones: {some(known, 50)}")


def _read(path: Path, packaged: Path | None, children: tuple[Path, ...] = ()) -> list[Setting]:
    """A file's settings, after those of its _BASE_."""
    if path.resolve() in children:
        raise InputError(f"{path}: its _BASE_ leads back to itself")
    try:
        with open(path, "rb") as file:
            node = yaml.load(file, _Loader)
    except yaml.YAMLError as error:
        raise InputError(f"{path}: not valid YAML: {error}") from None
    if not isinstance(node, dict):
        raise InputError(f"{path}: a config holds KEY: value lines")
    if str(node.get("RUN_FORMAT", RUN_FORMAT)) != str(RUN_FORMAT):
        raise InputError(f"{path}: run format {node['RUN_FORMAT']} needs a newer cpe-wsod")
    base = node.pop("_BASE_", None)
    settings = (
        _read(_find(str(base), path.parent, packaged), packaged, (*children, path.resolve())) if base else []
    )
    for key, value in dotted(node):
        if key == "IMPORTS":
            value = [str(path.parent / name) for name in convert(value, (), f"{path}: {key}")]
        if key == "OUTPUT_DIR" and "RUN_FORMAT" in node:  # a run's own config follows its folder
            value = str(path.parent)
        settings.append((str(path), key, value))
    return settings


def _apply(cfg: CfgNode, where: str, key: str, value: Any) -> None:
    if key in INSTEAD:
        raise InputError(f"{where}: {key} has no effect here. Set {INSTEAD[key]}")
    *parents, leaf = key.split(".")
    node = cfg
    with suppress(KeyError, TypeError):
        for parent in parents:
            node = node[parent]
        if not isinstance(node[leaf], dict):
            if key.startswith(OURS_ONLY) and key not in dict(dotted(KEYS)):
                raise InputError(f"{where}: Detectron2's {key} has no effect here")
            node[leaf] = convert(value, node[leaf], f"{where}: {key}")
            return
    close = difflib.get_close_matches(key.upper(), dict(dotted(cfg)), 1)
    raise InputError(f"{where}: {key} is not a config key." + "".join(f" Did you mean {k}?" for k in close))


def load_config(file: str | Path, options: Sequence[Any] = (), packaged: Path | None = None) -> CfgNode:
    """Read a config and apply KEY VALUE `options`. A name that is no file is looked up in `packaged`."""
    if len(options) % 2 or any(str(key).startswith("-") for key in options[::2]):
        raise InputError(f"flags come first, then KEY VALUE pairs; got: {' '.join(map(str, options))}")
    settings = _read(_find(str(file), Path(), packaged), packaged)
    settings += [("command line", key, value) for key, value in zip(options[::2], options[1::2], strict=True)]
    imports = [
        os.path.abspath(name)
        for where, key, value in settings
        if key == "IMPORTS"
        for name in convert(value, (), f"{where}: {key}")
    ]
    for path in imports:
        import_plugin(path)
    cfg = get_cfg()
    for setting in settings:
        _apply(cfg, *setting)
    cfg.IMPORTS = tuple(dict.fromkeys(imports))
    check_values(cfg)
    return cfg


def dump_config(cfg: CfgNode) -> str:
    """YAML with our keys, the options of the parts in use, and whatever else differs from Detectron2.

    Leaving out the rest lets the file load under any Detectron2 release.
    """
    ours, stock = dict(dotted(KEYS)), dict(dotted(detectron2_cfg()))
    used = {name.upper() for name in (cfg.WSOD.HEAD, cfg.WSOD.MINER, *cfg.WSOD.PLUGINS)}
    tree: dict[str, Any] = {}
    for key, value in dotted(cfg):
        *parents, leaf = key.split(".")
        is_option = len(parents) == 2 and parents[0] == "WSOD"
        if parents[1] in used if is_option else key in ours or value != stock.get(key):
            node = tree
            for parent in parents:
                node = node.setdefault(parent, {})
            node[leaf] = value
    return yaml.safe_dump(tree, allow_unicode=True, default_flow_style=None, width=110)


def differences(file: Path, cfg: CfgNode) -> Iterator[tuple[str, str]]:
    """Each key that `file` gives another value than `cfg` has, with a description. No plug-in is run."""
    now = dict(dotted(cfg))
    for where, key, value in _read(file, None):
        if key in now and (old := convert(value, now[key], f"{where}: {key}")) != now[key]:
            yield key, f"{key} was {old} and is {now[key]}"

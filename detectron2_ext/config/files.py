"""Reading and writing config files. Detectron2's own reader can run code, and its errors name no file."""

import difflib
import filecmp
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from yacs.config import CfgNode

from .. import runs
from ..utils.dotted import dotted
from ..utils.errors import InputError, join_truncated
from .defaults import get_cfg, names_in_use, set_key, why_detectron2
from .keys import KEYS
from .migrations import lift_stored_length, migrate
from .plugins import import_plugin, is_remembered, remember_plugin
from .rules import check_values
from .unused import unused_settings
from .values import convert

COMMAND_LINE = "command line"
# Nothing reads Detectron2's other keys in these sections. For those under MODEL, see unused.py.
OURS_ONLY = ("DATALOADER.", "DATASETS.", "INPUT.", "SOLVER.", "TEST.")


class Setting(NamedTuple):
    """One key and its value, as given."""

    where: str  # a file, or COMMAND_LINE
    key: str
    value: Any
    stored: bool = False  # it comes from a run folder's config, or from a base of one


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
    raise InputError(f"{beside / name}: no such config file. The packaged ones: {join_truncated(known, 50)}")


def _read(
    path: Path, packaged: Path | None, children: tuple[Path, ...] = (), stored: bool = False
) -> list[Setting]:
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
    base, values = node.pop("_BASE_", None), dict(dotted(node))
    if "RUN_FORMAT" in values:
        stored, values = True, migrate(values, path)
        if "OUTPUT_DIR" in values:  # a run's own config follows its folder
            values["OUTPUT_DIR"] = str(path.parent)
    if "IMPORTS" in values:
        names = convert(values["IMPORTS"], ("",), f"{path}: IMPORTS")
        values["IMPORTS"] = [str(path.parent / os.path.expanduser(name)) for name in names]
    inherited = []
    if base:
        inherited = _read(
            _find(str(base), path.parent, packaged), packaged, (*children, path.resolve()), stored
        )
    return inherited + [Setting(str(path), key, value, stored) for key, value in values.items()]


def _apply(cfg: CfgNode, where: str, key: str, value: Any) -> None:
    for name, ours in KEYS.items():
        if key in ours.replaces:
            advice = (
                "The classes are those of DATASETS.TRAIN" if name == "DATASETS.CLASSES" else f"Set {name}"
            )
            raise InputError(f"{where}: {key} has no effect here. {advice}")
    *parents, leaf = key.split(".")
    node = cfg
    with suppress(KeyError, TypeError):
        for parent in parents:
            node = node[parent]
        if not isinstance(node[leaf], dict):
            if key.startswith(OURS_ONLY) and key not in KEYS:
                raise InputError(f"{where}: Detectron2's {key} has no effect here")
            node[leaf] = convert(value, node[leaf], f"{where}: {key}")
            return
    close = difflib.get_close_matches(key.upper(), dict(dotted(cfg)), 1)
    raise InputError(f"{where}: {key} is not a config key." + "".join(f" Did you mean {k}?" for k in close))


def _from_options(options: Sequence[Any], stored: bool = False) -> list[Setting]:
    if len(options) % 2 or any(str(key).startswith("-") for key in options[::2]):
        raise InputError(f"flags come first, then KEY VALUE pairs; got: {' '.join(map(str, options))}")
    pairs = zip(options[::2], options[1::2], strict=True)
    return [Setting(COMMAND_LINE, key, value, stored) for key, value in pairs]


def _imports(settings: Iterable[Setting]) -> list[str]:
    names = (
        name
        for s in settings
        if s.key == "IMPORTS"
        for name in convert(s.value, ("",), f"{s.where}: IMPORTS")
    )
    return list(dict.fromkeys(os.path.abspath(os.path.expanduser(name)) for name in names))


def _build(settings: list[Setting], trust_code: bool) -> CfgNode:
    received = _imports(setting for setting in settings if setting.stored)
    if received and not trust_code:
        raise InputError(
            f"this run brings Python code, which can do anything that you can: {', '.join(received)}. "
            "If you have read it or trust its maker, pass --trust-code, or trust_code=True in Python"
        )
    imports = _imports(settings)
    for path in imports:
        import_plugin(path)
        if path not in received:
            remember_plugin(path)
    values = {
        s.key: convert(s.value, KEYS[s.key].default, f"{s.where}: {s.key}") for s in settings if s.key in KEYS
    }
    cfg = get_cfg(values)
    known = dict(dotted(cfg))
    for where, key, value, stored in settings:
        # A run may have stored a key of Detectron2's although it needs no Detectron2. Nothing read it.
        ignored = (
            stored and where != COMMAND_LINE and not why_detectron2(values) and not key.startswith("WSOD.")
        )
        if key in known or not ignored:
            _apply(cfg, where, key, value)
    cfg.IMPORTS = tuple(imports)
    for name, value in values.items():
        if KEYS[name].is_path:
            set_key(cfg, name, os.path.expanduser(value))
    check_values(cfg)
    return cfg


def _refuse_unused(cfg: CfgNode, given: list[Setting]) -> None:
    """Refuse a setting without effect, unless one after it on the command line is what switched it off."""
    for unused in unused_settings(cfg):
        for i, (where, key, _, _) in enumerate(given):
            later = (setting.key for setting in given[i + 1 :] if setting.where == COMMAND_LINE)
            if unused.covers(key) and not any(name in unused.switches for name in later):
                raise InputError(f"{where}: {key} has no effect, since {unused.reason}")


def _is_packaged(path: Path, packaged: Path | None) -> bool:
    """True also for a checkout's copy of an installed config."""
    return bool(packaged and (twin := packaged / path.name).is_file() and filecmp.cmp(path, twin, False))


def load_config(
    file: str | Path, options: Sequence[Any] = (), packaged: Path | None = None, trust_code: bool = False
) -> CfgNode:
    """Read a config and apply KEY VALUE `options`. A name that is no file is looked up in `packaged`.

    The plug-in files of a run folder's config are refused without `trust_code`.
    """
    given = _from_options(options)
    path = _find(str(file), Path(), packaged)
    settings = _read(path, packaged)
    cfg = _build(settings + given, trust_code)
    if path.name == runs.CONFIG and all(setting.key != "SOLVER.MAX_ITER" for setting in given):
        lift_stored_length(cfg.SOLVER, runs.settings(path.parent))
    # Bases, packaged configs and runs may hold options for what is switched off.
    if not _is_packaged(path, packaged):
        given = [s for s in settings if s.where == str(path) and not s.stored] + given
    _refuse_unused(cfg, given)
    return cfg


def load_run_config(folder: str | Path, options: Sequence[Any] = (), trust_code: bool = False) -> CfgNode:
    """Read a run folder's config, which anyone may have written. Any plug-in file needs `trust_code`."""
    path = Path(folder).expanduser() / runs.CONFIG
    return _build(_read(path, None, stored=True) + _from_options(options, stored=True), trust_code)


def has_only_own_code(file: str | Path, packaged: Path | None = None) -> bool:
    """Whether each plug-in file that `file` takes from a run has been run by a config of the user's own."""
    settings = _read(_find(str(file), Path(), packaged), packaged)
    return all(map(is_remembered, _imports(setting for setting in settings if setting.stored)))


def dump_config(cfg: CfgNode) -> str:
    """YAML with our keys, the options of the components in use, and Detectron2's keys that were changed.

    Leaving out the rest lets the file load under any Detectron2 release.
    """
    values = dict(dotted(cfg))
    stock = dict(dotted(get_cfg(values)))
    used = names_in_use(cfg)
    tree: dict[str, Any] = {}
    for key, value in values.items():
        parents = key.split(".")[:-1]
        is_option = len(parents) == 2 and parents[0] == "WSOD"
        if parents[1] in used if is_option else key in KEYS or value != stock.get(key):
            set_key(tree, key, value)
    return yaml.safe_dump(tree, allow_unicode=True, default_flow_style=None, width=110)


def differences(file: Path, cfg: CfgNode) -> Iterator[tuple[str, str]]:
    """Each key that `file` gives another value than `cfg` has, with a description. No plug-in is run."""
    now = dict(dotted(cfg))
    for where, key, value, _ in _read(file, None):
        if key in now and (old := convert(value, now[key], f"{where}: {key}")) != now[key]:
            yield key, f"{key} was {old} and is {now[key]}"

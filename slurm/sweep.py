"""The runs of one submission: each combination of configs, varied keys and seeds, in a folder of its own."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import product
from pathlib import Path

from yacs.config import CfgNode

from detectron2_ext.config import load_config
from detectron2_ext.config.files import has_only_own_code
from detectron2_ext.config.keys import KEYS
from detectron2_ext.utils.errors import InputError


def _label(key: str, value: str) -> str:
    """A piece of a folder's name, such as seed0 or alpha-0.6."""
    text = re.sub(r"[^\w.+-]+", "_", value).strip("_")
    return f"seed{text}" if key == "SEED" else f"{key.rpartition('.')[2].lower()}-{text}"


def _check_axes(axes: Sequence[Sequence[str]], options: Sequence[str]) -> None:
    given, sections = list(options[::2]), {name.partition(".")[0] for name in KEYS}
    for key, *values in axes:
        if not values:
            raise InputError(f"--vary {key} needs values")
        if stray := [value for value in values if value.partition(".")[0] in sections]:
            raise InputError(f"{stray[0]} was read as a value of {key}. Put -- before the KEY VALUE pairs")
        if key in given:
            raise InputError(f"{key} is varied, and is also given a second time")
        given.append(key)


def expand(
    files: Sequence[str],
    axes: Sequence[Sequence[str]],
    options: Sequence[str],
    packaged: Path,
    trust_code: bool,
) -> tuple[Path, list[CfgNode]]:
    """The first config's OUTPUT_DIR, and each run's config. An axis is a key followed by its values."""
    _check_axes(axes, options)

    def load(file: str, more: Iterable[str]) -> CfgNode:
        return load_config(file, [*options, *more], packaged, trust_code or has_only_own_code(file, packaged))

    # A varied key may be what gives one of the options its effect.
    first = [text for axis in axes if axis[0] != "OUTPUT_DIR" for text in axis[:2]]
    homes = [Path(load(file, first).OUTPUT_DIR).absolute() for file in files]
    runs = []
    for file, home in zip(files, homes, strict=True):
        for pairs in product(*([(key, value) for value in values] for key, *values in axes)):
            cfg = load(file, (text for pair in pairs for text in pair))
            labels = [Path(file).stem] if homes.count(home) > 1 else []
            cfg.OUTPUT_DIR = str(home / "_".join(labels + [_label(*pair) for pair in pairs]))
            runs.append(cfg)
    ((folder, count),) = Counter(cfg.OUTPUT_DIR for cfg in runs).most_common(1)
    if count > 1:
        raise InputError(f"{count} runs would share {folder}. Is a config or a value given twice?")
    return homes[0], runs

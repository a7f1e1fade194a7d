"""From tagged images to a trained detector and its report."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from detectron2_ext import runs
from detectron2_ext.utils.errors import InputError

from ..packaged import CONFIGS
from .arguments import Options, StrPath, as_path, flat_options, key_value_list

if TYPE_CHECKING:
    from yacs.config import CfgNode

    from ..detector import Detector

DEFAULT_RECIPE = CONFIGS / "fit.yaml"
# The config keys that a fit sets itself, and what to give in place of each
SET_BY_FIT = {
    "OUTPUT_DIR": "Give --output",
    "DATASETS.TRAIN": "Give the DATASET argument",
    "DATASETS.TEST": "Give --val",
    "DATASETS.BOXES": "Give --boxes",
    "DATASETS.CLASSES": "The classes are those of the DATASET argument",
    "DATASETS.CATEGORY_IDS": "The ids are those of the DATASET argument",
}


def fit(
    dataset: StrPath,
    output: StrPath,
    *,
    val: StrPath | None = None,
    boxes: StrPath | None = None,
    seed: int | None = None,
    overwrite: bool = False,
    config: StrPath | None = None,
    options: Options | None = None,
    device: str | None = None,
    trust_code: bool = False,
) -> "Detector":
    """Train on tagged images, write `output`/report.html, and return the detector. This is `cpe fit`.

    Args:
        dataset: tagged images: a CSV, class folders, VOC or COCO.
        output: the run folder. A run that is there is resumed.
        val: other images to evaluate on.
        boxes: a dataset with drawn boxes for some of the training images, as from `cpe review`. Those
            images count as completely boxed. No other box ever reaches training.
        seed: by default the recipe's, which is 0 in the packaged ones.
        overwrite: start again, and replace the run in `output` once the new one has finished.
        config: the recipe, as a path or a packaged config's name. By default it is the stored recipe of
            the run that is resumed, or else fit.yaml.
        options: config keys to change, such as {"SOLVER.EPOCHS": 8}.
        device: auto (the default), cpu, cuda, cuda:N or mps.
        trust_code: run the Python files that a stored run holds.

    Raises:
        InputError: an argument or the data is wrong.
    """
    options = with_seed_and_device(options, seed, device)
    fit_run(dataset, output, val, boxes, overwrite, config, options, trust_code)

    from ..detector import Detector

    # Any plug-in of this run has just been run.
    return Detector(output, options.get("MODEL.DEVICE", "auto"), trust_code=True)


def with_seed_and_device(options: Options | None, seed: int | None, device: str | None) -> dict[str, Any]:
    """All of a fit's changes to its recipe, by dotted key."""
    changes = flat_options(options)
    for name, key, value in (("seed", "SEED", seed), ("device", "MODEL.DEVICE", device)):
        if value is not None:
            if key in changes:
                raise InputError(f"the {name} is given twice: keep --{name}, and drop --set {key}")
            changes[key] = str(value)
    return changes


def fit_run(
    dataset: StrPath,
    output: StrPath,
    val: StrPath | None,
    boxes: StrPath | None,
    overwrite: bool,
    config: StrPath | None,
    options: dict[str, Any],
    trust_code: bool,
) -> Path:
    """`fit` without loading the detector afterwards. Returns the report's path."""
    for key in options:
        if key in SET_BY_FIT:
            raise InputError(f"--set {key} would have no effect on a fit. {SET_BY_FIT[key]}")

    # torch takes seconds to import, so the arguments are checked first.
    from detectron2_ext.config import load_config
    from detectron2_ext.engine.run import Mode, run

    from ..report import write_page
    from .global_state import restored_global_state

    folder = as_path(output)
    with restored_global_state():
        if not (config or overwrite) and (stored := _stored_fit(folder)):
            cfg = _load_stored_recipe(stored, options, trust_code)
        else:
            cfg = load_config(
                os.fspath(config or DEFAULT_RECIPE), key_value_list(options), CONFIGS, trust_code
            )
        cfg.OUTPUT_DIR, cfg.DATASETS.TRAIN = str(folder), (os.fspath(dataset),)
        cfg.DATASETS.TEST = cfg.DATASETS.TRAIN + ((os.fspath(val),) if val else ())
        cfg.DATASETS.BOXES = os.fspath(boxes or "")
        max_iter_alone = "SOLVER.MAX_ITER" in options and "SOLVER.EPOCHS" not in options
        run(cfg, Mode(resume=True, overwrite=overwrite, fit=True, max_iter_alone=max_iter_alone))
    return write_page(folder)


def _stored_fit(folder: Path) -> Path | None:
    """The folder of the fit to resume, if there is one. An unfinished --overwrite is the latest.

    A fit evaluates on its training set first. Other runs are not taken over: they would lose evaluations.
    """
    for place in (folder / runs.READY, folder / runs.REPLACEMENT, folder):
        if settings := runs.settings(place):
            evaluated_first = (settings.get("DATASETS.TEST") or [])[:1]
            return place if settings.get("DATASETS.TRAIN") == evaluated_first else None
    return None


def _load_stored_recipe(folder: Path, options: dict[str, Any], trust_code: bool) -> "CfgNode":
    """A run's config with `options` on top. The device is not part of a recipe, so it is chosen anew."""
    from detectron2_ext.config import load_config
    from detectron2_ext.config.values import convert

    # Repeating a command that names plug-in files needs no trust in the run's identical copies of them.
    named = [os.path.abspath(as_path(file)) for file in convert(options.get("IMPORTS"), ("",), "IMPORTS")]
    sources = {Path(file).read_bytes() for file in named}
    copies, settings = runs.our_plugins(folder), runs.settings(folder)
    only_copies = "_BASE_" not in settings and len(copies) == len(settings.get("IMPORTS") or ())
    repeated = bool(named) and only_copies and all(copy.read_bytes() in sources for copy in copies)

    changes = key_value_list({"MODEL.DEVICE": "auto"} | options)
    cfg = load_config(folder / runs.CONFIG, changes, CONFIGS, trust_code or repeated)
    if repeated:
        cfg.IMPORTS = tuple(named)
    return cfg

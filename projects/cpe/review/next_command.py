"""The `cpe fit` command that trains again with the saved boxes."""

import os
import re
from itertools import count
from pathlib import Path
from typing import Any

import yaml
from platformdirs import user_downloads_dir

from detectron2_ext import runs
from detectron2_ext.config.keys import KEYS
from detectron2_ext.data.spec import absolute, quoted
from detectron2_ext.utils.dotted import dotted
from detectron2_ext.utils.files import without_home

from ..packaged import CONFIGS
from .stored_fit import StoredFit

BOXES_FILE = "BOXES_FILE"  # the page puts the saved file's name here, which needs no quoting
# The settings that carry over from another recipe to the default one
ANY_RECIPE = ("SEED", "DATASETS.TRAIN_IMAGES", "DATASETS.TEST_IMAGES")
BACKBONE = ("MODEL.BACKBONE.TIMM_NAME", "MODEL.BACKBONE.WEIGHTS")


def next_command(fit: StoredFit) -> list[str]:
    """Its text before and after the saved file's name. It works from any folder, and names nobody's home."""
    folder, (dataset,) = absolute(str(fit.folder)), fit.settings["DATASETS.TRAIN"]
    words = ["cpe", "fit", dataset]
    for val in [spec for spec in fit.settings.get("DATASETS.TEST") or () if spec != dataset][:1]:
        words += ["--val", val]
    if keeps_recipe(fit):
        words += ["--config", str(folder / runs.CONFIG)]
    if changes := _changes(fit):
        words += ["--set", *(str(item) for pair in changes.items() for item in pair)]
    words += ["--output", str(_new_folder(folder))]
    words += ["--boxes", os.path.join(user_downloads_dir(), BOXES_FILE)]
    before, _, after = " ".join(quoted(without_home(word)) for word in words).rpartition(BOXES_FILE)
    return [before, after]


def keeps_recipe(fit: StoredFit) -> bool:
    """Whether the next fit can take this run's config. Only the default recipe's head learns from boxes."""
    return fit.settings.get("WSOD.HEAD") == "DenseDetector" and not fit.settings.get("WSOD.TEACHER")


def _changes(fit: StoredFit) -> dict[str, Any]:
    """What the next fit sets on top of its recipe."""
    settings = fit.settings
    if keeps_recipe(fit):
        # The run may have lowered its test side. A fit with boxes should test at the full side.
        sides = settings.get("INPUT.SIDES_TRAIN", ())
        lowered = settings.get("TEST.AUTO_SIDE") and len(sides) == 1 and settings["INPUT.SIDES_TEST"] < sides
        return {"INPUT.SIDES_TEST": sides[0]} if lowered else {}
    recipe = dict(dotted(yaml.safe_load((CONFIGS / "fit.yaml").read_bytes())))
    same_backbone = settings.get("MODEL.BACKBONE.NAME") == recipe["MODEL.BACKBONE.NAME"]
    keys = (*ANY_RECIPE, *(BACKBONE if same_backbone else ()))
    defaults = {key: recipe.get(key, KEYS[key].default) for key in keys}
    return {key: settings[key] for key in keys if settings.get(key, defaults[key]) != defaults[key]}


def _new_folder(folder: Path) -> Path:
    """run-round2 after run, then run-round3, and so on, past any that exists."""
    match = re.fullmatch(r"(.+)-round(\d+)", folder.name)
    stem, last = (match[1], int(match[2])) if match else (folder.name, 1)
    folders = (folder.parent / f"{stem}-round{number}" for number in count(last + 1))
    return next(each for each in folders if not os.path.lexists(each))

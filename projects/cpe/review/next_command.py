"""The `cpe fit` command that trains again with the saved boxes."""

import os
import re
from itertools import count
from pathlib import Path

from platformdirs import user_downloads_dir

from detectron2_ext import runs
from detectron2_ext.data.spec import _quoted, absolute
from detectron2_ext.utils.files import without_home

from .stored_fit import StoredFit

BOXES_FILE = "BOXES_FILE"  # the page puts the saved file's name here, which needs no quoting


def next_command(fit: StoredFit) -> list[str]:
    """Its text before and after the saved file's name. It works from any folder, and names nobody's home.

    The run's own config is the recipe, so that every setting is kept.
    """
    folder, (dataset,) = absolute(str(fit.folder)), fit.settings["DATASETS.TRAIN"]
    words = ["cpe", "fit", dataset]
    for val in [spec for spec in fit.settings.get("DATASETS.TEST") or () if spec != dataset][:1]:
        words += ["--val", val]
    words += ["--config", str(folder / runs.CONFIG), "--output", str(_new_folder(folder))]
    words += ["--boxes", os.path.join(user_downloads_dir(), BOXES_FILE)]
    before, _, after = " ".join(_quoted(without_home(word)) for word in words).rpartition(BOXES_FILE)
    return [before, after]


def _new_folder(folder: Path) -> Path:
    """run-round2 after run, then run-round3, and so on, past any that exists."""
    match = re.fullmatch(r"(.+)-round(\d+)", folder.name)
    stem, last = (match[1], int(match[2])) if match else (folder.name, 1)
    folders = (folder.parent / f"{stem}-round{number}" for number in count(last + 1))
    return next(each for each in folders if not os.path.lexists(each))

"""Whether a config may train in a run folder, and storing it there. `runs` knows the folder's files."""

import logging
import os
from pathlib import Path

from yacs.config import CfgNode

from .. import runs
from ..config import dump_config
from ..config.defaults import set_key
from ..config.files import differences
from ..config.keys import KEYS
from ..data.load import find_dataset
from ..runs import CONFIG
from ..utils.dotted import dotted
from ..utils.errors import InputError, join_truncated
from ..utils.files import atomic_write, without_home, write_text

logger = logging.getLogger(__name__)

STRETCH, ZOOM = "INPUT.STRETCH_16_BIT", "INPUT.ZOOM"
START_AGAIN = "Choose another folder, or pass --overwrite to start again"


def _differences(cfg: CfgNode, folder: Path) -> dict[str, str]:
    return dict(differences(folder / CONFIG, cfg)) if runs.settings(folder) else {}


def _changes(cfg: CfgNode, folder: Path) -> list[str]:
    """The settings that keep `cfg` from going on with the folder's run."""
    free = {name for name, key in KEYS.items() if key.resumable}
    if cfg.INPUT.STRETCH_16_BIT:
        free.add(STRETCH)  # see keep_reading
    if cfg.INPUT.ZOOM == 1:
        free.add(ZOOM)
    return [text for name, text in _differences(cfg, folder).items() if name not in free]


def keep_reading(cfg: CfgNode, folder: Path) -> None:
    """Make `cfg` read images as the folder's model does, where the user did not choose that.

    A run of format 1 does not stretch 16-bit images, and a run may have chosen a zoom.
    """
    changed = _differences(cfg, folder)
    if cfg.INPUT.STRETCH_16_BIT and STRETCH in changed:
        logger.info(f"{STRETCH} stays False, as {folder} was trained")
        cfg.INPUT.STRETCH_16_BIT = False
    if cfg.INPUT.ZOOM == 1 and ZOOM in changed:
        cfg.INPUT.ZOOM = runs.settings(folder)[ZOOM]
        logger.info(f"{ZOOM} stays {cfg.INPUT.ZOOM}, as {folder} was trained")


def check_files(cfg: CfgNode) -> None:
    """Refuse a folder where training would replace a file that is not ours."""
    folder = Path(cfg.OUTPUT_DIR)
    runs.check_for_training(folder)
    copies = {runs.plugin_copy(i, file): Path(file).read_bytes() for i, file in enumerate(cfg.IMPORTS)}
    # A kill can leave a copy that no config names yet.
    same = [
        name for name in copies if (folder / name).is_file() and (folder / name).read_bytes() == copies[name]
    ]
    runs.check_free(folder, copies.keys() - same)


def check(cfg: CfgNode, resume: bool, overwrite: bool) -> Path:
    """Refuse a folder that holds another run, and return the one to train in. Nothing is changed yet.

    A run that replaces a trained one works in a subfolder until it is finished.
    """
    folder = Path(cfg.OUTPUT_DIR)
    staged = folder / runs.REPLACEMENT
    if overwrite:
        return staged if runs.checkpoints(folder) else folder
    if not runs.holds_run(folder):
        return folder
    if not resume:
        raise InputError(f"{folder} holds a run. Pass --resume or --overwrite, or choose another OUTPUT_DIR")
    if runs.holds_run(staged) and not _changes(cfg, staged):
        return staged
    if changes := _changes(cfg, folder):
        raise InputError(
            f"{folder} was started with other settings: {join_truncated(changes, 5, '; ')}. {START_AGAIN}"
        )
    return folder


def save_config(cfg: CfgNode, folder: Path) -> None:
    """Write the config with copies of its plug-in files, so that the folder stands alone."""
    cfg, earlier = cfg.clone(), runs.our_plugins(folder)
    copies = {runs.plugin_copy(i, file): Path(file).read_bytes() for i, file in enumerate(cfg.IMPORTS)}
    for name, source in copies.items():
        with atomic_write(folder / name) as file:
            file.write(source)
    set_key(cfg, "IMPORTS", tuple(copies))
    write_text(folder / CONFIG, dump_config(cfg))
    runs.remove(folder, set(earlier) - {folder / name for name in copies})


def portable(cfg: CfgNode) -> CfgNode:
    """The config as a run stores it: its paths mean the same from any folder, and name nobody's home."""
    cfg = cfg.clone()
    cfg.defrost()
    for use in ("TRAIN", "TEST"):
        cfg.DATASETS[use] = tuple(without_home(find_dataset(str(spec))) for spec in cfg.DATASETS[use])
        key = f"PROPOSAL_FILES_{use}"
        cfg.DATASETS[key] = tuple(
            file and without_home(str(Path(file).expanduser().absolute())) for file in cfg.DATASETS[key]
        )
    cfg.DATASETS.BOXES = cfg.DATASETS.BOXES and without_home(find_dataset(cfg.DATASETS.BOXES))
    cfg.WSOD.TEACHER = cfg.WSOD.TEACHER and os.path.abspath(cfg.WSOD.TEACHER)
    for name, value in dotted(cfg.clone()):
        if name in KEYS and KEYS[name].is_path:
            set_key(cfg, name, without_home(value))
    cfg.MODEL.WEIGHTS = ""  # so that evaluating the folder's config takes its own checkpoint
    return cfg

"""A run folder: its config, its copies of plug-in files, and the rules for reusing it."""

import json
import shutil
from pathlib import Path

from detectron2.config import CfgNode

from ..config import dump_config
from ..config.files import differences
from ..errors import InputError, some
from ..files import atomic_write, write_text
from . import checkpoints

CONFIG = "config.yaml"
METRICS = "metrics.json"
# Keys that may change on a resume: they leave the updates alone, or the data's fingerprint stands for them.
FREE = (
    *("IMPORTS", "OUTPUT_DIR", "VIS_PERIOD", "LOG_PERIOD", "DATALOADER.", "TEST.", "INPUT.SIDES_TEST"),
    *(
        "DATASETS.TRAIN",
        "DATASETS.TEST",
        "DATASETS.PROPOSAL_FILES",
        "DATASETS.PRECOMPUTED_PROPOSAL_TOPK_TEST",
    ),
    *("MODEL.DEVICE", "MODEL.PRECISION", "MODEL.WEIGHTS", "MODEL.BACKBONE.WEIGHTS"),
    *("MODEL.ROI_HEADS.SCORE_THRESH_TEST", "MODEL.ROI_HEADS.NMS_THRESH_TEST"),
    *("SOLVER.MAX_ITER", "SOLVER.CHECKPOINT"),
)


def holds_run(folder: Path) -> bool:
    return (folder / CONFIG).exists() or bool(checkpoints.in_folder(folder))


def check(cfg: CfgNode, resume: bool, overwrite: bool) -> None:
    """Refuse a folder that holds another run. Nothing is changed yet."""
    folder = Path(cfg.OUTPUT_DIR)
    if overwrite or not holds_run(folder):
        return
    if not resume:
        raise InputError(f"{folder} holds a run. Pass --resume or --overwrite, or choose another OUTPUT_DIR")
    if not (folder / CONFIG).exists():
        return
    if changed := [text for key, text in differences(folder / CONFIG, cfg) if not key.startswith(FREE)]:
        raise InputError(
            f"{folder} was started with other settings: {some(changed, 5, '; ')}. "
            "Choose another folder, or pass --overwrite to start again"
        )


def save_config(cfg: CfgNode, folder: Path) -> None:
    """Write the config with copies of its plug-in files, so that the folder stands alone."""
    cfg = cfg.clone()
    copies = {f"plugins/{i}/{Path(file).name}": Path(file).read_bytes() for i, file in enumerate(cfg.IMPORTS)}
    for name, source in copies.items():
        with atomic_write(folder / name) as file:
            file.write(source)
    cfg.IMPORTS = tuple(copies)
    write_text(folder / CONFIG, dump_config(cfg))


def start(cfg: CfgNode, done: int) -> None:
    """Ready the folder to go on after `done` updates: whatever is from later than that goes."""
    folder = Path(cfg.OUTPUT_DIR)
    stale = list(folder.glob(".*.partial"))
    if holds_run(folder) and not done:
        stale += [*reversed(checkpoints.in_folder(folder)), *folder.glob("events.out.tfevents.*")]
    if holds_run(folder) and done < cfg.SOLVER.MAX_ITER:
        shutil.rmtree(folder / "eval", ignore_errors=True)
        if done and (folder / checkpoints.FINAL).exists():  # a finished run is being made longer
            (folder / checkpoints.FINAL).replace(checkpoints.numbered(folder, done))
    for path in stale:
        path.unlink()
    if (folder / METRICS).exists():
        lines = (folder / METRICS).read_text().splitlines(keepends=True)
        whole = (line for line in lines if line.endswith("}\n"))
        write_text(folder / METRICS, "".join(x for x in whole if json.loads(x).get("iteration", 0) < done))
    save_config(cfg, folder)

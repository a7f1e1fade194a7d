"""`cpe fit`: from tagged images to a trained detector and its report."""

import argparse
import shlex
from pathlib import Path

from detectron2_ext.utils.errors import InputError

from .. import CONFIGS

# The config keys that the command sets itself, and what to give in place of each
INSTEAD = {
    "OUTPUT_DIR": "Give --output",
    "DATASETS.TRAIN": "Give the DATASET argument",
    "DATASETS.TEST": "Give --val",
    "DATASETS.CLASSES": "The classes are those of the DATASET argument",
    "DATASETS.CATEGORY_IDS": "The ids are those of the DATASET argument",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dataset", metavar="DATASET", help="tagged images: a CSV, class folders, VOC or COCO")
    parser.add_argument(
        "--output", metavar="RUN", required=True, help="the run's folder; a run there goes on"
    )
    parser.add_argument("--val", metavar="DATASET", help="other images to evaluate on")
    parser.add_argument("--seed", type=int, metavar="N", help="0 by default")
    parser.add_argument("--overwrite", action="store_true", help="start again, replacing the run in RUN")
    parser.add_argument(
        "--set", nargs="+", action="extend", default=[], metavar="KEY VALUE", help="change config keys"
    )


def run(args: argparse.Namespace) -> None:
    keys = args.set[::2]
    for key in keys:
        if key in INSTEAD:
            raise InputError(f"--set {key} would have no effect on a fit. {INSTEAD[key]}")
    if "SEED" in keys and args.seed is not None:
        raise InputError("the seed is given twice: keep --seed, and drop --set SEED")

    from detectron2_ext.config import load_config
    from detectron2_ext.engine.run import Mode
    from detectron2_ext.engine.run import run as train

    from ..report import write_page

    cfg = load_config(CONFIGS / "fit.yaml", ["SEED", args.seed or 0, *args.set])
    folder = Path(args.output).expanduser()
    cfg.OUTPUT_DIR, cfg.DATASETS.TRAIN = str(folder), (args.dataset,)
    cfg.DATASETS.TEST = (args.dataset, args.val) if args.val else (args.dataset,)
    alone = "SOLVER.MAX_ITER" in keys and "SOLVER.EPOCHS" not in keys
    train(cfg, Mode(resume=True, overwrite=args.overwrite, fit=True, max_iter_alone=alone))
    print(f"\nThe report is {write_page(folder)}")
    print(f"Next: cpe predict {shlex.quote(str(folder))} IMAGES --output DIR")

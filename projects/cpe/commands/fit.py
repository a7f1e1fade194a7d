"""`cpe fit`: from tagged images to a trained detector and its report."""

import argparse
import shlex
from pathlib import Path

from .. import CONFIGS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dataset", metavar="DATASET", help="tagged images: a CSV, class folders, VOC or COCO")
    parser.add_argument(
        "--output", metavar="RUN", required=True, help="the run's folder; a run there goes on"
    )
    parser.add_argument("--val", metavar="DATASET", help="other images to evaluate on")
    parser.add_argument("--seed", type=int, default=0, metavar="N")
    parser.add_argument("--overwrite", action="store_true", help="start again, replacing the run in RUN")
    parser.add_argument(
        "--set", nargs="+", action="extend", default=[], metavar="KEY VALUE", help="change config keys"
    )


def run(args: argparse.Namespace) -> None:
    from detectron2_ext.config import load_config
    from detectron2_ext.engine.run import Mode
    from detectron2_ext.engine.run import run as train

    from ..report import write_page

    cfg = load_config(CONFIGS / "fit.yaml", ["SEED", args.seed, *args.set])
    cfg.OUTPUT_DIR, cfg.DATASETS.TRAIN = args.output, (args.dataset,)
    cfg.DATASETS.TEST = (args.dataset, args.val) if args.val else (args.dataset,)
    train(cfg, Mode(resume=True, overwrite=args.overwrite, bar=True))
    print(f"\nThe report is {write_page(Path(args.output))}")
    print(f"Next: cpe predict {shlex.quote(args.output)} IMAGES --output DIR")

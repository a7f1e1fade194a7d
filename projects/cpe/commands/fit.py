"""cpe fit: from tagged images to a trained detector and its report."""

import argparse
import os
import shlex
import subprocess
import sys

from detectron2_ext.utils.errors import InputError

from .flags import add_device, add_trust_code


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dataset", metavar="DATASET", help="tagged images: a CSV, class folders, VOC or COCO")
    parser.add_argument(
        "--output", metavar="RUN", required=True, help="the run's folder; a run there is resumed"
    )
    parser.add_argument("--val", metavar="DATASET", help="other images to evaluate on")
    parser.add_argument(
        "--boxes", metavar="DATASET", help="drawn boxes for some training images, as from `cpe review`"
    )
    parser.add_argument("--seed", type=int, metavar="N", help="0 by default")
    parser.add_argument("--overwrite", action="store_true", help="start again, replacing the run in RUN")
    parser.add_argument(
        "--config",
        metavar="FILE",
        help="the recipe: a path, or a packaged config's name (default: a resumed run's own, else fit.yaml)",
    )
    parser.add_argument(
        "--set", nargs="+", action="extend", default=[], metavar="KEY VALUE", help="change config keys"
    )
    add_device(parser, default=None)
    add_trust_code(parser)


def run(args: argparse.Namespace) -> None:
    from ..api.fitting import fit_run, with_seed_and_device

    if len(args.set) % 2:
        raise InputError(f"--set takes KEY VALUE pairs; got: {' '.join(args.set)}")
    options = dict(zip(args.set[::2], args.set[1::2], strict=True))
    options = with_seed_and_device(options, args.seed, args.device)
    try:
        page = fit_run(
            args.dataset,
            args.output,
            args.val,
            args.boxes,
            args.overwrite,
            args.config,
            options,
            args.trust_code,
        )
    except KeyboardInterrupt:
        again = "without --overwrite" if args.overwrite else "again"
        print(f"\nRun the command {again} to go on from its caches and its last checkpoint.", file=sys.stderr)
        raise
    quoted = subprocess.list2cmdline if os.name == "nt" else shlex.join
    print(f"\nThe report is {page}")
    print(f"Next: cpe predict {quoted([str(page.parent)])} IMAGES --output DIR")

"""The submit command's flags. Nothing heavy is imported until it runs."""

import argparse
from pathlib import Path

from detectron2_ext.engine.arguments import add_job_arguments

from .options import SHORTCUTS


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not a whole number from 1 up")
    return int(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_job_arguments(parser, config_action="append")
    parser.add_argument("--dry-run", action="store_true", help="print the script, and submit nothing")

    runs = parser.add_argument_group(
        "a job array",
        "One run for each combination of --config-file, --vary and --seeds. The first two may be repeated. "
        "Put -- between a list of values and KEY VALUE pairs.",
    )
    runs.add_argument("--seeds", nargs="+", default=[], metavar="SEED")
    runs.add_argument("--vary", nargs="+", action="append", default=[], metavar=("KEY", "VALUE"))
    runs.add_argument("--at-once", type=_positive, default=256, metavar="N", help="most runs at a time")

    cluster = parser.add_argument_group("the cluster", "An sbatch option that is not given is left out.")
    for flag, default, metavar, meaning in (
        ("--num-gpus", 4, "N", "tasks on each node, with one GPU each"),
        ("--num-machines", 1, "N", "nodes"),
        ("--warning", 180, "SECONDS", "how long before the time limit a job saves and requeues"),
        ("--max-requeues", 100, "N", "a job that has been requeued this often fails instead"),
    ):
        cluster.add_argument(
            flag, type=_positive, default=default, metavar=metavar, help=f"{meaning} (default: {default})"
        )
    cluster.add_argument("--cluster", type=Path, metavar="FILE", help="YAML of sbatch options; flags win")
    for name in SHORTCUTS:
        cluster.add_argument(f"--{name}", dest=name, metavar="VALUE", help=f"sbatch's --{name}")
    cluster.add_argument(
        "--sbatch",
        action="append",
        default=[],
        metavar="NAME[=VALUE]",
        help="any other sbatch option; NAME= leaves one out",
    )


def submit(args: argparse.Namespace, packaged: Path) -> None:
    """`packaged` is the folder of the configs that can be given by name."""
    from .submission import submit_runs

    submit_runs(args, packaged)

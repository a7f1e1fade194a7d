"""The training command's flags, as Detectron2 names them. Nothing heavy is imported until it runs."""

import argparse
from pathlib import Path


def add_job_arguments(parser: argparse.ArgumentParser, config_action: str = "store") -> None:
    """The flags that a local and a submitted job share."""
    parser.add_argument(
        "--config-file",
        action=config_action,
        required=True,
        metavar="FILE",
        help="a path, or a packaged config's name",
    )
    parser.add_argument(
        "--eval-only", action="store_true", help="evaluate MODEL.WEIGHTS or the run's checkpoint"
    )
    parser.add_argument(
        "--trust-code", action="store_true", help="run the Python files that a run folder's config names"
    )
    reuse = parser.add_mutually_exclusive_group()
    reuse.add_argument("--resume", action="store_true", help="go on from the last checkpoint in OUTPUT_DIR")
    reuse.add_argument("--overwrite", action="store_true", help="replace the run in OUTPUT_DIR")
    parser.add_argument(
        "options", nargs=argparse.REMAINDER, metavar="KEY VALUE", help="config keys to change"
    )


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_job_arguments(parser)
    parser.add_argument("--num-gpus", type=int, default=1, metavar="N", help="processes on each machine")
    parser.add_argument("--num-machines", type=int, default=1, metavar="N")
    parser.add_argument("--machine-rank", type=int, default=0, metavar="N")
    parser.add_argument("--dist-url", default="auto", metavar="URL", help="where several machines meet")


def train(args: argparse.Namespace, packaged: Path) -> None:
    """`packaged` is the folder of the configs that can be given by name."""
    from ..config.files import has_only_own_code
    from .launch import launch
    from .run import Mode

    mode = Mode(args.resume, args.overwrite, args.eval_only)
    trust_code = args.trust_code or has_only_own_code(args.config_file, packaged)
    config = (args.config_file, args.options, packaged, trust_code)
    launch(config, mode, args.num_gpus, args.num_machines, args.machine_rank, args.dist_url)

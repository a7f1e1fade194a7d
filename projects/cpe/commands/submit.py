"""`cpe submit`: the same as slurm/submit.py."""

import argparse

from cpe_slurm.arguments import add_arguments, submit

from .. import CONFIGS

__all__ = ["add_arguments", "run"]


def run(args: argparse.Namespace) -> None:
    submit(args, CONFIGS)

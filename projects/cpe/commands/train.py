"""`cpe train`: the same as train_net.py."""

import argparse

from detectron2_ext.engine.arguments import add_arguments, train

from .. import CONFIGS

__all__ = ["add_arguments", "run"]


def run(args: argparse.Namespace) -> None:
    train(args, CONFIGS)

#!/usr/bin/env python
"""Train or evaluate a detector from a config file. Installed, this is `cpe train`."""

import argparse
from pathlib import Path

from detectron2_ext.engine.arguments import add_arguments, train
from detectron2_ext.utils.errors import plain_errors

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    add_arguments(parser)
    with plain_errors():
        train(parser.parse_args(), Path(__file__).parent / "configs")

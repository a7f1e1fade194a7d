#!/usr/bin/env python
"""Send training to a SLURM cluster. Installed, this is `cpe submit`."""

import argparse
from importlib.resources import files
from pathlib import Path

from cpe_slurm.arguments import add_arguments, submit
from detectron2_ext.utils.errors import plain_errors

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    add_arguments(parser)
    with plain_errors():
        submit(parser.parse_args(), Path(str(files("cpe_wsod") / "configs")))

"""cpe report: tabulate runs, and write each one's page."""

import argparse
import sys
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folders", metavar="RUN", type=Path, nargs="+", help="run folders; seeds are grouped")
    parser.add_argument("--format", choices=("markdown", "csv", "latex"), default="markdown")


def run(args: argparse.Namespace) -> None:
    from ..report.page import write_page_of
    from ..report.runs import read_run
    from ..report.table import FORMATS, tabulate

    runs = [read_run(folder) for folder in {folder.resolve(): folder for folder in args.folders}.values()]
    print(FORMATS[args.format](tabulate(runs)), flush=True)
    while runs:  # each one's detections are let go once its page is written
        print(f"Wrote {write_page_of(runs.pop(0))}", file=sys.stderr)

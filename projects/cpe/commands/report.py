"""cpe report: tabulate runs, and write each one's page."""

import argparse
import sys
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folders", metavar="RUN", type=Path, nargs="+", help="run folders; seeds are grouped")
    parser.add_argument("--format", choices=("markdown", "csv", "latex"), default="markdown")


def run(args: argparse.Namespace) -> None:
    from ..report.page import check_page, write_page_of
    from ..report.runs import read_run
    from ..report.table import FORMATS, tabulate

    runs = [read_run(folder) for folder in {folder.resolve(): folder for folder in args.folders}.values()]
    for each in runs:
        check_page(each)
    print(FORMATS[args.format](tabulate(runs)), flush=True)
    for each in runs:
        print(f"Wrote {write_page_of(each)}", file=sys.stderr)

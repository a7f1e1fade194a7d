"""cpe report: tabulate runs, and write each one's page."""

import argparse
import sys
from pathlib import Path

from ..api.results import TABLE_FORMATS, report_runs


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folders", metavar="RUN", type=Path, nargs="+", help="run folders; seeds are grouped")
    parser.add_argument("--format", choices=TABLE_FORMATS, default="markdown")


def run(args: argparse.Namespace) -> None:
    from detectron2_ext.runs import REPORT

    print(report_runs(args.folders, format=args.format), flush=True)
    for folder in dict.fromkeys(args.folders):
        print(f"Wrote {folder / REPORT}", file=sys.stderr)

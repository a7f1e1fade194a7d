"""cpe check: say how a dataset is read, and what would spoil a run on it."""

import argparse
import json
from typing import Any

from detectron2_ext.data.spec import OPTIONS
from detectron2_ext.utils.errors import InputError

from ..api.checking import SAMPLE, findings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dataset", metavar="DATASET", help="a dataset's name or path, with any options below")
    parser.add_argument(
        "--proposals",
        metavar="FILE",
        default="",
        help=f"check these proposals, instead of trying the built-in search on {SAMPLE} images",
    )
    parser.add_argument("--json", action="store_true", help="print the findings as one JSON object")
    options = {"FOLDER": "where the images are"}
    options |= {f"{name}={value}": text for name, (value, text) in OPTIONS.items()}
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.epilog = "\n".join(
        [
            "options of a DATASET, in every command and config, each after two colons:",
            *(f"  ::{option:18} {text}" for option, text in options.items()),
            "\nexample:\n  cpe check 'sheet.csv::/mnt/photos::tags=Species::no-tag=ghost'",
        ]
    )


def run(args: argparse.Namespace) -> None:
    if args.json:
        result = findings(args.dataset, args.proposals)
        print(json.dumps(result, indent=1))
    else:
        result = findings(args.dataset, args.proposals, on_summary=_print_summary)
        if result["proposals"]:
            _print_proposals(result["proposals"])
        for warning in result["warnings"]:
            print(f"\nwarning: {warning}", flush=True)
        if not result["errors"]:
            print("\nReady to train." if result["warnings"] else "\nNo problems found.")
    if result["errors"]:
        raise InputError("\nerror: ".join(result["errors"]))


def _print_summary(summary: dict[str, Any]) -> None:
    from detectron2_ext.evaluation.tables import format_table

    print(
        f"{summary['dataset']}: {summary['images']} images ({summary['untagged']} with no tag), "
        f"{len(summary['classes'])} classes, {summary['true_boxes'] or 'no'} ground-truth boxes",
        *(f"  {note}" for note in summary["notes"]),
        sep="\n",
        flush=True,
    )
    if summary["classes"]:
        print(f"\n{format_table(['class', 'images'], list(summary['classes'].items()))}", flush=True)


def _print_proposals(trial: dict[str, Any]) -> None:
    source = trial["file"] or f"the built-in search, on {trial['images']} of the images"
    print(f"\nProposals from {source}: {trial['mean']:.0f} an image ({trial['least']} to {trial['most']})")
    if trial["objects"]:
        print(f"Recall at IoU 0.5: {trial['recall']:.1f}% of {trial['objects']} objects", flush=True)

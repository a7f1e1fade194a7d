"""cpe check: say how a dataset is read, and what would spoil a run on it."""

import argparse
import json
from typing import TYPE_CHECKING, Any

from detectron2_ext.data.spec import OPTIONS
from detectron2_ext.utils.errors import InputError

if TYPE_CHECKING:
    from detectron2_ext.data.dataset import Dataset

SAMPLE = 16  # images on which the built-in search is tried
LOW_RECALL = 70  # percent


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
    from dataclasses import replace

    from detectron2_ext.data.checks import check_left_out, check_tags
    from detectron2_ext.data.entries import IncompleteBoxes
    from detectron2_ext.data.images import inspect_images
    from detectron2_ext.data.load import load_with_usable_boxes

    # One error does not hide the others.
    errors, warnings, proposals = [], [], None
    dataset, box_error = load_with_usable_boxes(args.dataset)
    dataset = dataset.without(dataset.copies)
    if isinstance(box_error, IncompleteBoxes):
        warnings.append(f"{box_error}.")
    elif box_error:
        errors.append(f"the tags can be read, but not the true boxes: {box_error}")
    summary = _summary(dataset)
    if not args.json:
        _print_summary(summary)
    try:
        dataset = replace(dataset, records=tuple(inspect_images(dataset.records)))
        if not dataset.why_unlabelled:
            proposals = _try_proposals(dataset, args.proposals, warnings)
    except InputError as error:
        errors.append(str(error))
    try:
        warnings = check_tags(dataset) + warnings
    except InputError as error:
        warnings = check_left_out(dataset) + warnings
        errors.append(str(error))

    if args.json:
        print(
            json.dumps(summary | {"proposals": proposals, "warnings": warnings, "errors": errors}, indent=1)
        )
    else:
        if proposals:
            _print_proposals(proposals)
        for warning in warnings:
            print(f"\nwarning: {warning}", flush=True)
        if not errors:
            print("\nReady to train." if warnings else "\nNo problems found.")
    if errors:
        raise InputError("\nerror: ".join(errors))


def _summary(dataset: "Dataset") -> dict[str, Any]:
    from detectron2_ext.data.checks import images_by_class

    return {
        "dataset": dataset.name,
        "images": len(dataset.records),
        "untagged": sum(not record.tags for record in dataset.records),
        "classes": {name: len(images) for name, images in images_by_class(dataset).items()},
        "true_boxes": sum(len(truth.boxes) for truth in dataset.truth or ()),
        "notes": list(dataset.notes),
    }


def _print_summary(summary: dict[str, Any]) -> None:
    from detectron2_ext.evaluation.tables import format_table

    print(
        f"{summary['dataset']}: {summary['images']} images ({summary['untagged']} with no tag), "
        f"{len(summary['classes'])} classes, {summary['true_boxes'] or 'no'} true boxes",
        *(f"  {note}" for note in summary["notes"]),
        sep="\n",
        flush=True,
    )
    if summary["classes"]:
        print(f"\n{format_table(['class', 'images'], list(summary['classes'].items()))}", flush=True)


def _try_proposals(dataset: "Dataset", file: str, warnings: list[str]) -> dict[str, Any]:
    """The proposals' counts and recall. What is wrong with them is added to `warnings`."""
    from detectron2_ext.data.checks import check_proposals
    from detectron2_ext.evaluation.overlap import recall
    from detectron2_ext.proposals.source import get_proposals

    chosen = slice(None, None, 1 if file else -(-len(dataset.records) // SAMPLE))
    records, truth = dataset.records[chosen], (dataset.truth or ())[chosen]
    proposals = get_proposals(records, file)
    counts = [len(boxes) for boxes in proposals]
    warnings += check_proposals(records, proposals)
    objects = sum(int((~each.difficult).sum()) for each in truth)
    percent = float(recall(truth, proposals)) if objects else None
    if percent is not None and percent < LOW_RECALL:
        warnings.append(
            f"Only {percent:.0f}% of the objects have a proposal that fits. "
            "Methods that choose among proposals, such as CPE and OICR, will miss the rest."
        )
    return {
        "file": file or None,
        "images": len(records),
        "mean": sum(counts) / len(counts),
        "least": min(counts),
        "most": max(counts),
        "objects": objects,
        "recall": percent,
    }


def _print_proposals(trial: dict[str, Any]) -> None:
    source = trial["file"] or f"the built-in search, on {trial['images']} of the images"
    print(f"\nProposals from {source}: {trial['mean']:.0f} an image ({trial['least']} to {trial['most']})")
    if trial["objects"]:
        print(f"Recall at IoU 0.5: {trial['recall']:.1f}% of {trial['objects']} objects", flush=True)

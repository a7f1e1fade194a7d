"""cpe check: report what would spoil a run on a dataset."""

import argparse
from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from detectron2_ext.data.dataset import Dataset, Record

SAMPLE = 16  # images on which the built-in search is tried
LOW_RECALL = 70  # percent


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dataset", metavar="DATASET", help="a dataset's name or path")
    parser.add_argument(
        "--proposals",
        metavar="FILE",
        default="",
        help=f"check these proposals, instead of trying the built-in search on {SAMPLE} images",
    )


def run(args: argparse.Namespace) -> None:
    from dataclasses import replace

    from detectron2_ext.data.checks import check_left_out, check_tags
    from detectron2_ext.data.images import inspect_images
    from detectron2_ext.data.load import load_with_usable_boxes
    from detectron2_ext.utils.errors import InputError

    # One error does not hide the others.
    errors, warnings = [], []
    dataset, box_error = load_with_usable_boxes(args.dataset)
    if box_error:
        errors.append(f"the tags can be read, but not the true boxes: {box_error}")
    _describe(dataset)
    try:
        dataset = replace(dataset, records=tuple(inspect_images(dataset.records)))
        warnings += _try_proposals(dataset, args.proposals)
    except InputError as error:
        errors.append(str(error))
    try:
        warnings = check_tags(dataset) + warnings
    except InputError as error:
        warnings = check_left_out(dataset) + warnings
        errors.append(str(error))

    for warning in warnings:
        print(f"\nwarning: {warning}", flush=True)
    if errors:
        raise InputError("\nerror: ".join(errors))
    print("\nReady to train." if warnings else "\nNo problems found.")


def _describe(dataset: "Dataset") -> None:
    from detectron2_ext.data.checks import images_by_class
    from detectron2_ext.evaluation.tables import format_table

    untagged = sum(not record.tags for record in dataset.records)
    boxes = sum(len(true.boxes) for true in dataset.truth or ()) or "no"
    print(
        f"{dataset.name}: {len(dataset.records)} images ({untagged} with no tag), "
        f"{len(dataset.classes)} classes, {boxes} true boxes",
        flush=True,
    )
    if dataset.classes:
        rows = [[name, len(images)] for name, images in images_by_class(dataset).items()]
        print(f"\n{format_table(['class', 'images'], rows)}", flush=True)


def _try_proposals(dataset: "Dataset", file: str) -> list[str]:
    """Print the proposals' counts and recall, and return the warnings about them."""
    import numpy as np

    from detectron2_ext.data.checks import check_proposals
    from detectron2_ext.evaluation.overlap import recall
    from detectron2_ext.proposals.source import get_proposals

    chosen = slice(None, None, 1 if file else -(-len(dataset.records) // SAMPLE))
    records: Sequence[Record] = dataset.records[chosen]
    proposals = get_proposals(records, file)
    counts = [len(boxes) for boxes in proposals]
    source = file or f"the built-in search, on {len(records)} of the images"
    print(f"\nProposals from {source}: {np.mean(counts):.0f} an image ({min(counts)} to {max(counts)})")
    warnings = check_proposals(records, proposals)

    truth = (dataset.truth or ())[chosen]
    if objects := sum(int((~true.difficult).sum()) for true in truth):
        covered = recall(truth, proposals)
        print(f"Recall at IoU 0.5: {covered:.1f}% of {objects} objects", flush=True)
        if covered < LOW_RECALL:
            warnings.append(
                f"Only {covered:.0f}% of the objects have a proposal that fits. "
                "The detector chooses among proposals, so it will miss the rest."
            )
    return warnings

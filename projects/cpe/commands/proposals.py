"""`cpe proposals`: run Selective Search on a dataset, or import another program's boxes."""

import argparse
import re
import sys
from pathlib import Path

from detectron2_ext.utils.errors import InputError, join_truncated

RECALL_AT = (100, 500, 1000, 2000)


def _shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"([0-9]+)/([0-9]+)", text)
    if not match or int(match[1]) >= int(match[2]):
        raise argparse.ArgumentTypeError(f"expected I/N with I from 0 to N - 1, such as 0/8, not {text!r}")
    return int(match[1]), int(match[2])


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dataset", metavar="DATASET", help="a dataset's name or path")
    parser.add_argument(
        "--output",
        required=True,
        type=Path,
        metavar="FILE",
        help="the store to write; a .pkl name writes Detectron2's format",
    )
    origin = parser.add_mutually_exclusive_group()
    origin.add_argument(
        "--from",
        dest="source",
        type=Path,
        metavar="FILE_OR_FOLDER",
        help="import a store, a .pkl, a .mat or a folder of .mat files instead of searching",
    )
    origin.add_argument(
        "--shard",
        type=_shard,
        metavar="I/N",
        help="search only shard I of N, counted from 0; the job that finishes last writes FILE",
    )
    parser.add_argument(
        "--order",
        choices=("xyxy", "yxyx", "xywh"),
        default="",
        help="the order of the imported coordinates (default: the usual one of that layout)",
    )


def run(args: argparse.Namespace) -> None:
    from detectron2_ext.data.checks import check_left_out
    from detectron2_ext.data.images import inspect_images, usable_images
    from detectron2_ext.data.load import load_with_usable_boxes
    from detectron2_ext.evaluation.overlap import recall
    from detectron2_ext.proposals.export import check_replaceable, write_proposals
    from detectron2_ext.proposals.importers import import_cached
    from detectron2_ext.proposals.source import get_proposals, search_missing
    from detectron2_ext.proposals.store import Row, is_store

    if args.order and (not args.source or is_store(args.source)):
        raise InputError("--order applies only to another program's file, given with --from")
    if args.output.is_dir():
        raise InputError(f"{args.output} is a folder, and --output needs a file name")
    if args.source and args.output.exists() and args.output.samefile(args.source):
        raise InputError(f"{args.output} is also the source: choose another --output")
    check_replaceable(args.output)
    dataset, box_error = load_with_usable_boxes(args.dataset)
    for warning in check_left_out(dataset):
        print(f"warning: {warning}", file=sys.stderr)
    records, errors = usable_images(dataset.records)
    if errors:  # an image whose annotation states another size can still be searched
        records, box_error = inspect_images(dataset.unsized().records), errors[0]
    args.output.parent.mkdir(parents=True, exist_ok=True)

    if args.shard and (left := search_missing(records, args.shard)):
        print(f"This shard is in the cache. {args.output} is written once the other {left} images are too.")
        return
    proposals = (
        import_cached(records, args.source, args.order)
        if args.order
        else get_proposals(records, str(args.source or ""))
    )
    write_proposals(args.output, (Row(r.id, r.digest, b) for r, b in zip(records, proposals, strict=True)))

    counts = [len(boxes) for boxes in proposals]
    print(f"Wrote {args.output}: {len(counts)} images, {sum(counts)} boxes")
    print(f"Boxes per image: least {min(counts)}, mean {sum(counts) / len(counts):.0f}, most {max(counts)}")
    if empty := [record.name for record, count in zip(records, counts, strict=True) if not count]:
        print(f"Images without boxes: {join_truncated(empty)}")
    if box_error:
        print(f"No recall is shown, since the ground-truth boxes cannot be used: {box_error}")
    elif dataset.truth and any(not truth.difficult.all() for truth in dataset.truth):
        for top in [*(top for top in RECALL_AT if top < max(counts)), max(counts)]:
            percent = recall(dataset.truth, (boxes[:top] for boxes in proposals))
            print(f"Recall at IoU 0.5 of the best {top} boxes: {percent:.1f}%")

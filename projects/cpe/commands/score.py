"""cpe score: score saved detections."""

import argparse
import json

from ..api.results import score

TITLES = {
    "best": "The best box of each class in each image that has it",
    "ranked": "The top detections of each class, as many as it has objects",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dataset", metavar="DATASET", help="a name or a path, with ground-truth boxes")
    parser.add_argument("detections", metavar="DETECTIONS", help="detections.json, or any COCO result list")
    parser.add_argument("--json", action="store_true", help="print one JSON object, in percent")
    parser.add_argument("--errors", action="store_true", help="also count the kinds of error in each class")
    parser.add_argument(
        "--proposals",
        metavar="FILE",
        help="as --errors, and tell apart objects that no proposal in FILE fits",
    )


def run(args: argparse.Namespace) -> None:
    from detectron2_ext.evaluation.breakdown import format_breakdown
    from detectron2_ext.evaluation.score import format_scores

    scores = score(args.dataset, args.detections, errors=args.errors, proposals=args.proposals)
    if args.json:
        print(json.dumps(scores))
        return
    errors = scores.pop("errors", {})
    print(format_scores(scores))
    for view, counts in errors.items():
        print(f"\n{TITLES[view]}\n{format_breakdown(counts)}")

"""cpe score: score saved detections."""

import argparse
import json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dataset", metavar="DATASET", help="a dataset with true boxes, by name or path")
    parser.add_argument("detections", metavar="DETECTIONS", help="detections.json, or any COCO result list")
    parser.add_argument("--json", action="store_true", help="print one JSON object, in percent")
    parser.add_argument("--errors", action="store_true", help="also count the kinds of error in each class")
    parser.add_argument(
        "--proposals",
        metavar="FILE",
        help="as --errors, and tell apart objects that no proposal in FILE fits",
    )


def run(args: argparse.Namespace) -> None:
    from detectron2_ext.data.load import load_dataset
    from detectron2_ext.evaluation.breakdown import breakdown, format_breakdown
    from detectron2_ext.evaluation.matching import match, truth_of
    from detectron2_ext.evaluation.results_file import load_results
    from detectron2_ext.evaluation.score import format_scores, score

    dataset = load_dataset(args.dataset)
    truth_of(dataset)
    results = load_results(args.detections, dataset)
    matches = match(dataset, results)
    scores = score(dataset, results, matches)
    text = format_scores(scores)

    proposals = None
    if args.proposals:
        from detectron2_ext.data.images import inspect_images
        from detectron2_ext.proposals.source import get_proposals

        proposals = get_proposals(inspect_images(dataset.records), args.proposals)
    if args.errors or args.proposals:
        best = breakdown(dataset, results, proposals, "best", matches)
        ranked = breakdown(dataset, results, proposals, "ranked", matches)
        scores["errors"] = {"best": best, "ranked": ranked}
        text += (
            f"\n\nThe best box of each class in each image that has it\n{format_breakdown(best)}"
            f"\n\nThe top detections of each class, as many as it has objects\n{format_breakdown(ranked)}"
        )
    print(json.dumps(scores) if args.json else text)

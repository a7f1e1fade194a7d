"""cpe predict: detect objects in images, and draw them."""

import argparse
import sys
from pathlib import Path

from detectron2_ext.utils.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="RUN", help="a trained run's folder")
    parser.add_argument("inputs", metavar="IMAGES_OR_DATASET", nargs="+", help="images, folders or datasets")
    parser.add_argument(
        "--output", metavar="DIR", type=Path, required=True, help="for detections.json and pictures/"
    )
    parser.add_argument(
        "--threshold",
        metavar="T",
        type=float,
        help="draw every box that scores T or more, in place of the run's confident boxes",
    )
    parser.add_argument(
        "--explain", action="store_true", help="also draw the strips and contrast of boxes and of their parts"
    )
    parser.add_argument("--proposals", metavar="FILE", default="", help="in place of the built-in search")
    parser.add_argument(
        "--device",
        default="auto",
        help="auto (the default: a CUDA GPU if there is one), cpu, cuda, cuda:N or mps (untested)",
    )
    parser.add_argument("--trust-code", action="store_true", help="run the Python files that RUN holds")


def run(args: argparse.Namespace) -> None:
    if args.threshold is not None and not 0 <= args.threshold <= 1:
        raise InputError(f"--threshold is {args.threshold:g}, and must be from 0 to 1")

    from detectron2_ext.data.checks import check_left_out

    from ..detector import Detector
    from ..predict import gather, list_reasons, predict
    from ..predict_folder import EXPLAINED, PICTURES, SKIPPED

    dataset, detector = gather(args.inputs, args.output), Detector(args.folder, args.device, args.trust_code)
    for warning in check_left_out(dataset):
        print(f"warning: {warning}", file=sys.stderr)
    if args.threshold is None and not detector.thresholds:
        print(
            f"{args.folder} has not been evaluated on tagged images, so it has no thresholds. Boxes with "
            "half the score of their image's best are drawn. --threshold sets your own.",
            file=sys.stderr,
        )
    summary = predict(detector, dataset, args.output, args.threshold, args.explain, args.proposals)
    print(f"Images: {summary.images}. Boxes drawn: {summary.boxes}, in {args.output / PICTURES}")
    if args.explain:
        print(f"Their strips and contrast are in {args.output / EXPLAINED}")
    print(f"All boxes are in {args.output / 'detections.json'}")
    if summary.unusable:
        print(f"warning: these images cannot be used:\n  {list_reasons(summary.unusable)}", file=sys.stderr)
    if skipped := len(summary.unusable) + len(dataset.left_out):
        print(f"Files skipped: {skipped}, listed in {args.output / SKIPPED}")

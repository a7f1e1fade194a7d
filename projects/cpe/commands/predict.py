"""cpe predict: detect objects in images, and draw them."""

import argparse
import sys
from pathlib import Path

from detectron2_ext.errors import InputError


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


def run(args: argparse.Namespace) -> None:
    if args.threshold is not None and not 0 <= args.threshold <= 1:
        raise InputError(f"--threshold is {args.threshold:g}, and must be from 0 to 1")

    from ..detector import Detector
    from ..predict import EXPLAINED, PICTURES, gather, predict

    dataset, detector = gather(args.inputs, args.output), Detector(args.folder)
    if args.threshold is None and not detector.thresholds:
        print(
            f"{args.folder} has not been evaluated on tagged images, so it has no thresholds. Boxes with "
            "half the score of their image's best are drawn. --threshold sets your own.",
            file=sys.stderr,
        )
    drawn = predict(detector, dataset, args.output, args.threshold, args.explain, args.proposals)
    print(f"Images: {len(dataset.records)}. Boxes drawn: {drawn}, in {args.output / PICTURES}")
    if args.explain:
        print(f"Their strips and contrast are in {args.output / EXPLAINED}")
    print(f"All boxes are in {args.output / 'detections.json'}")

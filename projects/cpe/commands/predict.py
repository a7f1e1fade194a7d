"""cpe predict: detect objects in images, and draw them."""

import argparse
from pathlib import Path

from ..api.inference import predict_images
from .flags import add_device, add_trust_code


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
        "--explain", action="store_true", help="also draw the strips and contrast of boxes and object parts"
    )
    parser.add_argument("--proposals", metavar="FILE", default="", help="in place of the built-in search")
    add_device(parser)
    add_trust_code(parser)


def run(args: argparse.Namespace) -> None:
    written = predict_images(
        args.folder,
        args.inputs,
        args.output,
        threshold=args.threshold,
        explain=args.explain,
        proposals=args.proposals,
        device=args.device,
        trust_code=args.trust_code,
    )

    from ..predict_folder import EXPLAINED, PICTURES, SKIPPED

    folder = written.path.parent
    print(f"Images: {written.images}. Boxes drawn: {written.boxes}, in {folder / PICTURES}")
    if args.explain:
        print(f"Their strips and contrast are in {folder / EXPLAINED}")
    print(f"All boxes are in {written.path}")
    if written.skipped:
        print(f"Files skipped: {len(written.skipped)}, listed in {folder / SKIPPED}")

"""cpe export: write pseudo boxes as COCO, VOC or YOLO."""

import argparse
from pathlib import Path

from ..api.inference import EXPORT_FORMATS, export_boxes
from .flags import add_device, add_trust_code


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="RUN", help="a trained run's folder")
    parser.add_argument("dataset", metavar="DATASET", help="its tags, where known, limit the boxes")
    parser.add_argument("--format", choices=EXPORT_FORMATS, required=True)
    parser.add_argument("--output", metavar="DIR", type=Path, required=True, help="a new or empty folder")
    parser.add_argument("--link", action="store_true", help="link to the images, in place of copying them")
    parser.add_argument("--proposals", metavar="FILE", default="", help="in place of the built-in search")
    add_device(parser)
    add_trust_code(parser)


def run(args: argparse.Namespace) -> None:
    written = export_boxes(
        args.folder,
        args.dataset,
        args.output,
        format=args.format,
        link=args.link,
        proposals=args.proposals,
        device=args.device,
        trust_code=args.trust_code,
    )
    print(f"Images: {written.images}. Model-labelled boxes: {written.boxes}. The dataset is {written.path}")

"""cpe export: write pseudo boxes as COCO, VOC or YOLO, or the model as ONNX."""

import argparse
from pathlib import Path

from detectron2_ext.utils.errors import InputError

from ..api.inference import EXPORT_FORMATS, export_boxes, export_model
from .flags import add_device, add_trust_code
from .predict import add_threshold


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="RUN", help="a trained run's folder")
    parser.add_argument(
        "dataset",
        metavar="DATASET",
        nargs="?",
        help="its tags, where known, limit the boxes; leave it out for onnx",
    )
    parser.add_argument("--format", choices=(*EXPORT_FORMATS, "onnx"), required=True)
    parser.add_argument(
        "--output", metavar="PATH", type=Path, required=True, help="a new or empty folder; for onnx, a file"
    )
    add_threshold(parser)
    parser.add_argument("--link", action="store_true", help="link to the images, in place of copying them")
    parser.add_argument("--proposals", metavar="FILE", default="", help="in place of the built-in search")
    add_device(parser)
    add_trust_code(parser)


def run(args: argparse.Namespace) -> None:
    if args.format == "onnx":
        if args.dataset or args.link or args.proposals:
            raise InputError("--format onnx exports the model, so it takes no DATASET, --link or --proposals")
        path = export_model(args.folder, args.output, threshold=args.threshold, trust_code=args.trust_code)
        print(f"The model is {path}")
        return
    if args.dataset is None:
        raise InputError(f"--format {args.format} needs a DATASET, whose images get the boxes")
    written = export_boxes(
        args.folder,
        args.dataset,
        args.output,
        format=args.format,
        threshold=args.threshold,
        link=args.link,
        proposals=args.proposals,
        device=args.device,
        trust_code=args.trust_code,
    )
    print(f"Images: {written.images}. Model-labelled boxes: {written.boxes}. The dataset is {written.path}")

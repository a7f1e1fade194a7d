"""cpe export: write pseudo boxes as COCO, VOC or YOLO."""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="RUN", help="a trained run's folder")
    parser.add_argument("dataset", metavar="DATASET", help="its tags, where known, limit the boxes")
    parser.add_argument("--format", choices=("coco", "voc", "yolo"), required=True)
    parser.add_argument("--output", metavar="DIR", type=Path, required=True, help="a new or empty folder")
    parser.add_argument("--link", action="store_true", help="link to the images, in place of copying them")
    parser.add_argument("--proposals", metavar="FILE", default="", help="in place of the built-in search")
    parser.add_argument(
        "--device", default="auto", help="auto (the default), cpu, cuda, cuda:N or mps (untested)"
    )
    parser.add_argument("--trust-code", action="store_true", help="run the Python files that RUN holds")


def run(args: argparse.Namespace) -> None:
    from ..export import export

    main, results = export(
        args.folder,
        args.dataset,
        args.format,
        args.output,
        args.link,
        args.proposals,
        args.device,
        args.trust_code,
    )
    boxes = sum(map(len, results.detections))
    print(f"Images: {len(results.detections)}. Model-labelled boxes: {boxes}. The dataset is {main}")

"""cpe predict: detect objects in images and videos, and count and draw them."""

import argparse
import gc
import sys
from importlib import import_module
from pathlib import Path

from ..api.inference import CLASS_FOLDERS, FPS, predict_images
from .flags import add_device, add_trust_code


def add_threshold(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--threshold",
        metavar="T",
        type=float,
        help="use every box that scores T or more, in place of the run's confident boxes",
    )


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="RUN", help="a trained run's folder")
    parser.add_argument(
        "inputs", metavar="IMAGES_OR_DATASET", nargs="+", help="images, videos, folders or datasets"
    )
    parser.add_argument(
        "--output", metavar="DIR", type=Path, required=True, help="for counts, boxes and pictures"
    )
    add_threshold(parser)
    parser.add_argument("--no-pictures", action="store_true", help="draw nothing, which is faster")
    parser.add_argument(
        "--class-folders",
        choices=CLASS_FOLDERS,
        help="also put copies of the photos, or links to them, into a folder for each class",
    )
    parser.add_argument(
        "--fps",
        metavar="N",
        type=float,
        default=FPS,
        help=f"frames to take from each second of a video (default {FPS:g}); 0 takes all",
    )
    parser.add_argument(
        "--explain", action="store_true", help="also draw the strips and contrast of boxes and object parts"
    )
    parser.add_argument("--proposals", metavar="FILE", default="", help="in place of the built-in search")
    add_device(parser)
    add_trust_code(parser)


def _import_quickly() -> None:
    """Keep the garbage collector off the objects that importing torch makes, which live until the exit."""
    if "torch" not in sys.modules and gc.isenabled():
        gc.disable()
        import_module("..predict", __package__)
        gc.freeze()
        gc.enable()


def run(args: argparse.Namespace) -> None:
    _import_quickly()
    written = predict_images(
        args.folder,
        args.inputs,
        args.output,
        threshold=args.threshold,
        pictures=not args.no_pictures,
        class_folders=args.class_folders,
        fps=args.fps,
        explain=args.explain,
        proposals=args.proposals,
        device=args.device,
        trust_code=args.trust_code,
    )

    from ..class_folders import BY_CLASS
    from ..predict_folder import EXPLAINED, PICTURES, VIDEOS
    from ..tables import BOXES, COUNTS, SKIPPED

    folder = written.path.parent
    done = f"Images: {written.images}." + (f" Video frames: {written.frames}." if written.frames else "")
    if args.no_pictures:
        print(f"{done} Boxes: {written.boxes}")
    else:
        places = [
            str(folder / name)
            for name, count in ((PICTURES, written.images), (VIDEOS, written.frames))
            if count
        ]
        print(f"{done} Boxes drawn: {written.boxes}, in {' and '.join(places)}")
    print(f"They are counted in {folder / COUNTS}, and listed in {folder / BOXES}")
    if args.class_folders:
        print(f"The photos of each class are in {folder / BY_CLASS}")
    if args.explain:
        print(f"Their strips and contrast are in {folder / EXPLAINED}")
    if written.images:
        print(f"All boxes {'of the images ' * bool(written.frames)}are in {written.path}")
    if written.skipped:
        print(f"Files skipped: {len(written.skipped)}, listed in {folder / SKIPPED}")

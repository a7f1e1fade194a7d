"""cpe review: write the page on which a run's boxes are corrected."""

import argparse

from ..api.reviewing import DEFAULT_IMAGES, PAGE, review_run


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="RUN", help="the folder of a finished fit")
    parser.add_argument(
        "--images",
        type=int,
        default=DEFAULT_IMAGES,
        metavar="N",
        help=f"how many training images to correct (default: {DEFAULT_IMAGES})",
    )
    parser.add_argument("--output", metavar="FILE", help=f"the page (default: RUN/{PAGE})")


def run(args: argparse.Namespace) -> None:
    page = review_run(args.folder, images=args.images, output=args.output)
    print(f"Wrote {page}")
    print("Open it in a browser, correct the boxes and press Save. The page then shows the command to run.")

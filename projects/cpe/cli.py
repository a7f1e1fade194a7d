"""The `cpe` command. Only the chosen command's module is imported, so help is instant."""

import argparse
import io
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module

from detectron2_ext.utils.errors import plain_errors

COMMANDS = {
    "check": "report what would spoil a run on a dataset",
    "fit": "train a detector on tagged images, with no config",
    "review": "write a page for correcting a run's boxes in a browser",
    "predict": "detect, count and draw objects in images and videos",
    "report": "tabulate runs, and write each one's HTML page",
    "export": "write pseudo boxes as COCO, VOC or YOLO, or the model as ONNX",
    "train": "train or evaluate from a config file",
    "submit": "send training to a SLURM cluster",
    "proposals": "make or import box proposals",
    "score": "score saved detections",
    "cache": "show the caches, or clear them",
}


def main(argv: list[str] | None = None) -> None:
    argv = sys.argv[1:] if argv is None else argv
    parser = argparse.ArgumentParser(prog="cpe", description="Object detectors from image tags alone.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        if argv[:1] == [name]:
            module = import_module(f"{__package__}.commands.{name}")
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    args = parser.parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a class name may not fit the terminal's encoding
    with plain_errors(), _warnings_on_stderr():
        args.run(args)


@contextmanager
def _warnings_on_stderr() -> Iterator[None]:
    handler = logging.StreamHandler(sys.stderr)
    handler.setLevel(logging.WARNING)
    handler.setFormatter(logging.Formatter("warning: %(message)s"))
    logger = logging.getLogger(__package__)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)


if __name__ == "__main__":
    main()

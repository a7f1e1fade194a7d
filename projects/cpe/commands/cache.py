"""cpe cache: show the caches, or clear them."""

import argparse

from rich.filesize import decimal

from detectron2_ext.caches import CACHES, cached_files, clear
from detectron2_ext.utils.files import cache_root


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--clear",
        nargs="*",
        choices=CACHES,
        metavar="NAME",
        help=f"clear these caches, or all, while no job is using them: {', '.join(CACHES)}",
    )


def run(args: argparse.Namespace) -> None:
    if args.clear is not None:
        for name in args.clear or CACHES:
            print(f"Cleared {name}: {decimal(clear(name))}")
        return
    for name, cache in CACHES.items():
        size = decimal(sum(size for _, size in cached_files(name)))
        print(f"{name:<10}{size:>10}  {cache_root() / name}  ({cache.holds})")

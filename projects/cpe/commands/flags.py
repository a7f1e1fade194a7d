"""Flags that several commands share."""

import argparse


def add_device(parser: argparse.ArgumentParser, default: str | None = "auto") -> None:
    parser.add_argument(
        "--device",
        default=default,
        help="auto (the default: a CUDA GPU if there is one), cpu, cuda, cuda:N or mps (untested)",
    )


def add_trust_code(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--trust-code", action="store_true", help="run the Python files that RUN holds")

"""`make docs`: write the reference pages from the code. What stands above MARK in a page is kept."""

import argparse
import inspect
import json
import os
import re
import textwrap
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any
from unittest.mock import patch

import cpe_core.fit
import cpe_core.methods  # noqa: F401 (both register the built-in components)
import cpe_wsod
from cpe_core.options import _choices, defaults
from cpe_core.parts import PARTS, Head, Miner, ScorePlugin
from cpe_wsod.cli import COMMANDS
from detectron2_ext import modeling  # noqa: F401 (registers Fast R-CNN)
from detectron2_ext.config.keys import KEYS, Key

DOCS = Path(__file__).parent
MARK = "<!-- `make docs` writes the rest of this page from the code. -->\n"
WIDTH = 100
KINDS = {Head: "A head, for `WSOD.HEAD`", Miner: "A miner, for `WSOD.MINER`"}
KINDS[ScorePlugin] = "A score plug-in, for `WSOD.PLUGINS`"


def commands() -> Iterator[str]:
    for name, summary in COMMANDS.items():
        parser = argparse.ArgumentParser(f"cpe {name}", add_help=False)
        import_module(f"cpe_wsod.commands.{name}").add_arguments(parser)
        with patch.dict(os.environ, COLUMNS=str(WIDTH), NO_COLOR="1"):
            usage = parser.format_help()
        yield f"## cpe {name}\n\n{summary[0].upper()}{summary[1:]}.\n\n```text\n{usage}```"


def config_keys() -> Iterator[str]:
    sections = defaultdict(list)
    for name, key in KEYS.items():
        row = [f"`{name}`", as_yaml(key.default), meaning(key), "yes" if key.resumable else ""]
        sections[name.partition(".")[0] if "." in name else "General"].append(row)
    for title, rows in sections.items():
        yield f"## {title}\n\n{table(['Key', 'Default', 'Meaning', 'Resume'], rows)}"

    yield "## Components"
    for name, component in sorted(PARTS.items()):
        if not component.__module__.startswith(("cpe_core.", "detectron2_ext.")):
            continue  # someone's plug-in
        description, arguments = parse_docstring(component)
        kind = next(text for base, text in KINDS.items() if issubclass(component, base))
        rows = [
            [
                f"`WSOD.{name.upper()}.{option.upper()}`",
                as_yaml(value),
                arguments[option] + choices(component, option),
            ]
            for option, value in defaults(component).items()
        ]
        yield f"### {name}\n\n{kind}. {description}\n\n{table(['Key', 'Default', 'Meaning'], rows)}"


def python_api() -> Iterator[str]:
    for name in cpe_wsod.__all__:
        item = getattr(cpe_wsod, name)
        if inspect.isfunction(item) or item is cpe_wsod.Detector:
            parameters = inspect.signature(item).parameters.values()
            bare = inspect.Signature([each.replace(annotation=each.empty) for each in parameters])
            call = textwrap.fill(f"{name}{bare}", WIDTH, subsequent_indent=" " * (len(name) + 1))
            description, arguments = parse_docstring(item)
            rows = [[f"`{argument}`", text] for argument, text in arguments.items()]
            yield f"## {name}\n\n```text\n{call}\n```\n\n{description}"
            yield table(["Argument", "Meaning"], rows)


def parse_docstring(item: Any) -> tuple[str, dict[str, str]]:
    """The text before "Args:", and the explanation of each argument on one line."""
    description, _, rest = (inspect.getdoc(item) or "").partition("\n\nArgs:\n")
    entries = re.findall(r"^    (\w[\w, ]*): (.*(?:\n {8}.*)*)", rest.partition("\n\n")[0], re.MULTILINE)
    return description, {name: " ".join(text.split()) for name, text in entries}


def meaning(key: Key) -> str:
    sentences = [key.help]
    if key.choices:
        sentences.append(one_of(key.choices))
    if key.pattern:
        sentences.append(f"It must be {key.pattern[1]}")
    if key.maximum is not None:
        sentences.append(f"From {key.minimum} to {key.maximum:,}")
    if key.idle:
        sentences.append(f"It has no effect while `{key.idle.switch}` is {as_yaml(key.idle.value)}")
    if key.replaces:
        sentences.append("It replaces Detectron2's " + ", ".join(f"`{name}`" for name in key.replaces))
    return ". ".join(sentences) + "."


def choices(component: type, option: str) -> str:
    allowed = _choices(inspect.signature(component, eval_str=True).parameters[option].annotation)
    return f" {one_of(allowed)}." if allowed else ""


def one_of(values: Iterable[Any]) -> str:
    return "The values are " + ", ".join(map(as_yaml, values))


def as_yaml(value: Any) -> str:
    text = json.dumps(round(value, 8) if isinstance(value, float) else value)
    return "`" + (text.replace('"', "") or '""') + "`"


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = (headings, ["---"] * len(headings), *rows)
    return "\n".join("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in lines)


PAGES = {"commands.md": commands, "config-keys.md": config_keys, "python.md": python_api}


def current_text(name: str) -> str:
    """What the page should hold, given today's code."""
    introduction = (DOCS / name).read_text(encoding="utf-8").partition(MARK)[0]
    return introduction + MARK + "".join(f"\n{section}\n" for section in PAGES[name]())


if __name__ == "__main__":
    for page in PAGES:
        (DOCS / page).write_text(current_text(page), encoding="utf-8", newline="\n")

"""The results table, as Markdown, CSV or LaTeX."""

import csv
import io
import re
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from rich.cells import cell_len

from .groups import group_runs, tails
from .runs import Run

LATEX = {
    **{char: f"\\{char}" for char in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "]": "{]}", "*": "{*}", "±": r"$\pm$"},
}


class Row(NamedTuple):
    name: str
    seeds: int
    cells: list[list[float]]  # for each column, the figures of the seeds that have it


class Table(NamedTuple):
    columns: list[str]
    rows: list[Row]


def tabulate(runs: Sequence[Run]) -> Table:
    """A column for each dataset and figure. Two datasets of one name stay apart."""
    evaluations = sorted((each for run in runs for each in run.evaluations), key=lambda x: x.trained_on)
    names = {(each.spec, each.first): each.name for each in evaluations}
    paths = tails([spec for spec, _ in names])
    labels = {
        key: name if list(names.values()).count(name) == 1 else f"{path}, {key[1] or 'all'} images"
        for (key, name), path in zip(names.items(), paths, strict=True)
    }
    groups = group_runs(runs)
    found: dict[str, list[list[float]]] = {}
    rows = {id(each): row for row, g in enumerate(groups) for run in g.runs for each in run.evaluations}
    for each in evaluations:
        for figure, value in each.figures().items():
            column = found.setdefault(f"{figure} ({labels[each.spec, each.first]})", [[] for _ in groups])
            if value is not None:
                column[rows[id(each)]].append(value)
    return Table(
        list(found),
        [Row(g.name, len(g.runs), [x[row] for x in found.values()]) for row, g in enumerate(groups)],
    )


def as_markdown(table: Table) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split()))

    lines = [[escaped(cell) for cell in line] for line in _lines(table)]
    widths = [max(3, *map(cell_len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])])

    def padded(column: int, text: str) -> str:
        gap = " " * (widths[column] - cell_len(text))
        return gap + text if column else text + gap

    return "\n".join(f"| {' | '.join(padded(*cell) for cell in enumerate(line))} |" for line in lines)


def as_latex(table: Table) -> str:
    def escaped(text: str) -> str:
        return "".join(LATEX.get(char, char) for char in " ".join(text.split()))

    header, *rows = (" & ".join(map(escaped, line)) + r" \\" for line in _lines(table))
    start = rf"\begin{{tabular}}{{l{'r' * (len(table.columns) + 1)}}}"
    return "\n".join([start, r"\hline", header, r"\hline", *rows, r"\hline", r"\end{tabular}"])


def as_csv(table: Table) -> str:
    """Each figure has three columns of plain numbers: its mean, its deviation and its count."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(["Run", "Seeds", *(name + end for name in table.columns for end in ("", " sd", " n"))])
    for row in table.rows:
        name = " ".join(row.name.split())
        cells = [f"'{name}" if name.startswith(("=", "+", "-", "@")) else name, str(row.seeds)]  # no formula
        for values in row.cells:
            cells.append(f"{statistics.mean(values):.2f}" if values else "")
            cells += [f"{statistics.stdev(values):.2f}" if len(values) > 1 else "", str(len(values))]
        writer.writerow(cells)
    return text.getvalue().removesuffix("\n")


FORMATS = {"markdown": as_markdown, "csv": as_csv, "latex": as_latex}


def _lines(table: Table) -> list[list[str]]:
    rows = [[row.name, str(row.seeds), *(_cell(x, row.seeds) for x in row.cells)] for row in table.rows]
    return [["Run", "Seeds", *table.columns], *rows]


def _cell(values: list[float], seeds: int) -> str:
    if not values:
        return "n/a"
    spread = f" ± {statistics.stdev(values):.1f}" if len(values) > 1 else ""
    return f"{statistics.mean(values):.1f}{spread}" + (f" (n={len(values)})" if len(values) < seeds else "")

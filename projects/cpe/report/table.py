"""The results table, as Markdown, CSV or LaTeX."""

import csv
import io
import re
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from detectron2_ext.evaluation.tables import format_table

from .groups import group_runs, tails
from .runs import Run

LATEX = {
    **{char: f"\\{char}" for char in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "]": "{]}", "*": "{*}", "±": r"$\pm$"},
}


class Row(NamedTuple):
    """A group of runs.

    Args:
        name: the settings that set the group apart.
        seeds: how many runs it has.
        cells: for each column, the figures of the runs that have one.
    """

    name: str
    seeds: int
    cells: list[list[float]]


class Table(NamedTuple):
    """The results table: the titles of the `columns` of figures, and its `rows`."""

    columns: list[str]
    rows: list[Row]


def results_table(runs: Sequence[Run]) -> Table:
    """A column for each dataset and figure. Two datasets of one name stay apart."""
    evaluations = sorted(
        (evaluation for run in runs for evaluation in run.evaluations), key=lambda x: x.trained_on
    )
    names = {(evaluation.spec, evaluation.first): evaluation.name for evaluation in evaluations}
    paths = tails([spec for spec, _ in names])
    labels = {
        key: name if list(names.values()).count(name) == 1 else f"{path}, {key[1] or 'all'} images"
        for (key, name), path in zip(names.items(), paths, strict=True)
    }
    groups = group_runs(runs)
    columns: dict[str, list[list[float]]] = {}
    rows = {
        id(evaluation): row
        for row, g in enumerate(groups)
        for run in g.runs
        for evaluation in run.evaluations
    }
    for evaluation in evaluations:
        for figure, value in evaluation.figures().items():
            column = columns.setdefault(
                f"{figure} ({labels[evaluation.spec, evaluation.first]})", [[] for _ in groups]
            )
            if value is not None:
                column[rows[id(evaluation)]].append(value)
    return Table(
        list(columns),
        [Row(g.name, len(g.runs), [x[row] for x in columns.values()]) for row, g in enumerate(groups)],
    )


def as_markdown(table: Table) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split()))

    header, *rows = ([escaped(cell) for cell in line] for line in _lines(table))
    return format_table(header, rows, markdown=True)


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
    deviation = f" ± {statistics.stdev(values):.1f}" if len(values) > 1 else ""
    return f"{statistics.mean(values):.1f}{deviation}" + (
        f" (n={len(values)})" if len(values) < seeds else ""
    )

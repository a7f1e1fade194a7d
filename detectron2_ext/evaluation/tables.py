"""Tables as text. Cells are never parsed, so a class named 007 stays 007."""

from collections.abc import Sequence

from tabulate import tabulate


def format_table(header: Sequence[str], rows: Sequence[Sequence[object]], markdown: bool = False) -> str:
    """The first column is aligned left, and the others right."""
    cells = [[str(cell) for cell in row] for row in rows]
    align = ["left"] + ["right"] * (len(header) - 1)
    if markdown:
        return tabulate(cells, header, "pipe", disable_numparse=True, colalign=align)
    # As a row, the header gets no extra padding.
    return tabulate([header, *cells], tablefmt="plain", disable_numparse=True, colalign=align)

"""Plain text tables."""

from collections.abc import Sequence

from rich.cells import cell_len


def format_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    """Names on the left, and the other columns aligned right."""
    lines = [[str(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]

    def padded(column: int, text: str) -> str:
        gap = " " * (widths[column] - cell_len(text))
        return gap + text if column else text + gap

    return "\n".join("  ".join(padded(column, text) for column, text in enumerate(line)) for line in lines)

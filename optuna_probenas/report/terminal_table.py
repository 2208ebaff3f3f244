"""Prints a table to the terminal."""

from collections.abc import Sequence

from optuna_probenas.tasks.summaries import Table


def print_table(table: Table, rows: Sequence[Sequence[str]]) -> None:
    """Print `rows` of `table` between blank lines. Names are left-aligned, and numbers right."""
    if table.has_row_names:  # Class names are user input, and may contain control characters.
        rows = [[repr(name), *cells] for name, *cells in rows]
    widths = [max(map(len, column)) for column in zip(table.header, *rows, strict=True)]
    print()
    for row in (table.header, *rows):
        cells = list(map(str.rjust, row, widths))
        if table.has_row_names:
            cells[0] = row[0].ljust(widths[0])
        print("  ".join(cells))
    print()

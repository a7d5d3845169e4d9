"""Tables of `MetricResult`, and their formatting for a terminal."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import isfinite

import rich.table
from rich import box
from rich.console import Console
from rich.text import Text

from helios.evaluation.bootstrap import MetricResult


@dataclass
class Section:
    """Related metrics. Each row is a label, and a result or None for each column of the table."""

    title: str
    description: str
    rows: list[tuple[str, list[MetricResult | None]]]


@dataclass
class Table:
    """`references` names the columns that are shown for comparison only."""

    title: str
    columns: list[str]
    sections: list[Section]
    references: Sequence[str] = ()


def select_rows(columns: Iterable[dict[str, MetricResult]], *prefixes: str) -> list[tuple[str, list]]:
    """Return a row for each key of `columns` that starts with one of `prefixes`.

    A key with a slash belongs to a group, such as ap/class/, and is selected only by a prefix that ends in a slash.
    """
    columns = list(columns)
    labels = {key: result.label for column in columns for key, result in column.items()}
    keys = [key for key in labels if any(key.startswith(p) and (p.endswith("/") or "/" not in key) for p in prefixes)]
    return [(labels[key], [column.get(key) for column in columns]) for key in keys]


def format_number(value: float) -> str:
    return f"{value:.0f}" if abs(value) >= 1000 else f"{value:.1f}" if abs(value) >= 10 else f"{value:.3f}"


def format_cell(result: MetricResult | None) -> tuple[str, str]:
    """Return the value, and a caption with its interval and sample count."""
    if result is None or not isfinite(result.value):
        return "–", ""
    bounds = [format_number(bound) for bound in (result.low, result.high) if bound is not None]
    interval = f"{' to '.join(bounds)}, " if bounds else ""
    return format_number(result.value) + "*" * result.inflated, f"{interval}n={result.n}"


def print_tables(tables: Iterable[Table], notes: Iterable[str]) -> None:
    """Print `tables`, then one line for each of `notes`."""
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 250
    for table in tables:
        grid = rich.table.Table(title=Text(table.title), box=box.SIMPLE_HEAD, title_justify="left")
        for name in ("", *table.columns):
            grid.add_column(Text(name + "\n(reference)" * (name in table.references)), overflow="fold")
        for section in table.sections:
            grid.add_row(Text(section.title, "bold"))
            for label, row in section.rows:
                cells = (Text.assemble(value, "\n", (caption, "dim")) for value, caption in map(format_cell, row))
                grid.add_row(Text(f"  {label}"), *cells)
        console.print(grid)
    console.print(*notes, sep="\n")

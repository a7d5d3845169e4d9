"""CSV reading and writing that tolerates spreadsheet exports."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import chain, islice
from pathlib import Path

from helios.core.errors import HeliosError
from helios.core.files import make_relative_path, write_bytes_atomic

Cell = Path | str | float | None

MAX_HEADER_LINES = 20  # lines
FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r", "'")  # the last so that a real apostrophe survives
NUMBER = re.compile(r"[+-]([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][+-]?[0-9]+)?")


def normalize_column_name(cell: str) -> str:
    return "_".join(cell.lower().replace("-", " ").split())


def find_header(path: Path, lines: list[str], required: Sequence[str]) -> tuple[int, str, list[str]]:
    """Return the index, delimiter and column names of the first of `lines` that has the `required` columns."""
    candidates = [
        (index, delimiter, [normalize_column_name(cell) for cell in next(csv.reader([line], delimiter=delimiter), [])])
        for index, line in enumerate(lines)
        for delimiter in ",;\t|"
    ]
    index, delimiter, names = max(candidates, key=lambda c: len(set(required) & set(c[2])), default=(0, ",", []))
    if missing := [name for name in required if name not in names]:
        raise HeliosError(f"{path} has no column named {', '.join(missing)}")
    if repeated := [name for name in names if name and names.count(name) > 1]:
        raise HeliosError(f"{path} has two columns named {repeated[0]}")
    return index, delimiter, names


def read_table(path: Path, required: Sequence[str]) -> Iterator[tuple[int, dict[str, str]]]:
    """Yield the line number and cells of each nonempty row. Column names are lowercase and cells are stripped."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            head = list(islice(file, MAX_HEADER_LINES))
            start, delimiter, names = find_header(path, head, required)
            lines = chain(head[start + 1 :], file)
            reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=delimiter != "\t", strict=True)
            for row in reader:
                line, cells = start + 1 + reader.line_num, [cell.strip() for cell in row]
                if any(cells[len(names) :]) or (any(cells) and len(cells) < len(names) and names[len(cells)]):
                    raise HeliosError(f"{path}, line {line}: {len(cells)} cells under {len(names)} columns")
                if any(cells):
                    yield line, {name: unescape_formula(cell) for name, cell in zip(names, cells, strict=False)}
    except UnicodeDecodeError:
        raise HeliosError(f"{path} is not UTF-8 text: save it as CSV UTF-8") from None
    except csv.Error as error:
        raise HeliosError(f"{path} is not valid CSV: {error}") from None
    except OSError as error:
        raise HeliosError(f"{path}: {error.strerror}") from None


def read_header(path: Path, required: Sequence[str]) -> dict[str, str]:
    """Return each column's name as the file spells it, by the name that `read_table` gives it."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        lines = list(islice(file, MAX_HEADER_LINES))
    index, delimiter, names = find_header(path, lines, required)
    cells = next(csv.reader([lines[index]], delimiter=delimiter))
    return {name: unescape_formula(cell.strip()) for name, cell in zip(names, cells, strict=True)}


def check_utf8_name(path: Path) -> None:
    """Raise `HeliosError` if `path` cannot be written to a table."""
    if re.search("[\ud800-\udfff]", str(path)):
        raise HeliosError(f"{path}: the name is not UTF-8, so a manifest cannot list it: rename it")


def parse_degrees(row: dict[str, str], column: str) -> float:
    """Parse `row[column]` as an angle. Angles are below 1000, so a comma can only be a decimal separator."""
    try:
        return float(row[column].replace(",", ".").replace("−", "-").removesuffix("°"))
    except ValueError:
        raise HeliosError(f"{column} is not a number: {row[column]!r}") from None


def parse_path(row: dict[str, str], column: str, table: Path) -> Path:
    """Return `row[column]` as a path joined to the directory of `table`."""
    if not row[column]:
        raise HeliosError(f"{column} is empty")
    return table.parent / row[column].replace("\\", "/")


def escape_formula(cell: str | float) -> str | float:
    """Prefix an apostrophe to text that a spreadsheet would evaluate as a formula."""
    is_formula = isinstance(cell, str) and cell.startswith(FORMULA_PREFIXES) and not NUMBER.fullmatch(cell)
    return f"'{cell}" if is_formula else cell


def unescape_formula(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and cell[1:].startswith(FORMULA_PREFIXES) else cell


def format_table(path: Path, columns: Sequence[str], rows: Iterable[Iterable[Cell]]) -> bytes:
    """Return `rows` under the header `columns` as CSV. `Path` cells are made relative to the directory of `path`."""

    @cache
    def get_prefix(directory: Path) -> str:
        return f"{make_relative_path(directory.resolve(), path.parent.resolve())}/".removeprefix("./")

    def format_cell(cell: Cell) -> str | float:
        if not isinstance(cell, Path):
            return "" if cell is None else escape_formula(cell)
        name = get_prefix(cell.parent) + cell.name
        return f"./{name}" if name.startswith((*FORMULA_PREFIXES, " ")) else name

    csv.writer(text := io.StringIO(), lineterminator="\n").writerows(
        map(format_cell, row) for row in chain([columns], rows)
    )
    return text.getvalue().encode(errors="surrogateescape")


def write_table(path: Path, columns: Sequence[str], rows: Iterable[Iterable[Cell]]) -> None:
    """Write the result of `format_table` to `path` atomically."""
    write_bytes_atomic(path, format_table(path, columns, rows))

"""CSV files that are safe to open in a spreadsheet."""

import csv
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

Rows = Iterable[Iterable[object]]


@contextmanager
def csv_writer(path: Path, header: Iterable[str]) -> Iterator[Callable[[Rows], None]]:
    """Start a file at `path` with this header, and yield a function that appends rows to it."""
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(header)
        yield lambda rows: writer.writerows(map(_cell, row) for row in rows)


def write_csv(path: Path, header: Iterable[str], rows: Rows) -> None:
    """Write a whole file at `path`, with this header and these rows."""
    with csv_writer(path, header) as write_rows:
        write_rows(rows)


def from_cell(text: str) -> str | None:
    """The text that a written cell stands for, or None for an empty one."""
    return text[1:] if text.startswith("'") and _is_formula(text[1:]) else text or None


def _is_formula(text: str) -> bool:
    return text.lstrip().startswith(("=", "+", "-", "@"))


def _cell(value: object) -> object:
    if isinstance(value, str) and _is_formula(value):
        return "'" + value  # A spreadsheet would run it as a formula.
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, list):
        return msgspec.json.encode(value).decode()
    return None if isinstance(value, float) and math.isnan(value) else value

"""Loading a whole table into memory."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from wattline.arrays import Array
from wattline.errors import WattlineError
from wattline.io.tables import Table


class LoadedTable:
    """Some of a table's columns, held whole as Arrow arrays. Subclasses read the cells as numbers, words or times.

    Args:
        table: The open table.
        columns: For each name that a column is to have here, its plain name in the table.
        name: What error messages call the table.
        max_rows: The last line number that is accepted.
        skip_broken: Whether a line that is not a row is listed in `broken`. Otherwise it is an error.

    Raises:
        WattlineError: If the table is too long, or has a broken line that may not be skipped.
    """

    def __init__(
        self, table: Table, columns: Mapping[str, str], name: str, max_rows: int, *, skip_broken: bool
    ) -> None:
        self.name = name
        self.broken: list[tuple[int, str]] = []
        """The number and the fault of each line that was skipped."""
        chunks = []
        for chunk in table.chunks(list(columns.values())):
            for line, fault, _ in chunk.broken:
                if not skip_broken:
                    raise WattlineError(f"{name}, line {line}: {fault}.")
                self.broken.append((line, fault))
            chunks.append(chunk)
            if len(chunk.lines) and chunk.lines[-1] > max_rows:
                raise WattlineError(f"{name}: has more than {max_rows:,} rows.")
        self.lines = np.concatenate([np.empty(0, np.int64), *(chunk.lines for chunk in chunks)])
        """Each row's line in the file."""
        self._comma_likely = any(chunk.decimal_comma_likely for chunk in chunks)
        self._columns = {
            column: _concatenated([chunk.columns.get(plain, pa.nulls(len(chunk.lines))) for chunk in chunks])
            for column, plain in columns.items()
        }

    def __len__(self) -> int:
        return len(self.lines)

    def keep(self, rows: Array) -> None:
        """Drop every row for which the boolean mask `rows` is false."""
        self._columns = {name: column.filter(rows) for name, column in self._columns.items()}
        self.lines = self.lines[rows]


def _concatenated(parts: list[Any]) -> Any:
    """Join one column's chunks, as text where their types differ or there is none."""
    if len({part.type for part in parts}) != 1 or pa.types.is_null(parts[0].type):
        parts = [pa.nulls(0, pa.string()), *(part.cast(pa.string()) for part in parts)]
    return pa.concat_arrays(parts)

"""Small tables that people keep, such as rosters, read whole. Every error names its line."""

import re
from collections.abc import Collection, Mapping
from pathlib import Path

import numpy as np

from wattline.arrays import Array
from wattline.errors import WattlineError, did_you_mean
from wattline.io import cells
from wattline.io.loading import LoadedTable
from wattline.io.tables import open_table, plain_name
from wattline.io.times import DAY_S, TimeReader

MAX_ROWS = 5_000_000
"""Bounds memory. Chosen to admit the stop times of a large city's GTFS feed."""


class Sheet(LoadedTable):
    """A table with known columns, in which a bad cell or a broken line is an error. Empty rows are dropped.

    Args:
        path: A CSV, xlsx, Parquet or JSON Lines file.
        columns: The columns to read, each with its other accepted spellings.
        required: Those of them that must be there.
        name: What error messages call the file, if not its path.
        mapped: For some columns, the name that the user gave. Each must be there.
        cure: A sentence that ends the message about a missing column.
    """

    def __init__(
        self,
        path: Path,
        columns: Mapping[str, tuple[str, ...]],
        required: Collection[str],
        name: str | None = None,
        *,
        mapped: Mapping[str, str] | None = None,
        cure: str = "",
    ) -> None:
        name, mapped = name or str(path), mapped or {}
        spellings = {column: [plain_name(one) for one in (column, *others)] for column, others in columns.items()}
        spellings |= {column: [plain_name(own)] for column, own in mapped.items()}
        table = open_table(path, lambda names: all(names & set(spellings[column]) for column in required))
        header = set(map(plain_name, table.header))
        found = {column: next(filter(header.__contains__, own), None) for column, own in spellings.items()}
        for column in (*required, *mapped):
            if not found[column]:
                hint = did_you_mean(sought := mapped.get(column, column), table.header)
                raise WattlineError(
                    f"{name}: no column {sought!r}. It needs {', '.join(required)}.{hint} {cure}".strip()
                )
        self.spelling = {column: plain for column, plain in found.items() if plain}
        """For each column that is there, the plain name that it goes by."""

        super().__init__(table, self.spelling, name, MAX_ROWS, skip_broken=False)
        self.keep(np.any([self.words(column) != "" for column in self.spelling], axis=0))
        # A column of whole numbers cannot show by itself that its 1.200 is over a thousand.
        has_commas = self._comma_likely and any(map(cells.has_decimal_commas, self._columns.values()))
        self._decimal = "," if has_commas else None

    def place(self, row: int) -> str:
        """Return the file and line of the row with the index `row`, for an error message."""
        return f"{self.name}, line {self.lines[row]}"

    def refuse(self, faulty: Array, reason: str) -> None:
        """Raise a `WattlineError` that gives `reason` and the first line where the mask `faulty` is true, if any."""
        for row in np.flatnonzero(faulty).tolist():
            raise WattlineError(f"{self.place(row)}: {reason}.")

    def words(self, column: str) -> Array:
        """Return `column` as strings, with '' for a blank or where there is no such column."""
        if column not in self._columns or not len(self):
            return np.full(len(self), "", object)
        words, which = cells.distinct_words(self._columns[column])
        self.refuse(np.array(["\ufffd" in word for word in words])[which], "not UTF-8 text; save the file as UTF-8")
        return np.array(words, object)[which]

    def filled_words(self, column: str) -> Array:
        """Return `column` as strings. A blank is an error."""
        words = self.words(column)
        self.refuse(words == "", f"{column} is empty")
        return words

    def loose_numbers(self, column: str) -> Array:
        """Return `column` as floats, with NaN for a blank and infinity for any other cell that is not a number."""
        if column not in self._columns or not len(self):
            return np.full(len(self), np.nan)
        place = f"{self.name}, column {column}"
        return cells.numbers(
            self._columns[column], place, unreadable=np.inf, decimal=self._decimal, comma_likely=self._comma_likely
        )

    def numbers(self, column: str, low: float, high: float, *, blank: float | None = np.nan) -> Array:
        """Return `column` as floats from `low` to `high`. A blank becomes `blank`, or is an error if that is None."""
        values = self.loose_numbers(column)
        faulty = (values < low) | (values > high) | (np.isnan(values) & (blank is None))
        self.refuse(faulty, f"{column} must be a number from {low:g} to {high:g}")
        return values if blank is None else np.where(np.isnan(values), blank, values)

    def times(self, column: str, zone: str) -> Array:
        """Return `column` as Unix seconds, or NaN where it holds no time. Times with no offset are in `zone`."""
        if column not in self._columns or not len(self):
            return np.full(len(self), np.nan)
        place = f"{self.name}, column {column}"
        return cells.unix_seconds(self._columns[column], TimeReader(zone, place=place), place)

    def days(self, column: str) -> Array:
        """Return the dates in `column` as days since 1970, with NaN for a blank. Anything else is an error."""
        words = self.words(column)
        as_written = [re.sub(r"^(\d{4}-\d\d-\d\d)[T ].*", r"\1", word) for word in words]
        days = TimeReader("UTC", place=f"{self.name}, column {column}").read(as_written) // DAY_S
        self.refuse(np.isnan(days) & (words != ""), f"{column} cannot be read; write it as 2024-01-31")
        return days

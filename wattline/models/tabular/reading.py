"""Any table's columns, each read as what its cells look like."""

import re
from collections import Counter
from collections.abc import Callable, Collection
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wattline.arrays import Array
from wattline.config import Layout
from wattline.errors import WattlineError, did_you_mean
from wattline.io import cells
from wattline.io.loading import LoadedTable
from wattline.io.tables import Table, frame_table, open_table, plain_name
from wattline.io.times import TimeReader, from_digits

if TYPE_CHECKING:
    import pandas as pd

Source: TypeAlias = "Path | pd.DataFrame"
Kind = Literal["number", "duration", "time", "category"]

MAX_ROWS, MAX_COLUMNS = 1_000_000, 300

_MONTH = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
_DURATION = re.compile(r"(?:(\d+) days?,? )?(\d+):(\d\d)(?::(\d\d(?:[.,]\d+)?))?")
_SHAPES: dict[Kind, re.Pattern[str]] = {
    "duration": _DURATION,
    "time": re.compile(rf"\d{{1,4}}([-/.])\d\d?\1\d{{1,4}}(\D.*)?|(?=.*\d\d.*\d\d).*\b({_MONTH})[a-z]*\b.*", re.I),
    "number": re.compile(r"[-+(\u2212]?[\d.,][\d\s.,'\u2019]*(e[-+]?\d+)?[)-]?", re.I),
}
_WITH_UNIT = re.compile(r"([$€£¥])\s*-?\d[\d.,]*|-?\d[\d.,]*\s*([^\d\s.,]{1,6})")
_FEW_WORDS = 12
_MOST_OF_THE_CELLS = 0.9
_TIME_WORDS = {"time", "timestamp", "date", "datetime", "start", "end", "departure", "arrival"}
_DATE_DIGITS = (1971_01_01, 2199_12_31)
_UNIX_RANGES = ((6e8, 4e9), (6e11, 4e12))


def words_of(name: str) -> list[str]:
    """`busNumber_ID` is bus, number and id."""
    return [word.casefold() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\dA-Z_]+|\d+", name)]


def common_spelling(name: str) -> str:
    """For tables that must agree on their names."""
    return "_".join(re.findall(r"[^\W_]+", name)).casefold()


class TypedTable(LoadedTable):
    """A whole table, by its columns' own names. A file's empty rows are dropped, and broken ones counted."""

    def __init__(
        self,
        source: Source,
        wanted: Collection[str],
        layout: Layout,
        zone: str,
        spell: Callable[[str], str] = str.strip,
    ) -> None:
        self.zone, self._layout = zone, layout
        table = _open(source, lambda names: names >= set(map(plain_name, wanted)), layout.encoding)
        self.title = table.name
        self._names = {plain_name(name): spell(name) for name in table.header if plain_name(name)}
        if len(self._names) > MAX_COLUMNS:
            raise WattlineError(f"{self.title}: has more than {MAX_COLUMNS} columns.")
        if len(missing := [name for name in wanted if not self.has(name)]) > 1:
            raise WattlineError(f"{self.title}: lacks the columns {', '.join(missing)}.")
        for name in missing:
            self.spelling(name)

        columns = {name: plain for plain, name in self._names.items()}
        super().__init__(table, columns, self.title, MAX_ROWS, skip_broken=True)
        if isinstance(source, Path):
            self.keep(~np.all([np.asarray(column.is_null()) for column in self._columns.values()], axis=0))

    @property
    def names(self) -> list[str]:
        return list(self._columns)

    def has(self, *names: str) -> bool:
        return all(plain_name(name) in self._names for name in names)

    def spelling(self, name: str) -> str:
        """The table's own name for a column."""
        if not self.has(name):
            known = list(self._names.values())
            hint = did_you_mean(name, known) or f" It has {', '.join(known[:40])[:600]}."
            raise WattlineError(f"{self.title}: no column {name!r}.{hint}")
        return self._names[plain_name(name)]

    def kind(self, name: str) -> Kind:
        column = self._columns[self.spelling(name)]
        if pa.types.is_duration(column.type):
            return "duration"
        sample = _sample(column)
        enough = _MOST_OF_THE_CELLS * len(sample)
        for kind, shape in _SHAPES.items():
            if sum(shape.fullmatch(word) is not None for word in sample) >= enough:
                return "time" if kind == "number" and self._counts_time(name) else kind
        # Numbers with a unit, or with a word such as "unknown" in place of some.
        others = {word for word in sample if not _SHAPES["number"].fullmatch(word)}
        return "number" if len(set(sample)) > _FEW_WORDS and (len(others) <= 3 or _unit_of(column)) else "category"

    def read(self, name: str, kind: Kind) -> Array:
        """Floats, with NaN for a blank and infinity for an unreadable cell; or words, with '' for a blank.

        Durations are in hours, and times in Unix seconds.
        """
        column, place = self._columns[self.spelling(name)], f"{self.title}, column {name!r}"
        if kind == "number":
            options: dict[str, Any] = {"decimal": self._layout.decimal, "comma_likely": self._comma_likely}
            if unit := _unit_of(column):
                column = pc.replace_substring(column.cast(pa.string()), unit, "")
            return cells.numbers(column, place, unreadable=np.inf, **options)
        if pa.types.is_duration(column.type):
            return column.to_numpy(zero_copy_only=False) / np.timedelta64(1, "h")
        words, which = cells.distinct_words(column)
        if kind == "duration":
            return np.array(list(map(_hours, words)), float)[which]
        text = np.array(words, object)[which]
        if kind == "category":
            return text
        time_format = self._layout.time_format
        reader = TimeReader(self._layout.timezone or self.zone, time_format, place)
        seconds = cells.unix_seconds(column, reader, place, has_format=time_format is not None)
        if _median_within(seconds, *cells.SPREADSHEET_DAYS):
            seconds = cells.from_spreadsheet(seconds, reader.zone)
        elif _median_within(seconds, *_DATE_DIGITS):
            seconds = from_digits(seconds * 1e6, reader.zone)
        return np.where(np.isnan(seconds) & (text != ""), np.inf, seconds)

    def _counts_time(self, name: str) -> bool:
        """As Unix time, a spreadsheet's days or 20240131. An `odometer_start` could pass, but for its name."""
        words = set(words_of(name))
        ranges = [
            *_UNIX_RANGES * bool(words & _TIME_WORDS),
            *[cells.SPREADSHEET_DAYS, _DATE_DIGITS] * (words <= _TIME_WORDS),
        ]
        if not ranges:
            return False
        values = self.read(name, "number")
        return any(_median_within(values, *one) for one in ranges)


def _sample(column: Any) -> list[str]:
    words, which = cells.distinct_words(column.take(np.arange(0, len(column), len(column) // 2000 + 1)))
    return [words[index] for index in which.tolist() if words[index]]


def _unit_of(column: Any) -> str | None:
    """One that nearly every cell has."""
    sample = _sample(column)
    units = Counter(found[1] or found[2] for word in sample if (found := _WITH_UNIT.fullmatch(word)))
    return next((unit for unit, count in units.items() if count >= _MOST_OF_THE_CELLS * len(sample)), None)


def _median_within(values: Array, low: float, high: float) -> bool:
    known = values[np.isfinite(values)]
    return len(known) > 0 and bool(low < np.median(known) < high)


def _open(source: Source, is_header: Callable[[set[str]], bool], encoding: str) -> Table:
    if isinstance(source, Path):
        return open_table(source, is_header, encoding)
    if source.index.dtype.kind == "M":
        source = source.reset_index(names=source.index.name or "time", allow_duplicates=True)
    return frame_table("The DataFrame", source)


def _hours(word: str) -> float:
    if not (found := _DURATION.fullmatch(word)):
        return np.inf if word else np.nan
    days, hours, minutes, seconds = (float(part.replace(",", ".")) for part in found.groups("0"))
    return 24 * days + hours + minutes / 60 + seconds / 3600

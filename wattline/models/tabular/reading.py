"""Reading any table for the learners, with each column's kind inferred from its cells."""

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
from wattline.io.folders import folder_table
from wattline.io.loading import LoadedTable
from wattline.io.tables import Table, frame_table, open_table, plain_name
from wattline.io.times import TimeReader, from_digits

if TYPE_CHECKING:
    import pandas as pd

Source: TypeAlias = "Path | pd.DataFrame"
Kind = Literal["number", "duration", "time", "category"]

MAX_ROWS, MAX_COLUMNS = 1_000_000, 300
"""Chosen to bound memory and training time, since the table is held whole."""

_MONTH = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
_DURATION = re.compile(r"(?:(\d+) days?,? )?(\d+):(\d\d)(?::(\d\d(?:[.,]\d+)?))?")
_SHAPES: dict[Kind, re.Pattern[str]] = {
    "duration": _DURATION,
    "time": re.compile(rf"\d{{1,4}}([-/.])\d\d?\1\d{{1,4}}(\D.*)?|(?=.*\d\d.*\d\d).*\b({_MONTH})[a-z]*\b.*", re.I),
    "number": re.compile(r"[-+(\u2212]?[\d.,][\d\s.,'\u2019]*(e[-+]?\d+)?[)-]?", re.I),
}
_WITH_UNIT = re.compile(r"([$€£¥])\s*-?\d[\d.,]*|-?\d[\d.,]*\s*([^\d\s.,]{1,6})")
_FEW_WORDS = 12
"""A mixed column with no more distinct values than this is a category. Chosen to admit the twelve months."""
_MOST_OF_THE_CELLS = 0.9
"""The share of sampled cells that must have one form. Chosen so that a few typing errors change nothing."""
_TIME_WORDS = {"time", "timestamp", "date", "datetime", "start", "end", "departure", "arrival"}
_DATE_DIGITS = (1971_01_01, 2199_12_31)
"""Dates written as YYYYMMDD, over the years that `from_digits` reads."""
_UNIX_RANGES = ((6e8, 4e9), (6e11, 4e12))
"""Unix seconds, and milliseconds, from 1989 to 2096. Chosen to exclude most counts and meter readings."""


def words_of(name: str) -> list[str]:
    """Return the words in a column's `name`, in lower case.

    >>> words_of("busNumber_ID")
    ['bus', 'number', 'id']
    """
    return [word.casefold() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\dA-Z_]+|\d+", name)]


def common_spelling(name: str) -> str:
    """Return a column's `name` in lower case with underscores, so that several clients' tables agree on it."""
    return "_".join(re.findall(r"[^\W_]+", name)).casefold()


class TypedTable(LoadedTable):
    """A whole table whose columns' kinds are inferred. A file's empty rows are dropped, and broken lines listed.

    Args:
        source: A file, a folder of like files, or a DataFrame.
        wanted: Columns that must be there. The header is the first line that has them.
        layout: The encoding, the decimal mark, and the format and zone of times.
        zone: The zone of times that carry no offset, unless `layout` gives one.
        spell: Gives the name by which each column of the header is known here.

    >>> import pandas as pd
    >>> table = TypedTable(pd.DataFrame({"Took": ["1:30", "0:45"]}), ["took"], Layout(), "UTC")
    >>> table.kind("took"), table.read("took", "duration").tolist()
    ('duration', [1.5, 0.75])
    """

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
        """The columns' names, in the table's order."""
        return list(self._columns)

    def has(self, *names: str) -> bool:
        """Return whether the table has all these `names`, ignoring case, spacing and punctuation."""
        return all(plain_name(name) in self._names for name in names)

    def spelling(self, name: str) -> str:
        """Return the table's own spelling of the column `name`, or raise a `WattlineError` if it has none."""
        if not self.has(name):
            known = list(self._names.values())
            hint = did_you_mean(name, known) or f" It has {', '.join(known[:40])[:600]}."
            raise WattlineError(f"{self.title}: no column {name!r}.{hint}")
        return self._names[plain_name(name)]

    def kind(self, name: str) -> Kind:
        """Infer from a sample of its cells whether the column `name` holds numbers, durations, times or categories."""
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
        """Return the column `name`, read as this `kind`.

        Categories are strings, with '' for a blank. The rest are floats, with NaN for a blank and infinity for an
        unreadable cell. Durations are in hours, and times in Unix seconds.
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
        """Whether a numeric column holds Unix time, a spreadsheet's days or dates such as 20240131.

        Its name must suggest a time too, or a column such as `odometer_start` could pass.
        """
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
    """The unit or currency sign that nearly every cell has, if there is one."""
    sample = _sample(column)
    units = Counter(found[1] or found[2] for word in sample if (found := _WITH_UNIT.fullmatch(word)))
    return next((unit for unit, count in units.items() if count >= _MOST_OF_THE_CELLS * len(sample)), None)


def _median_within(values: Array, low: float, high: float) -> bool:
    known = values[np.isfinite(values)]
    return len(known) > 0 and bool(low < np.median(known) < high)


def _open(source: Source, is_header: Callable[[set[str]], bool], encoding: str) -> Table:
    if isinstance(source, Path):
        return (folder_table if source.is_dir() else open_table)(source, is_header, encoding)
    if source.index.dtype.kind == "M":
        source = source.reset_index(names=source.index.name or "time", allow_duplicates=True)
    return frame_table("The DataFrame", source)


def _hours(word: str) -> float:
    if not (found := _DURATION.fullmatch(word)):
        return np.inf if word else np.nan
    days, hours, minutes, seconds = (float(part.replace(",", ".")) for part in found.groups("0"))
    return 24 * days + hours + minutes / 60 + seconds / 3600

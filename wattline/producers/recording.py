"""One table of telemetry, read as records."""

import re
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from wattline.arrays import Array
from wattline.errors import WattlineError
from wattline.io import cells
from wattline.io.tables import Chunk, Table, plain_name
from wattline.io.times import DAY_S, TimeReader, from_digits
from wattline.producers.excursions import RowOrder, Run
from wattline.producers.known_layouts import KNOWN
from wattline.producers.layouts import ColumnMapping
from wattline.producers.ordering import TimeSpans, sorted_on_disk
from wattline.producers.positions import from_gcj02, split_positions
from wattline.schemas.rejections import Rejection
from wattline.telemetry.cleaning import UNREADABLE, refuse, refuse_future
from wattline.telemetry.records import MAX_NAME_LENGTH, Records, quoted
from wattline.telemetry.signals import COLUMN, LATITUDE, LONGITUDE, WIDTH

_LISTED_COLUMNS = 100
"""Chosen to keep a description readable."""


def nominal_start(name: str) -> float:
    """Return a start, in Unix seconds, for the file called `name` that has no dates.

    It is a Monday, one week later for each step in names like A01, A02, B01. It depends on the name alone, so that a
    file lands on the same date in every run.
    """
    serial = re.search(r"([A-Z]?)(\d+)\D*$", Path(name).name)
    week = 100 * max(ord(serial[1] or "A") - ord("A"), 0) + int(serial[2]) if serial else 0
    return datetime(2000, 1, 3, tzinfo=UTC).timestamp() + week % 1000 * 7 * DAY_S


class Recording:
    """Reads one table as records.

    Args:
        table: The open table.
        mapping: Which of its columns holds each signal.
        fleet_zone: The zone of times that carry no offset, unless the layout gives one.
    """

    def __init__(self, table: Table, mapping: ColumnMapping, fleet_zone: str | None) -> None:
        self.name = table.name
        self.share_read = 0.0
        self._table = table
        self._mapping = mapping
        self._layout = mapping.layout
        self.zone = self._layout.timezone or fleet_zone or mapping.zone or "UTC"
        self._times = TimeReader(self.zone, self._layout.time_format, table.name)
        self._soc_scale: float | None = None

    @property
    def time_spans(self) -> TimeSpans:
        """The recording's start, its vehicles, and whether it is in order."""
        return self._first_pass[0]

    @cached_property
    def _first_pass(self) -> tuple[TimeSpans, RowOrder]:
        """What the time and vehicle columns show by themselves."""
        time_spans, row_order = TimeSpans(), RowOrder()
        for chunk in self._table.chunks(self._mapping.key_columns()):
            seconds, vehicles = self._seconds(chunk), self._vehicles(chunk)
            seconds = np.where(seconds > time.time() + DAY_S, np.nan, seconds)
            time_spans.add(*vehicles, seconds)
            row_order.add(*vehicles, seconds, chunk.lines)
        return time_spans, row_order

    def read(self, *, across_vehicles: bool = False) -> Iterator[Records]:
        """Yield batches with each vehicle's records in time order or, if `across_vehicles`, all records."""
        is_ordered = self.time_spans.in_order if across_vehicles else self.time_spans.in_order_by_vehicle
        return self._chunks() if is_ordered else sorted_on_disk(self._chunks())

    def describe(self) -> dict[str, Any]:
        """Return what `wattline inspect` shows: the layout, the zone, the columns used or not, and clock jumps."""
        names = self.columns
        sources = {name: source.column for name, source in self._mapping.sources.items()}
        return {
            "name": self.name,
            "layout": self._mapping.title,
            "timezone": self._times.zone,
            "columns": {name: column.column for name, column in sources.items() if plain_name(column.column) in names},
            "unused_columns": self.unused_columns[:_LISTED_COLUMNS],
            "clock_jumps": self._first_pass[1].clock_jumps,
        }

    @property
    def columns(self) -> set[str]:
        """The plain names of the table's columns."""
        return set(map(plain_name, self._table.header))

    @property
    def unused_columns(self) -> list[str]:
        """The columns that are not read."""
        used = {"", *self._mapping.columns()}
        return [name for name in self._table.header if plain_name(name) not in used or "\ufffd" in name[:1]]

    @property
    def is_mapped(self) -> bool:
        """Whether the settings or a known layout chose the columns, so that leaving some out is no surprise."""
        return self._mapping.title in ("mapped", *KNOWN)

    def _chunks(self) -> Iterator[Records]:
        excursions = self._first_pass[1].excursions()
        for chunk in self._table.chunks(self._mapping.columns()):
            self.share_read = chunk.share_read
            yield _without_excursions(self._records(chunk), excursions).in_time_order()

    def _records(self, chunk: Chunk) -> Records:
        name = self._table.name
        # Filled a signal at a time, so laid out that way until it is full.
        by_signal = np.full((WIDTH, len(chunk.lines)), np.nan)
        ids, which = self._vehicles(chunk)
        records = Records.build(np.array(ids, object)[which], self._seconds(chunk), name, chunk.lines, by_signal.T)
        for signal, source in self._mapping.sources.items():
            column = chunk.columns.get(plain_name(source.column.column))
            if column is None or not len(column):
                continue
            if signal == "route_id":
                words, which = cells.distinct_words(column)
                values = records.labels.keys_of([word[:MAX_NAME_LENGTH] for word in words])[which]
            elif signal == "charging":
                words, which = cells.distinct_words(column)
                yes = {word.lower() for word in source.column.true_values}
                flags = [word.lower() in yes if word else np.nan for word in words]
                values = np.array(flags, float)[which]
            else:
                values = source.converted(self._numbers(chunk, source.column.column), signal, records.labels)
            by_signal[COLUMN[signal]] = values
        self._scale_soc(by_signal[COLUMN["soc_pct"]])
        self._convert_positions(chunk, by_signal[LATITUDE], by_signal[LONGITUDE])
        records.values = np.ascontiguousarray(by_signal.T)

        untimed = ~np.isfinite(records.time)
        if untimed.any():
            records = records[~(untimed & np.isnan(records.values).all(axis=1) & self._no_time_cell(chunk))]
        records.rejected = [
            Rejection(reason="malformed", detail=fault, source=name, position=line, record=quoted(text))
            for line, fault, text in chunk.broken
        ]
        detail = f"column {self._layout.time!r} holds no time that can be read; see layout.time_format"
        records = refuse(records, ~np.isfinite(records.time), "bad_time", detail)
        return refuse_future(records, time.time())

    def _scale_soc(self, soc: Array) -> None:
        """Turn fractions into percent, in place. A file has fractions if its first chunk of SOC never passes 1."""
        is_reading = (soc > 0) & (soc <= 100)
        if self._soc_scale is None and is_reading.any():
            self._soc_scale = 100 if soc[is_reading].max() <= 1 and self._mapping.sources["soc_pct"].scale == 1 else 1
        soc[is_reading] = (soc[is_reading] * (self._soc_scale or 1)).round(9)

    def _convert_positions(self, chunk: Chunk, latitude: Array, longitude: Array) -> None:
        column = chunk.columns.get(plain_name(self._layout.position or ""))
        if self._layout.position and column is not None and len(column):
            words, which = cells.distinct_words(column)
            pairs = split_positions(words, longitude_first=self._layout.longitude_first, unreadable=UNREADABLE)
            latitude[:], longitude[:] = pairs[which].T
        if self._layout.datum == "gcj02":
            latitude[:], longitude[:] = from_gcj02(latitude, longitude)

    def _numbers(self, chunk: Chunk, column: str) -> Array:
        return cells.numbers(
            chunk.columns[plain_name(column)],
            f"{self._table.name}, column {column!r}",
            unreadable=UNREADABLE,
            decimal=self._layout.decimal,
            comma_likely=chunk.decimal_comma_likely,
        )

    def _no_time_cell(self, chunk: Chunk) -> Array:
        column = chunk.columns.get(plain_name(self._layout.time))
        if column is None:
            return np.ones(len(chunk.lines), bool)
        words, which = cells.distinct_words(column)
        return np.array([not word for word in words])[which]

    def _seconds(self, chunk: Chunk) -> Array:
        column = chunk.columns.get(plain_name(self._layout.time))
        if column is None or not len(column):
            return np.full(len(chunk.lines), np.nan)
        if self._layout.relative_time:
            return nominal_start(self._table.name) + self._numbers(chunk, self._layout.time)
        if self._layout.year:
            digits = self._numbers(chunk, self._layout.time)
            return from_digits(digits + (digits < 1e10) * self._layout.year * 1e10, self._times.zone)
        if self._layout.date and (dates := chunk.columns.get(plain_name(self._layout.date))) is not None:
            column = cells.joined(dates, column)
        place = f"{self._table.name}, column {self._layout.time!r}"
        return cells.unix_seconds(column, self._times, place, has_format=self._layout.time_format is not None)

    def _vehicles(self, chunk: Chunk) -> tuple[list[str], Array]:
        """The distinct ids, and each row's index among them."""
        column = chunk.columns.get(plain_name(self._layout.vehicle_id))
        if column is None or not len(column):
            return [self._mapping.vehicle or ""], np.zeros(len(chunk.lines), np.int32)
        words, which = cells.distinct_words(column)
        garbled = np.array(["\ufffd" in word for word in words])[which]
        if garbled.mean() > 0.01:
            raise WattlineError(
                f"{self._table.name}, line {chunk.lines[garbled.argmax()]}: the vehicle id is not "
                f"{self._layout.encoding.removesuffix('-sig')} text. Set layout.encoding, such as 'cp1252'."
            )
        usable = [word if len(word) <= MAX_NAME_LENGTH and "\ufffd" not in word else "" for word in words]
        return usable, which


def _without_excursions(records: Records, excursions: list[tuple[str, Run]]) -> Records:
    """Reject the rows of `excursions` from `records`, which are still in the order of their file."""
    lines, is_wild = records.origin[:, 1].copy(), np.zeros(len(records), bool)
    for vehicle, run in excursions:
        rows = slice(*lines.searchsorted([run.first_line, run.last_line + 1]))
        is_wild[rows] |= records.vehicle[rows] == vehicle
    return refuse(records, is_wild, "wild_time", "the clock leapt away from the rows around it, and came back")

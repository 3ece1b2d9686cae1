"""One table of telemetry, read as records."""

import re
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path

import numpy as np

from wattline import cells
from wattline.errors import WattlineError
from wattline.kernels import Array
from wattline.producers.layouts import Mapping
from wattline.producers.ordering import Outline, sorted_on_disk
from wattline.tables import Chunk, Table, plain_name
from wattline.telemetry.cleaning import SENTINEL, UNREADABLE, refuse, refuse_future
from wattline.telemetry.records import MAX_NAME_LENGTH, Records, Rejection, quoted
from wattline.telemetry.signals import COLUMN, WIDTH
from wattline.times import DAY_S, TimeReader


def nominal_start(name: str) -> float:
    """A date for a file that has none: a Monday, one week later for each step in names like A01, A02, B01.

    It depends on the name alone, so that a file lands on the same date in every run.
    """
    serial = re.search(r"([A-Z]?)(\d+)\D*$", Path(name).name)
    week = 100 * max(ord(serial[1] or "A") - ord("A"), 0) + int(serial[2]) if serial else 0
    return datetime(2000, 1, 3, tzinfo=UTC).timestamp() + week % 1000 * 7 * DAY_S


class Recording:
    def __init__(self, table: Table, mapping: Mapping, fleet_zone: str) -> None:
        self.name = table.name
        self.share_read = 0.0
        self._table = table
        self._mapping = mapping
        self._layout = mapping.layout
        self._times = TimeReader(self._layout.timezone or fleet_zone, self._layout.time_format, table.name)

    @cached_property
    def outline(self) -> Outline:
        outline = Outline()
        for chunk in self._table.chunks([plain_name(self._layout.time), plain_name(self._layout.vehicle_id)]):
            seconds = self._seconds(chunk)
            outline.add(*self._vehicles(chunk), np.where(seconds > time.time() + DAY_S, np.nan, seconds))
        return outline

    def read(self, *, across_vehicles: bool = False) -> Iterator[Records]:
        """Chunks in which each vehicle's records are in time order, or all of them are."""
        is_ordered = self.outline.in_order if across_vehicles else self.outline.in_order_by_vehicle
        return self._chunks() if is_ordered else sorted_on_disk(self._chunks())

    def _chunks(self) -> Iterator[Records]:
        for chunk in self._table.chunks(self._mapping.columns()):
            self.share_read = chunk.share_read
            yield self._records(chunk).in_time_order()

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
                raw = self._numbers(chunk, source.column.column)
                # Scaling must not bring a sentinel into the range of true readings.
                is_mark = np.isin(raw, (SENTINEL, *source.column.missing))
                values = np.where(raw == UNREADABLE, UNREADABLE, raw * source.scale + source.offset)
                values[is_mark] = SENTINEL
            by_signal[COLUMN[signal]] = values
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

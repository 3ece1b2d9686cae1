"""Matching a layout to a file's columns."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from wattline.arrays import Array
from wattline.config import Column, Layout
from wattline.errors import WattlineError, did_you_mean
from wattline.io.tables import Table, plain_name
from wattline.producers.known_layouts import KNOWN
from wattline.producers.reshaping import found_in_name
from wattline.producers.time_columns import time_columns
from wattline.producers.vocabulary import is_chinese, may_mean_time, parse_heading
from wattline.telemetry.cleaning import SENTINEL, UNREADABLE
from wattline.telemetry.records import Labels
from wattline.telemetry.signals import COLUMN, CONVERSIONS, NAMES, SIGNALS

_GENERAL = {"decimal", "vehicle_from_name", "vehicle_from_folder", "vehicle_id", "year", "datum"}
"""The settings that apply to a known layout too."""
_DRAFT = "`wattline inspect` drafts a mapping."
_NOT_SIGNALS = ("time", "date", "vehicle_id", "position")


class UnknownLayoutError(WattlineError):
    """Files whose columns cannot be mapped to signals. It keeps their `tables`, to draft a mapping from.

    Its message is the `fault` and then the `cure`, which a draft takes the place of.
    """

    def __init__(self, fault: str, cure: str, tables: list[Table]) -> None:
        super().__init__(f"{fault} {cure}")
        self.fault, self.cure, self.tables = fault, cure, tables


@dataclass(frozen=True)
class SignalSource:
    """A signal's column, with the `scale` and `offset` that take its cells to the record's unit."""

    column: Column
    scale: float
    offset: float

    def converted(self, raw: Array, signal: str, labels: Labels) -> Array:
        """Return the `raw` numbers as values of `signal`. Routes become keys, which are added to `labels`."""
        if signal == "route_id":
            return labels.keys_of([None if np.isnan(value) else f"{value:g}" for value in raw.tolist()])
        if signal == "charging":
            return np.where(np.isnan(raw), np.nan, np.isin(np.char.mod("%g", raw), self.column.true_values))
        values = np.where(raw == UNREADABLE, UNREADABLE, raw * self.scale + self.offset)
        # Scaling must not bring a sentinel into the range of true readings.
        values[np.isin(raw, (SENTINEL, *self.column.missing))] = SENTINEL
        return values


@dataclass(frozen=True)
class ColumnMapping:
    """A layout as it applies to one file."""

    title: str
    """The name of a known layout, or `mapped`, `self-describing` or `native`."""
    layout: Layout
    sources: dict[str, SignalSource]
    vehicle: str | None
    """The id of every row, where the file has no column for it."""
    zone: str | None = None
    """The time zone that the headers imply. It applies if the settings give none."""

    def key_columns(self) -> list[str]:
        """Return the plain names of the time, date and vehicle columns."""
        return [plain_name(name) for name in (self.layout.time, self.layout.date, self.layout.vehicle_id) if name]

    def columns(self) -> list[str]:
        """Return the plain names of every column to read."""
        names = [self.layout.position or "", *(source.column.column for source in self.sources.values())]
        return list(dict.fromkeys([*self.key_columns(), *filter(None, map(plain_name, names))]))


def _recognised(names: set[str]) -> str | None:
    for title, layout in KNOWN.items():
        present = sum(plain_name(column.column) in names for column in layout.signals.values())
        if plain_name(layout.time) in names and present >= 2:
            return title
    return None


def is_header(names: set[str], configured: Layout) -> bool:
    """Return whether a line with these plain `names` is a header: it names a time, in `configured` or a usual way."""
    return plain_name(configured.time) in names or any(map(may_mean_time, names)) or _recognised(names) is not None


def map_columns(table: Table, configured: Layout) -> ColumnMapping:
    """Decide which column of a table holds each signal: by the settings, else a known layout, else the headings.

    Args:
        table: The open table. Only its name and header are used.
        configured: The layout in the settings.

    Returns:
        The mapping for this table.

    Raises:
        UnknownLayoutError: If the time, the vehicle or a mapped column is missing, or no signal is found.
        WattlineError: If a heading is ambiguous, or a unit is unknown.
    """
    names = set(map(plain_name, table.header))
    found = ", ".join(repr(name[:40]) for name in table.header[:12]) + (", ..." if len(table.header) > 12 else "")

    def unknown(fault: str, cure: str) -> WattlineError:
        return UnknownLayoutError(f"{table.name}: {fault}", encoding_advice(table.header) or cure, [table])

    def missing(column: str, cure: str) -> WattlineError:
        hint = did_you_mean(column, table.header)
        return unknown(f"no column {column!r} among {found or 'none'}.{hint}", cure)

    if {"tripid", "predictedkw"} <= names:
        raise WattlineError(f"{table.name}: this is a replay's output, not a recording.")
    is_mapped = bool(configured.signals) and plain_name(configured.time) in names
    title = None if is_mapped else _recognised(names)
    layout = configured
    if title:
        shared = configured.model_fields_set & _GENERAL
        layout = KNOWN[title].model_copy(update={name: getattr(configured, name) for name in shared})
    if title in (None, "SCUT"):
        layout = _with_headings(layout, table)
    if plain_name(layout.time) not in names:
        raise missing(layout.time, "Name the time column in layout.time in a --config file. " + _DRAFT)
    if not title:
        named = {f"signals.{signal}": column.column for signal, column in configured.signals.items()}
        named = {} if configured.has_file_per_signal else named | {"position": configured.position or ""}
        for setting, column in (named | {"date": configured.date}).items():
            if column and plain_name(column) not in names:
                raise missing(column, f"Correct layout.{setting}.")

    vehicle = None
    if plain_name(layout.vehicle_id) not in names:
        if layout.vehicle_from_name is None and not layout.vehicle_from_folder:
            raise missing(layout.vehicle_id, f"Set layout.vehicle_id, or layout.vehicle_from_name = '^[^.]+'. {_DRAFT}")
        vehicle = _vehicle_of(table.name, layout)

    columns = {name: Column(column=name) for name in NAMES} | layout.signals
    has_position = layout.position and plain_name(layout.position) in names
    if not (has_position or any(plain_name(column.column) in names for column in columns.values())):
        cure = f"Map them under [layout.signals] in a --config file. {_DRAFT}"
        raise unknown(f"none of its columns ({found}) is a known signal.", cure)
    title = title or ("mapped" if is_mapped else "self-describing" if layout.signals else "native")
    sources = {name: source_of(name, column) for name, column in columns.items()}
    return ColumnMapping(title, layout, sources, vehicle, "Asia/Shanghai" if is_chinese(table.header) else None)


def _with_headings(layout: Layout, table: Table) -> Layout:
    """Fill in what the layout leaves open from headers such as "Speed [mph]" and "总电流"."""
    names, signals = set(map(plain_name, table.header)), dict(layout.signals)
    keys: dict[str, str | None] = {}
    claimed = {plain_name(column.column) for column in signals.values()}
    for header in table.header:
        if not (heading := parse_heading(header)) or plain_name(header) in claimed:
            continue
        meaning, unit = heading
        if meaning in _NOT_SIGNALS:
            if (
                plain_name(getattr(layout, meaning) or "") not in names - {""}
                and meaning not in layout.model_fields_set
            ):
                keys.setdefault(meaning, header)
        elif meaning not in layout.signals and plain_name(meaning) not in names:
            if meaning in signals:
                raise WattlineError(
                    f"{table.name}: both {signals[meaning].column!r} and {header!r} could be {meaning}. "
                    f"Choose one in layout.signals.{meaning}."
                )
            if unit and SIGNALS[COLUMN[meaning]].unit and not fitting_unit(meaning, unit):
                raise WattlineError(
                    f"{table.name}: the unit in {header!r} is not known. Map it in layout.signals.{meaning}."
                )
            signals[meaning] = Column(column=header, unit=fitting_unit(meaning, unit))
    if "date" in keys and "time" not in keys and plain_name(layout.time) not in names:
        keys["time"] = keys.pop("date")
    times = [name for name in table.header if (one := parse_heading(name)) and one.meaning in ("time", "date")]
    if len(times) > 1 and not layout.model_fields_set & {"time", "date"}:
        # The headings can mislead: a column called "timestamp" may hold only dates.
        likeliest = plain_name(keys.get("time") or layout.time)
        times.sort(key=lambda name: plain_name(name) != likeliest)
        if found := time_columns(table, times):
            keys["time"], keys["date"] = found
    if "latitude" in signals or "latitude" in names:
        keys.pop("position", None)
    position = plain_name(keys.get("position") or "")
    is_longitude_first = layout.longitude_first or position.startswith(("lon", "lng", "经"))
    return layout.model_copy(update={**keys, "signals": signals, "longitude_first": is_longitude_first})


def _vehicle_of(name: str, layout: Layout) -> str:
    if not layout.vehicle_from_folder:
        return found_in_name(name, layout.vehicle_from_name or "", "vehicle_from_name")
    folder = os.path.abspath(Path(name).parent).removesuffix(".zip")  # noqa: PTH100 - a link keeps its own name
    return found_in_name(folder, layout.vehicle_from_name or ".*", "vehicle_from_name")


def encoding_advice(names: list[str]) -> str:
    """Return a sentence that names the encoding setting if any of these column `names` is garbled, or else ''."""
    is_garbled = any("\ufffd" in name for name in names)
    return "Its header is in another encoding: set layout.encoding, such as 'gb18030' or 'cp1252'." * is_garbled


def fitting_unit(signal: str, unit: str | None) -> str | None:
    """Return `unit` if `signal` can be converted from it, and otherwise None."""
    own = SIGNALS[COLUMN[signal]].unit if signal in COLUMN else None
    return unit if own and unit in (own, *CONVERSIONS.get(own, {})) else None


def source_of(name: str, column: Column) -> SignalSource:
    """Return the conversion from `column` to the signal `name`. An unknown signal or unit is a `WattlineError`.

    >>> source_of("power_kw", Column(column="P", unit="W", sign=-1)).scale
    -0.001
    """
    if name not in COLUMN:
        raise WattlineError(f"layout.signals: {name!r} is not a signal.{did_you_mean(name, NAMES)}")
    unit = SIGNALS[COLUMN[name]].unit
    units = {unit: (1.0, 0.0), **CONVERSIONS.get(unit, {})}
    if column.unit is not None and column.unit not in units:
        raise WattlineError(f"layout.signals.{name}: unknown unit {column.unit!r}; use {' or '.join(units)}.")
    scale, offset = units[column.unit or unit]
    return SignalSource(column, column.sign * scale * column.scale, column.sign * scale * column.offset + offset)

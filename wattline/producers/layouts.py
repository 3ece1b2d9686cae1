"""Matching a layout to a file's columns."""

import json
import logging
import re
import textwrap
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from wattline.arrays import Array
from wattline.config import Column, Layout
from wattline.errors import WattlineError, did_you_mean
from wattline.io.tables import Table, plain_name
from wattline.producers.known_layouts import KNOWN
from wattline.producers.vocabulary import is_chinese, may_mean_time, parse_heading
from wattline.telemetry.cleaning import SENTINEL, UNREADABLE
from wattline.telemetry.records import Labels
from wattline.telemetry.signals import COLUMN, CONVERSIONS, NAMES, SIGNALS

log = logging.getLogger(__name__)

_GENERAL = {"decimal", "vehicle_from_name", "vehicle_id", "year", "datum"}
"""The settings that apply to a known layout too."""
_NOT_SIGNALS = ("time", "date", "vehicle_id", "position")


class UnknownLayoutError(WattlineError):
    """A file whose columns cannot be mapped to signals. It keeps the `header`, to draft a mapping from."""

    def __init__(self, message: str, header: list[str]) -> None:
        super().__init__(message)
        self.header = header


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

    def missing(column: str, cure: str) -> WattlineError:
        hint = did_you_mean(column, table.header)
        return UnknownLayoutError(
            f"{table.name}: no column {column!r} among {found or 'none'}.{hint} {cure}", table.header
        )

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
        raise missing(layout.time, "Name the time column in layout.time in a --config file.")
    if not title:
        named = {f"signals.{signal}": column.column for signal, column in configured.signals.items()}
        for setting, column in (named | {"date": configured.date, "position": configured.position}).items():
            if column and plain_name(column) not in names:
                raise missing(column, f"Correct layout.{setting}.")

    vehicle = None
    if plain_name(layout.vehicle_id) not in names:
        if layout.vehicle_from_name is None:
            raise missing(layout.vehicle_id, "Set layout.vehicle_id, or layout.vehicle_from_name = '^[^.]+'.")
        vehicle = _vehicle_from_name(table.name, layout.vehicle_from_name)

    columns = {name: Column(column=name) for name in NAMES} | layout.signals
    if not (layout.position or any(plain_name(column.column) in names for column in columns.values())):
        cure = "Map them under [layout.signals] in a --config file; `wattline inspect` drafts one."
        raise UnknownLayoutError(f"{table.name}: none of its columns ({found}) is a known signal. {cure}", table.header)
    title = title or ("mapped" if is_mapped else "self-describing" if layout.signals else "native")
    sources = {name: source_of(name, column) for name, column in columns.items()}
    mapping = ColumnMapping(title, layout, sources, vehicle, "Asia/Shanghai" if is_chinese(table.header) else None)
    if title not in KNOWN and not is_mapped:
        for name in table.header:
            if name.strip() and plain_name(name) not in mapping.columns():
                log.warning("%s: ignoring the unknown column %r.%s", table.name, name, did_you_mean(name, NAMES))
    return mapping


def _with_headings(layout: Layout, table: Table) -> Layout:
    """Fill in what the layout leaves open from headers such as "Speed [mph]" and "总电流"."""
    names, signals = set(map(plain_name, table.header)), dict(layout.signals)
    keys: dict[str, str] = {}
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
    if "latitude" in signals or "latitude" in names:
        keys.pop("position", None)
    is_longitude_first = layout.longitude_first or plain_name(keys.get("position", "")).startswith(("lon", "lng", "经"))
    return layout.model_copy(update={**keys, "signals": signals, "longitude_first": is_longitude_first})


def fitting_unit(signal: str, unit: str | None) -> str | None:
    """Return `unit` if `signal` can be converted from it, and otherwise None."""
    own = SIGNALS[COLUMN[signal]].unit if signal in COLUMN else None
    return unit if own and unit in (own, *CONVERSIONS.get(own, {})) else None


def draft_mapping(header: list[str]) -> str:
    """Return a `[layout]` in TOML for this `header`, with the columns that are not recognised left in comments."""
    known = {heading.meaning: (name, heading.unit) for name in reversed(header) if (heading := parse_heading(name))}
    text = partial(json.dumps, ensure_ascii=False)
    lines = ["[layout]", f"time = {text(known.get('time', header)[0])}" + ("" if "time" in known else "  # a guess")]
    lines += [f"{key} = {text(known[key][0])}" for key in _NOT_SIGNALS[1:] if key in known]
    if "vehicle_id" not in known:
        lines.append("vehicle_from_name = '^[^.]+'  # the file's name; or vehicle_id = \"COLUMN\"")
    lines += ["", "[layout.signals]"]
    for signal, (name, unit) in reversed(known.items()):
        if signal in COLUMN:
            unit = fitting_unit(signal, unit) or SIGNALS[COLUMN[signal]].unit
            lines.append(f"{signal} = {{ column = {text(name)}, unit = {text(unit)} }}")
    used = {known.get("time", header)[0], *(name for name, _ in known.values())}
    lines += [
        f"# SIGNAL = {{ column = {text(name)}, sign = 1 }}" for name in header if name.strip() and name not in used
    ]
    return "\n".join(
        [*lines, "", *(f"# {line}" for line in textwrap.wrap(f"The signals are {', '.join(NAMES)}.", 110))]
    )


def _vehicle_from_name(name: str, pattern: str) -> str:
    try:
        found = re.search(pattern, Path(name).name)
    except re.error as error:
        raise WattlineError(f"layout.vehicle_from_name: {error}.") from None
    if not found:
        raise WattlineError(f"{name}: layout.vehicle_from_name ({pattern}) finds nothing in this name.")
    return found[found.lastindex or 0]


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

"""Drafting a `[layout]` for files that are not recognised."""

import json
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from wattline.config import Layout
from wattline.io.tables import Table, first_words, plain_name
from wattline.producers.layouts import fitting_unit
from wattline.producers.reshaping import reshaped, value_column
from wattline.producers.time_columns import time_columns
from wattline.producers.vocabulary import names_signal, parse_heading
from wattline.telemetry.signals import COLUMN, NAMES, SIGNALS

_LISTED_COLUMNS, _LONGEST_NAME = 25, 100
"""Of the columns that are not recognised. Chosen to keep a draft on one screen."""
_SAMPLED_TABLES = 100
"""Chosen to cover every signal of one vehicle, where each has a file."""
_KEPT_SETTINGS = {"timezone", "time_format", "year", "relative_time", "decimal", "encoding", "datum", "longitude_first"}
_FILE_NAMES = (
    (r"^[^.]+", None),
    (r"^[^_]+_([^.]+)", r"^[^_]+"),
    (r"[-_ ]([^-_ .]+)\.", r"^(.+)[-_ ]"),
    (r"^[^-_ .]+", r"[-_ ]([^.]+)"),
)
"""Where the signal and the vehicle are in speed.csv, bus7_pack_current.csv, bus_7-speed.csv and speed-bus_7.csv."""
_VEHICLE_WORDS = re.compile(
    r"(vehicle|bus|device|asset|fleet|fahrzeug|wagen)(id|no|nr|num|number|nummer|name)?|车牌号?"
)
_SIGNED = ("pack_current_a", "power_kw")


def draft_mapping(tables: list[Table], configured: Layout) -> str:
    """Draft a mapping from tables' headers, their first rows and their files' names.

    Args:
        tables: The tables that could not be mapped, as they were opened. With none, only settings are written.
        configured: The layout in the settings. What it says of how cells are written is kept.

    Returns:
        A `[layout]` in TOML, with the columns that are not recognised left in comments.
    """
    tables = tables[:_SAMPLED_TABLES]
    kept = configured.model_dump(include=_KEPT_SETTINGS | {"signal", "value"}, exclude_defaults=True)
    if not tables:
        return "\n".join(_settings(kept))
    in_names = _file_name_settings(tables, Layout(**kept))
    shaped = [reshaped(table, Layout(**kept | in_names)) for table in tables[: None if in_names else 1]]
    first, layout = max(shaped, key=lambda pair: any(map(names_signal, pair[0].header)))
    header = list(dict.fromkeys(name for table, _ in shaped for name in table.header if plain_name(name)))

    headings = {name: heading for name in header if (heading := parse_heading(name))}
    known = {heading.meaning: name for name, heading in reversed(headings.items())}
    keys = _time_settings(first, [name for name in headings if headings[name].meaning in ("time", "date")])
    likely_ids = (name for name in first.header if _VEHICLE_WORDS.fullmatch(plain_name(name)))
    if vehicle := known.get("vehicle_id") or next(likely_ids, None):
        keys["vehicle_id"] = vehicle
        in_names = {name: value for name, value in in_names.items() if name == "signal_from_name"}
    if "position" in known:
        keys["position"] = known["position"]

    lines = _settings(kept | keys | in_names | layout.model_dump(include={"signal", "value"}, exclude_none=True))
    if not vehicle and not in_names:
        lines.append("vehicle_from_name = '^[^.]+'  # the file's name; or vehicle_id = \"COLUMN\"")
    signals = {signal: name for signal, name in reversed(known.items()) if signal in COLUMN}
    if not signals and not layout.value:
        lines.append('# For a row for each signal, add signal = "COLUMN OF NAMES" and value = "COLUMN OF VALUES".')
    lines += ["", "[layout.signals]", *(_signal_line(one, name, headings[name].unit) for one, name in signals.items())]
    return "\n".join([*lines, *_unmapped([name for name in header if name not in {*keys.values(), *signals.values()}])])


def _settings(settings: dict[str, Any]) -> list[str]:
    return ["[layout]", *(f"{name} = {_toml(value)}" for name, value in settings.items())]


def _signal_line(signal: str, column: str, written_unit: str | None) -> str:
    own = SIGNALS[COLUMN[signal]].unit
    unit = fitting_unit(signal, written_unit) or (own and written_unit) or own
    # An unknown unit stays as it is written, so that the trial names it and nothing is misread.
    options = f", unit = {_toml(unit)}" * bool(unit) + ", sign = 1" * (signal in _SIGNED)
    return f"{signal} = {{ column = {_toml(column)}{options} }}"


def _toml(value: object) -> str:
    return json.dumps(value, ensure_ascii=isinstance(value, str) and not value.isprintable())


def _file_name_settings(tables: list[Table], layout: Layout) -> dict[str, Any]:
    """The settings that find the signal and the vehicle, if these are a file for each signal."""

    def signals_named(patterns: tuple[str, str | None]) -> int:
        found = filter(None, (re.search(patterns[0], Path(table.name).name) for table in tables))
        return len({name for one in found if names_signal(name := one[one.lastindex or 0])})

    signal, vehicle = patterns = max(_FILE_NAMES, key=signals_named)
    shaped, own = reshaped(tables[0], layout)
    has_bare_values = value_column(shaped, layout) and not any(map(names_signal, shaped.header))
    is_narrow = len(shaped.header) <= 3  # A time, a value and perhaps a vehicle.
    if own.signal or not ((has_bare_values and (is_narrow or signals_named(patterns))) or signals_named(patterns) > 1):
        return {}
    return {"signal_from_name": signal} | ({"vehicle_from_name": vehicle} if vehicle else {"vehicle_from_folder": True})


def _time_settings(table: Table, named: list[str]) -> dict[str, Any]:
    """The columns of the time and the date: those so `named`, or else any whose cells look like them."""
    others = [name for name in table.header if not parse_heading(name)][:_LISTED_COLUMNS]
    if found := time_columns(table, named) or time_columns(table, [*named, *others]):
        return {"time": found[0]} | ({"date": found[1]} if found[1] else {})
    time = [*named, *others, *table.header, "time"][0][:_LONGEST_NAME]
    starts_near_zero = any(re.fullmatch(r"\d([.,]\d*)?", word) for word in first_words(table, [time]).get(time, [])[:1])
    return {"time": time} | ({"relative_time": True} if starts_near_zero else {})


def _unmapped(columns: list[str]) -> Iterator[str]:
    listed = [name for name in columns if len(name) <= _LONGEST_NAME][:_LISTED_COLUMNS]
    yield from (f"# SIGNAL = {{ column = {_toml(name)}, sign = 1 }}" for name in listed)
    if len(columns) > len(listed):
        yield f"# ... and {len(columns) - len(listed):,} more."
    if columns:
        yield ""
        yield from (f"# {line}" for line in textwrap.wrap(f"The signals are {', '.join(NAMES)}.", 110))

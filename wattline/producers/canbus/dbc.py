"""DBC files, and finding signals in them."""

import logging
import re
from pathlib import Path
from typing import Any

from wattline.config import Layout
from wattline.errors import WattlineError, did_you_mean, require
from wattline.producers.vocabulary import known_unit
from wattline.telemetry.signals import CONVERSIONS, SIGNALS

_SUGGESTED = (
    "pack_voltage_v",
    "pack_current_a",
    "power_kw",
    "speed_kmh",
    "motor_torque_nm",
    "motor_speed_rpm",
    "soc_pct",
)
"""The signals that `wattline inspect` looks for in a DBC: those from which power, motion and SOC are found."""


def load_messages(paths: tuple[Path, ...]) -> list[Any]:
    """Return the cantools definitions of all the messages in the DBC files at `paths`."""
    require("cantools", "can")
    import cantools

    logging.getLogger("cantools").setLevel(logging.ERROR)
    messages = []
    for path in paths:
        text = path.read_text(encoding="cp1252", errors="replace")
        # Hand-written files often leave out this empty section, which ends the list of symbols.
        if not re.search(r"^BS_\s*:", text, re.MULTILINE):
            text = re.sub(r"^(?=BU_\s*:|BO_ \d)", "BS_:\n", text, count=1, flags=re.MULTILINE)
        try:
            messages += cantools.database.load_string(text, "dbc", strict=False).messages
        except cantools.database.UnsupportedDatabaseFormatError as error:
            raise WattlineError(f"{path}: not a DBC file: {error}.") from None
    return messages


def find_signal(column: str, messages: list[Any]) -> tuple[Any, Any]:
    """Return the one of `messages`, and its signal, that `column` names as `SIGNAL` or `MESSAGE.SIGNAL`."""
    everything = [(message, signal) for message in messages for signal in message.signals]
    found = [pair for pair in everything if column in (pair[1].name, f"{pair[0].name}.{pair[1].name}")]
    if not found:
        hint = did_you_mean(column, (signal.name for _, signal in everything))
        raise WattlineError(f"layout.signals: the DBC has no signal {column!r}.{hint}")
    if len(found) > 1:
        choices = " or ".join(f"{message.name}.{signal.name}" for message, signal in found[:4])
        raise WattlineError(f"layout.signals: several messages have a signal {column!r}. Write {choices}.")
    return found[0]


def units_of(layout: Layout) -> dict[str, str | None]:
    """Return the DBC's unit for each signal that `layout` maps, or None where the unit is not a known one."""
    messages = load_messages(layout.dbc)
    units = {}
    for name, column in layout.signals.items():
        first, *others = (
            known_unit(find_signal(one, messages)[1].unit or "") for one in (column.column, *column.others)
        )
        if set(others) - {first} and not column.unit:
            raise WattlineError(f"layout.signals.{name}: the DBC's signals that it combines have different units.")
        units[name] = first
    return units


def candidates(layout: Layout) -> dict[str, list[str]]:
    """Return, for each of the main signals, the signals in the DBC files of `layout` whose units fit it."""
    named = [
        (f"{message.name}.{signal.name}", known_unit(signal.unit or ""))
        for message in load_messages(layout.dbc)
        for signal in message.signals
    ]
    return {
        signal.name: [name for name, unit in named if unit in (signal.unit, *CONVERSIONS[signal.unit])]
        for signal in SIGNALS
        if signal.name in _SUGGESTED
    }

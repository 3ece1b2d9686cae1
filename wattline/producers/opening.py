"""Opening a file of any kind as recordings."""

import re
from collections.abc import Iterator
from pathlib import Path

from wattline.config import Layout, Settings
from wattline.errors import WattlineError
from wattline.io.tables import SUFFIXES as TABLE_SUFFIXES
from wattline.io.tables import Table, first_words, format_of, open_tables, plain_name
from wattline.producers import canbus, hexframes
from wattline.producers.layouts import UnknownLayoutError, fitting_unit, is_header, map_columns
from wattline.producers.recording import Recording
from wattline.producers.reshaping import renamed, reshaped

SUFFIXES = (*TABLE_SUFFIXES, *canbus.SUFFIXES, hexframes.SUFFIX)
_FRAME = re.compile(r"(23 ?23|24 ?24)[\da-f ]{46,}", re.IGNORECASE)
"""Either version's marker, and the rest of a frame's 25 bytes of header and checksum."""
_SEARCHED_COLUMNS = 50
"""For frames. Chosen above the width of any platform's export of raw messages."""


def tables_in(path: Path, settings: Settings) -> Iterator[Table]:
    """Yield the tables in the file at `path` that have a time or a `frame` column, by the layout in `settings`."""
    layout = settings.layout
    return open_tables(path, lambda names: is_header(names, layout) or "frame" in names, layout.encoding)


def recordings_in(path: Path, settings: Settings, name: str | None = None) -> list[Recording]:
    """Open a table, a CAN log or a file of GB/T 32960 frames.

    Args:
        path: The file.
        settings: The layout and the fleet's time zone are used.
        name: What messages call the file, if it was unpacked from an archive.

    Returns:
        One recording, or one for each sheet of a workbook.
    """
    layout, zone = settings.layout, settings.fleet.timezone
    if not path.is_file():
        raise WattlineError(f"{path}: no such file.")
    is_gcj02 = layout.datum == "gcj02"
    if format_of(path) in canbus.SUFFIXES:
        tables = [canbus.log_table(path, layout, layout.timezone or zone or "UTC")]
        layout = can_layout(settings).model_copy(update={"vehicle_from_name": layout.vehicle_from_name or "^[^.]+"})
    elif format_of(path) == hexframes.SUFFIX:
        tables, layout = [hexframes.from_lines(path, is_gcj02=is_gcj02)], Layout()
    else:
        tables = list(tables_in(path, settings))
    for table in tables:
        table.name = table.name.replace(str(path), name or str(path))
    return [recording_of(table, layout, zone) for table in tables]


def recording_of(table: Table, layout: Layout, zone: str | None) -> Recording:
    """Return `table` as a recording in this `layout`. Times with no offset are in `zone`, unless the layout has one.

    Raises:
        UnknownLayoutError: If its columns cannot be mapped to signals, and none holds GB/T 32960 frames.
    """
    if not (column := _frame_column(table, [name for name in table.header if plain_name(name) == "frame"])):
        shaped, own = reshaped(table, layout)
        try:
            return Recording(shaped, map_columns(shaped, own), zone)
        except UnknownLayoutError as error:
            if not (column := _frame_column(table, table.header[:_SEARCHED_COLUMNS])):
                raise UnknownLayoutError(error.fault, error.cure, [table]) from None
    frames = hexframes.from_column(renamed(table, column, "frame"), is_gcj02=layout.datum == "gcj02")
    return Recording(frames, map_columns(frames, Layout()), zone)


def can_layout(settings: Settings) -> Layout:
    """Return the layout in `settings`, as it applies to decoded frames, with the DBC's unit where it gives none."""
    layout, units = settings.layout, canbus.units_of(settings.layout)
    signals = {
        name: column.model_copy(
            update={"column": canbus.column_name(name, column), "unit": column.unit or fitting_unit(name, units[name])}
        )
        for name, column in layout.signals.items()
    }
    return layout.model_copy(update={"signals": signals})


def _frame_column(table: Table, candidates: list[str]) -> str | None:
    """The first of the `candidates` whose cells are GB/T 32960 frames in hexadecimal."""
    words = first_words(table, filter(plain_name, candidates))
    return next((name for name, own in words.items() if any(map(_FRAME.fullmatch, own[:20]))), None)

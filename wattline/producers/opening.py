"""Opening a file of any kind as recordings."""

from collections.abc import Iterator
from pathlib import Path

from wattline.config import Layout, Settings
from wattline.errors import WattlineError
from wattline.io.tables import SUFFIXES as TABLE_SUFFIXES
from wattline.io.tables import Table, format_of, open_tables, plain_name
from wattline.producers import canbus, hexframes
from wattline.producers.layouts import fitting_unit, is_header, map_columns
from wattline.producers.recording import Recording

SUFFIXES = (*TABLE_SUFFIXES, *canbus.SUFFIXES, hexframes.SUFFIX)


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
    native = Layout()
    if format_of(path) in canbus.SUFFIXES:
        table = canbus.log_table(path, layout, layout.timezone or zone or "UTC")
        pairs = [
            (table, can_layout(settings).model_copy(update={"vehicle_from_name": layout.vehicle_from_name or "^[^.]+"}))
        ]
    elif format_of(path) == hexframes.SUFFIX:
        pairs = [(hexframes.from_lines(path, is_gcj02=layout.datum == "gcj02"), native)]
    else:
        pairs = [
            (hexframes.from_column(table, is_gcj02=layout.datum == "gcj02"), native)
            if _holds_frames(table)
            else (table, layout)
            for table in tables_in(path, settings)
        ]
    for table, _ in pairs:
        table.name = table.name.replace(str(path), name or str(path))
    return [Recording(table, map_columns(table, own), zone) for table, own in pairs]


def can_layout(settings: Settings) -> Layout:
    """Return the layout in `settings`, with the DBC's unit for each signal that has none."""
    layout, units = settings.layout, canbus.units_of(settings.layout)
    signals = {
        name: column.model_copy(update={"unit": column.unit or fitting_unit(name, units[name])})
        for name, column in layout.signals.items()
    }
    return layout.model_copy(update={"signals": signals})


def _holds_frames(table: Table) -> bool:
    if "frame" not in map(plain_name, table.header):
        return False
    first = next(table.chunks(["frame"]), None)
    cells = first.columns["frame"][:20].to_pylist() if first and "frame" in first.columns else []
    return any(str(cell).startswith(("2323", "2424")) and len(str(cell)) >= 50 for cell in cells)

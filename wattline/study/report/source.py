"""What a report is made from: outputs that answer SQL."""

import glob
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import duckdb
import msgspec
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from wattline.errors import WattlineError
from wattline.history.files import is_history
from wattline.history.reader import History
from wattline.io.csv_files import from_cell
from wattline.schemas.batch import Batch
from wattline.schemas.registry import OUTPUTS
from wattline.sinks.arrow import arrow_schema, arrow_table
from wattline.sinks.replay_folder import zone_of

SUMMARY = "summary.json"
REJECTIONS_SHOWN = 20
"""Chosen to show what kind of thing is wrong."""


@dataclass
class Source:
    """The outputs of a replay or of a history."""

    name: str
    zone: str
    sql: Callable[[str, Sequence[Any]], pd.DataFrame]
    """Runs a query with its parameters. Each output is a table."""
    summary: dict[str, Any] | None = None
    """A replay's `summary.json`."""
    is_history: bool = False
    """If so, there is also a table `records`, of the signals at 1 Hz."""

    def between(self, start: pd.Timestamp, end: pd.Timestamp) -> str:
        """The SQL condition that a row's `time` is from `start` up to `end`. A history opens no other days' files."""
        first, last = (time.tz_convert(self.zone).date() for time in (start, end))
        days = f" AND day BETWEEN DATE '{first}' AND DATE '{last}'" if self.is_history else ""
        return f"time >= TIMESTAMPTZ '{start.isoformat()}' AND time < TIMESTAMPTZ '{end.isoformat()}'{days}"


def read_source(path: Path) -> Source:
    """The outputs at `path`, which is a history or a replay's folder."""
    name = path.resolve().name
    if not is_history(path):
        return read_folder(path, name)
    history = History(path)

    def sql(query: str, values: Sequence[Any]) -> pd.DataFrame:
        pa.default_memory_pool().release_unused()  # Or each scan's buffers would add to the last one's.
        return history.sql(query, values)

    return Source(name, history.zone, sql, is_history=True)


def read_folder(folder: Path, name: str) -> Source:
    """The outputs in a replay's `folder`, to be called `name`."""
    database = duckdb.connect()
    try:
        content = (folder / SUMMARY).read_bytes()
        zone = zone_of(folder)
        for output in ("trips", "stops"):
            database.register(output, _read_segments(folder / OUTPUTS[output].file))
        for output in ("drift", "alerts", "charging", "rejected"):
            database.register(output, _read_lines(folder / OUTPUTS[output].file, output))
        # DuckDB takes a path for a pattern, and as it stands only if nothing matches. No pattern matches a backslash.
        power = (folder / OUTPUTS["power"].file).absolute().as_posix()
        database.read_parquet(power if "\\" in power else glob.escape(power), hive_partitioning=False).create_view(
            "power"
        )
    except (OSError, msgspec.MsgspecError, pa.ArrowException, duckdb.Error) as error:
        cure = "Make one with `wattline replay`."
        raise WattlineError(f"{folder}: not a history, nor a replay's folder ({error}). {cure}") from None
    return Source(name, zone, lambda query, values: database.execute(query, values).df(), msgspec.json.decode(content))


def _read_segments(path: Path) -> Any:
    schema = arrow_schema("trips")
    types = pyarrow.csv.ConvertOptions(column_types=schema, include_columns=schema.names, include_missing_columns=True)
    table = pyarrow.csv.read_csv(path, None, pyarrow.csv.ParseOptions(newlines_in_values=True), types)
    if any(table[name].null_count for name in ("start", "distance_km", "energy_kwh")):
        raise WattlineError(f"{path}: has been edited, or saved again by a spreadsheet. Run `wattline replay` again.")
    for name in ("vehicle_id", "trip_id", "route_id", "superseded_by"):
        cells = pa.array(map(from_cell, table[name].to_pylist()), pa.string())
        table = table.set_column(schema.get_field_index(name), name, cells)
    return table


def _read_lines(path: Path, output: str) -> Any:
    rows = []
    if output != "alerts" or path.exists():  # Format 1 has no alerts.
        with path.open("rb") as file:
            lines = islice(file, REJECTIONS_SHOWN if output == "rejected" else None)
            rows = list(map(msgspec.json.Decoder(OUTPUTS[output].row_type).decode, lines))
    return arrow_table(Batch(**{output: rows}), output)

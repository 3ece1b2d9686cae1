"""Changing a history's tables: appending rows, replacing revised ones, and deleting expired days."""

from collections import defaultdict
from contextlib import ExitStack
from datetime import date, timedelta
from pathlib import Path
from typing import Any, Self

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from wattline.history.files import Writer
from wattline.history.layout import PER_SECOND, RECORDS, day_folder, schema_of, split_by_day, time_field
from wattline.schemas.batch import Batch
from wattline.schemas.registry import OUTPUTS
from wattline.schemas.segments import Segment, Session
from wattline.sinks.arrow import GROUP_ROWS, arrow_table, parquet_writer

_OPEN_FILES = 32
"""Chosen to stay far below the limit on open files, when one recording spans years."""
_DAY = timedelta(1)


class Appender:
    """Adds rows to a table, in a new file for each day. The files are whole once it has been left.

    Args:
        writer: The history's.
        table: The table's name.
        top_up: Whether a day's last file is written again with the new rows, if it is small.
    """

    def __init__(self, writer: Writer, table: str, *, top_up: bool = False) -> None:
        self._stack = ExitStack()
        self._writer, self._table, self._top_up, self._zone = writer, table, top_up, writer.manifest().timezone
        self._files: dict[date, Any] = {}
        self._waiting, self._waiting_rows = defaultdict[date, list[Any]](list), 0
        self.written = defaultdict[date, list[str]](list)
        """The names of the files, by day."""

    def add(self, rows: Any, undated: date = date.min) -> None:
        """Append the Arrow `rows`. If they have no time, they are filed under the day `undated`."""
        for day, own in split_by_day(self._table, rows, self._zone, undated):
            self._waiting[day].append(own)
        self._waiting_rows += len(rows)
        if self._waiting_rows >= GROUP_ROWS:
            self._flush()

    def _flush(self) -> None:
        for day, tables in self._waiting.items():
            if day not in self._files:
                tables[:0] = self._open(day)
            self._files[day].write_table(pa.concat_tables(tables), GROUP_ROWS * 2)
        self._waiting.clear()
        self._waiting_rows = 0

    def _open(self, day: date) -> list[Any]:
        """Begin a file for `day`, and return the stored rows that it takes over."""
        if len(self._files) == _OPEN_FILES:
            self._files.pop(next(iter(self._files))).close()
        folder, writer, kept = day_folder(self._table, day), self._writer, []
        names = writer.parts(self._table, day)
        number = int(Path(names[-1]).stem.removesuffix("-input")) + 1 if names else 0
        name = f"{folder}/{number:06}.parquet"
        if self._top_up and names and pq.read_metadata(writer.path(names[-1])).num_rows < GROUP_ROWS:
            name, kept = names[-1], [read_file(writer.path(names[-1]), self._table)]
        self._files[day] = self._stack.enter_context(
            parquet_writer(writer.create(name), schema_of(self._table), "zstd")
        )
        self.written[day].append(name)
        return kept

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        with self._stack:
            if not error:
                self._flush()


def read_file(path: Path, table: str) -> Any:
    """The rows of `table` in the Parquet file at `path`. A field that it lacks is null."""
    return pq.read_table(path, schema=schema_of(table), partitioning=None)


def write_file(path: Path, rows: Any) -> None:
    """Write the Arrow `rows` as Parquet at `path`."""
    with parquet_writer(path, rows.schema, "zstd") as file:
        file.write_table(rows)


def as_objects(output: str, rows: Any) -> list[Any]:
    """The Arrow `rows` of an `output`, as objects of its row type."""
    row_type = OUTPUTS[output].row_type
    # A field that was added after a row was stored reads as null, and takes its default.
    optional = {field.name for field in msgspec.structs.fields(row_type) if not field.required}
    plain = msgspec.to_builtins(rows.to_pylist())
    known = [{name: cell for name, cell in row.items() if cell is not None or name not in optional} for row in plain]
    return [msgspec.convert(row, row_type) for row in known]


def revise(writer: Writer, output: str, new: Any, gone: Any = None) -> Any:
    """Put rows of a revised output in place of those with their keys.

    A trip or stop is held once, though a revision may move its start to another day. An output that is keyed by
    vehicle keeps each vehicle's last row of each day.

    Args:
        writer: The history's.
        output: Its name.
        new: Arrow rows, in the order in which they were published.
        gone: Rows whose keys are deleted, unless `new` has them.

    Returns:
        The rows that were replaced or deleted.
    """
    key, zone, empty = OUTPUTS[output].key, writer.manifest().timezone, schema_of(output).empty_table()
    is_segment = OUTPUTS[output].row_type is Segment
    new = _last_of_each(new, key) if is_segment else new
    changed = new if gone is None else pa.concat_tables([new, gone])
    added, keys = (dict(split_by_day(output, rows, zone, date.min)) for rows in (new, changed))
    if is_segment:
        keys = dict.fromkeys({*keys, *(_possible_days(changed) & set(writer.days(output)))}, changed)
    replaced = [empty]
    for day, own in keys.items():
        stored = writer.rows(output, day)
        is_replaced = pc.is_in(stored[key], own[key])
        if day in added or pc.any(is_replaced).as_py():
            replaced.append(stored.filter(is_replaced))
            rows = pa.concat_tables([stored.filter(pc.invert(is_replaced)), _last_of_each(added.get(day, empty), key)])
            rows = rows.sort_by([(name, "ascending") for name in (*OUTPUTS[output].order, key)])
            replace_day(writer, output, day, rows)
            if output == "stops":
                replace_day(writer, "sessions", day, _sessions(rows))
    return pa.concat_tables(replaced)


def replace_day(writer: Writer, table: str, day: date, rows: Any) -> None:
    """Make the Arrow `rows` all that `table` has on this `day`."""
    writer.clear(day_folder(table, day))
    if len(rows):
        write_file(writer.create(f"{day_folder(table, day)}/000000.parquet"), rows)


def expire(writer: Writer, kept_days: int | None, today: date) -> None:
    """Delete per-second data, but for the `kept_days` up to the newest, or up to `today` if that is earlier."""
    manifest, days = writer.manifest(), writer.days(RECORDS, last=today)
    if kept_days and days and (days[-1] - days[0]).days >= kept_days:
        manifest.expired_before = max(days[-1] - (kept_days - 1) * _DAY, manifest.expired_before or date.min)
        writer.set_manifest(manifest)
    if manifest.expired_before:
        for table in PER_SECOND:
            for day in writer.days(table, last=manifest.expired_before - _DAY):
                writer.clear(day_folder(table, day))


def _last_of_each(rows: Any, key: str) -> Any:
    numbered = pa.table({key: rows[key], "row": np.arange(len(rows))})
    return rows.take(numbered.group_by(key).aggregate([("row", "max")])["row_max"])


def _possible_days(segments: Any) -> set[date]:
    """Where earlier revisions may be: between a segment's start and the time in its id, which is where it began."""
    stamps = pc.struct_field(pc.extract_regex(segments["trip_id"], r"(?P<day>\d{8})T\d{6}Z(?:-gap)?$"), "day")
    starts = segments[time_field("trips")].cast(pa.timestamp("ms")).cast(pa.date32())
    opened = pc.coalesce(pc.strptime(stamps, "%Y%m%d", "s", error_is_null=True).cast(pa.date32()), starts)
    days = set[date]()
    for pair in pa.table({"start": starts, "opened": opened}).group_by(["start", "opened"]).aggregate([]).to_pylist():
        first, last = sorted(day.toordinal() for day in pair.values())
        days.update(map(date.fromordinal, range(first - 1, last + 2)))  # These are days of UTC.
    return days


def _sessions(stops: Any) -> Any:
    charges = as_objects("stops", stops.filter(pc.equal(stops["kind"], "charging")))
    return arrow_table(Batch(sessions=Session.among(charges)), "sessions")

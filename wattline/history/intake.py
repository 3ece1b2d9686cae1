"""Adding recordings to a history's 1 Hz records, so that each second of each bus is held once and in order."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import date
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds

from wattline.config import Settings
from wattline.history.files import Writer
from wattline.history.layout import RECORDS, day_folder, day_of, schema_of
from wattline.history.records import seconds_table
from wattline.history.tables import Appender, read_file, write_file
from wattline.io.read_ahead import read_ahead
from wattline.schemas.batch import Batch
from wattline.schemas.rejections import Rejection
from wattline.sinks.arrow import arrow_table, parquet_writer
from wattline.telemetry.cleaning import Quality
from wattline.telemetry.records import Records
from wattline.telemetry.resampling import Resampler, Seconds
from wattline.telemetry.signals import NAMES

_MERGED_ROWS = 500_000
"""Merged at a time, or one bus's day if that is more. They take about 400 MB."""
_KEY = ["vehicle_id", "time"]


@dataclass
class Intake:
    """What became of some recordings."""

    quality: Quality
    rejected: list[Rejection]
    days: list[date]
    """Those that they cover."""
    changed: list[date]
    """Those of which they held something new."""
    expired: list[date]
    """Those that were left out, since the history no longer keeps their seconds."""


def add_records(writer: Writer, batches: Iterable[Records], settings: Settings) -> Intake:
    """Reduce `batches` to seconds by the `settings`, and give `writer` those that are new, and the rejections."""
    resampler, rejected, newest = Resampler(settings), list[Rejection](), dict[str, float]()

    def seconds() -> Iterator[Seconds]:
        for records in batches:
            _note_newest(records, newest)
            yield resampler.push(records)
        yield resampler.flush()

    with Appender(writer, RECORDS) as appender:
        for rows, refused in read_ahead((seconds_table(part.rows, resampler), part.rejected) for part in seconds()):
            rejected += refused
            appender.add(rows)
    days, kept_from = sorted(appender.written), writer.manifest().expired_before or date.min
    expired = [day for day in days if day < kept_from]
    for day in expired:
        writer.clear(day_folder(RECORDS, day))
    changed = [day for day in days[len(expired) :] if _settle(writer, day, appender.written[day])]
    # A rejection has no time, so it goes by its file's last day, whichever other files come with it.
    zone, by_day = writer.manifest().timezone, defaultdict[date, list[Rejection]](list)
    last_days = {source: day_of(latest, zone) for source, latest in newest.items() if latest}
    for rejection in rejected if days else ():
        by_day[last_days.get(rejection.source, days[-1])].append(rejection)
    for day, own in by_day.items():
        _keep_rejections(writer, day, arrow_table(Batch(rejected=own), "rejected"))
    return Intake(resampler.quality, rejected, days, changed, expired)


def _note_newest(records: Records, newest: dict[str, float]) -> None:
    sources, times = records.origin[:, 0], np.where(records.time < time.time(), records.time, 0)
    for key in np.unique(sources).tolist():
        source = records.labels[key]
        newest[source] = max(newest.get(source, 0), times[sources == key].max())


def _settle(writer: Writer, day: date, new: list[str]) -> bool:
    """Merge the `new` files of a `day` with its others where they overlap, and return whether they add anything."""
    if not (old := [name for name in writer.parts(RECORDS, day) if name not in new]):
        return True
    stored, added = (ds.dataset(list(map(writer.path, own)), schema_of(RECORDS), "parquet") for own in (old, new))
    stored_spans, added_spans = _spans(stored), _spans(added)
    if all(
        span["time_min"] > stored_spans[bus]["time_max"] for bus, span in added_spans.items() if bus in stored_spans
    ):
        return True
    merged, gained = f"{day_folder(RECORDS, day)}/merged", 0
    with parquet_writer(writer.create(merged), schema_of(RECORDS), "zstd") as file:
        for buses in _groups([*stored_spans.values(), *added_spans.values()]):
            before, more = (one.to_table(filter=ds.field("vehicle_id").isin(buses)) for one in (stored, added))
            # As in the engine, the first reading of a signal stands.
            both = pa.concat_tables([before, more]).group_by(_KEY, use_threads=False)
            rows = both.aggregate([(name, "first") for name in NAMES]).select(_KEY + [f"{one}_first" for one in NAMES])
            file.write_table(rows.rename_columns(before.schema.names).sort_by([(one, "ascending") for one in _KEY]))
            gained += _readings(rows) - _readings(before)
    if gained:
        writer.path(merged).replace(writer.create(old[0]))
    for name in (merged, *new, *(old[1:] if gained else ())):
        writer.remove(name)
    return gained > 0


def _spans(records: Any) -> dict[str, dict[str, Any]]:
    by_bus = records.to_table(columns=_KEY).group_by("vehicle_id")
    return {
        span["vehicle_id"]: span
        for span in by_bus.aggregate([("time", one) for one in ("min", "max", "count")]).to_pylist()
    }


def _groups(spans: list[dict[str, Any]]) -> list[list[str]]:
    """The buses of these spans, in groups that have about `_MERGED_ROWS` rows."""
    groups: list[list[str]] = [[]]
    count = 0
    for span in sorted(spans, key=lambda span: span["vehicle_id"]):
        if count >= _MERGED_ROWS and span["vehicle_id"] != groups[-1][-1]:
            groups.append([])
            count = 0
        groups[-1].append(span["vehicle_id"])
        count += span["time_count"]
    return groups


def _readings(rows: Any) -> int:
    return sum(len(column) - column.null_count for column in rows.columns)


def _keep_rejections(writer: Writer, day: date, rows: Any) -> None:
    """They have a file of their own, which running the engine again leaves alone. It sorts before the numbered ones."""
    name = f"{day_folder('rejected', day)}/0-input.parquet"
    if name in writer.parts("rejected", day):
        rows = pa.concat_tables([read_file(writer.path(name), "rejected"), rows])
    write_file(writer.create(name), rows.group_by(rows.schema.names, use_threads=False).aggregate([]))

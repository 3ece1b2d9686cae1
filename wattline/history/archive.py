"""Keeping the live topics in a history. Rows and offsets share each commit, so every message counts once."""

import logging
from collections import defaultdict
from contextlib import ExitStack, suppress
from datetime import date
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.json

from wattline.config import Settings
from wattline.history.files import Writer
from wattline.history.layout import RECORDS, day_of, schema_of, time_field
from wattline.history.live_records import LiveRecords
from wattline.history.tables import Appender, expire, revise
from wattline.schemas.batch import Batch
from wattline.schemas.registry import OUTPUTS
from wattline.sinks.arrow import arrow_table

log = logging.getLogger(__name__)

ROLES = ("telemetry", *(name for name, output in OUTPUTS.items() if output.topic is not None))
"""The topics that are kept."""
_STATE = "state/archive"
_DECODED_AT_ONCE = 5000
"""Messages of a partition. Chosen so that the fixed cost of a batch is small beside that of its messages."""
_MOST_REVISIONS = 500_000
"""Rows that wait for a commit before one is due. They take about 150 MB."""
_UNREADABLE = (msgspec.DecodeError, ValueError, OverflowError, RecursionError)


class _Position(msgspec.Struct):
    topic_id: str
    offsets: dict[int, int] = {}
    """By partition: that of the next message."""


class Archive:
    """Turns messages into a history's rows.

    Args:
        writer: The history's.
        settings: The worker's, and the retention.
        topic_ids: The id of each of the topics in `ROLES`. One that has been made anew is read from its start.
    """

    def __init__(self, writer: Writer, settings: Settings, topic_ids: dict[str, str]) -> None:
        self._writer, self._settings = writer, settings
        saved = msgspec.json.decode(self._saved("offsets.json") or b"{}", type=dict[str, _Position])
        self._positions = {role: _Position(topic_ids[role]) for role in ROLES}
        for role in saved.keys() & ROLES:
            if saved[role].topic_id == topic_ids[role]:
                self._positions[role] = saved[role]
            else:
                log.warning("The %s topic is not the one that was archived before, so all of it is read.", role)
        self._live: dict[int, LiveRecords] = {}
        self._messages = defaultdict[tuple[str, int], list[Any]](list)
        self._revisions = defaultdict[str, list[Any]](list)
        self._appenders: dict[str, Appender] = {}
        self._files, self._count = ExitStack(), 0

    def offsets(self, role: str) -> dict[int, int]:
        """For each partition of the topic with this `role` that has been read: the offset to carry on from."""
        return self._positions[role].offsets

    @property
    def is_full(self) -> bool:
        """Whether so much is held in memory that it should be committed now."""
        return sum(len(rows) for tables in self._revisions.values() for rows in tables) >= _MOST_REVISIONS

    def take(self, role: str, partition: int, messages: list[Any]) -> None:
        """Take the next Kafka `messages` of a `partition` of the topic with this `role`."""
        self._messages[role, partition] += messages
        if len(self._messages[role, partition]) >= _DECODED_AT_ONCE:
            self._decode(role, partition)

    def commit(self, now: float) -> None:
        """Make all that has been taken a part of the history. The Unix time `now` bounds the retention."""
        writer = self._writer
        for role, partition in list(self._messages):
            self._decode(role, partition)
        if not self._count:
            return
        for partition, live in self._live.items():
            for rows in live.flush_silent():
                self._append(RECORDS, rows)
            writer.create(f"{_STATE}/telemetry-{partition}").write_bytes(live.save())
        self._files.close()
        for name, tables in self._revisions.items():
            revise(writer, name, pa.concat_tables(tables))
        writer.create(f"{_STATE}/offsets.json").write_bytes(msgspec.json.encode(self._positions))
        expire(writer, self._settings.history.per_second_days, day_of(now, self._settings.fleet.zone))
        writer.commit()
        self._appenders, self._count = {}, 0
        self._revisions.clear()

    def _saved(self, name: str) -> bytes | None:
        path = self._writer.path(f"{_STATE}/{name}")
        return path.read_bytes() if path.exists() else None

    def _decode(self, role: str, partition: int) -> None:
        messages = self._messages.pop((role, partition))
        if role == "telemetry":
            if partition not in self._live:
                self._live[partition] = LiveRecords(self._settings, self._saved(f"telemetry-{partition}"))
            self._append(RECORDS, self._live[partition].push(messages))
        elif OUTPUTS[role].is_revised:
            self._revisions[role].append(_decode_rows(role, messages))
        elif time_field(role):
            self._append(role, _decode_rows(role, messages))
        else:
            by_day = defaultdict[date, list[Any]](list)
            for message in messages:
                by_day[day_of(message.timestamp / 1000, self._settings.fleet.zone)].append(message)
            for day, own in by_day.items():
                self._append(role, _decode_rows(role, own), day)
        self._positions[role].offsets[partition] = messages[-1].offset + 1
        self._count += len(messages)

    def _append(self, table: str, rows: Any, undated: date = date.min) -> None:
        if table not in self._appenders:
            self._appenders[table] = self._files.enter_context(Appender(self._writer, table, top_up=True))
        self._appenders[table].add(rows, undated)


def _decode_rows(output: str, messages: list[Any]) -> Any:
    """The rows in these messages. Any that is not a row is logged, and passed over."""
    schema, values = schema_of(output), [message.value or b"" for message in messages]
    if output == "power":  # They are too many to make an object of each.
        with suppress(pa.ArrowInvalid):
            options = pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="ignore")
            lines = pa.BufferReader(b"\n".join(values))
            rows = pyarrow.json.read_json(lines, pyarrow.json.ReadOptions(use_threads=False), options)
            if len(rows) == len(values) and not (rows["time"].null_count or rows["vehicle_id"].null_count):
                return rows.replace_schema_metadata(schema.metadata)
    decode = msgspec.json.Decoder(OUTPUTS[output].row_type).decode
    try:
        return arrow_table(Batch(**{output: list(map(decode, values))}), output)
    except _UNREADABLE as error:
        if len(messages) > 1:
            halves = messages[: len(messages) // 2], messages[len(messages) // 2 :]
            return pa.concat_tables(_decode_rows(output, half) for half in halves)
        [message] = messages
        log.warning("%s[%d], offset %d, is passed over: %s", message.topic, message.partition, message.offset, error)
        return schema.empty_table()

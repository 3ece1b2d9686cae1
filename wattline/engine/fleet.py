"""The fleet stage: what spans vehicles. It is fed with summaries, and never alters a second or a trip."""

from collections.abc import Iterable, Iterator

import cramjam
import msgspec
import numpy as np

from wattline.charging.desk import Desk, DeskState, Orders
from wattline.charging.experts import Experts
from wattline.config import Settings
from wattline.engine.drift import DriftJudge, DriftState
from wattline.engine.outputs import Columns, Output, as_rows
from wattline.engine.snapshot import check_format
from wattline.summaries import SUMMARY_TYPES, AnySummary, Stretch

FORMAT = 1
_BATCH_ROWS = 20_000


class _Version(msgspec.Struct):
    format: int = FORMAT


class _State(_Version):
    drift: DriftState = msgspec.field(default_factory=DriftState)
    desk: DeskState = msgspec.field(default_factory=DeskState)
    swept_at: float = 0
    heard: set[str] = set()
    """Since the last sweep."""


class FleetStage:
    """Like the engine, it does no I/O and reads no clock: its results depend on its input's order alone."""

    def __init__(self, settings: Settings, saved: bytes | None = None, experts: Experts | None = None) -> None:
        self._state = _State()
        if saved:
            packed = bytes(cramjam.zstd.decompress(saved))
            check_format(msgspec.msgpack.decode(packed, type=_Version).format, FORMAT)
            self._state = msgspec.msgpack.decode(packed, type=_State)
        self._evict_after_s = settings.worker.evict_after_s
        self._judge = DriftJudge(self._state.drift, len(settings.fleet.vehicles))
        self._desk = Desk(self._state.desk, settings, experts or Experts(), self._judge.excess_of)

    def take(self, orders: Orders) -> None:
        self._desk.take(orders)

    def step(self, summaries: Iterable[AnySummary], *, issuing: bool = True) -> Output:
        """A replay keeps only the last requests, and so need not be `issuing` any on the way."""
        output = Output()
        for summary in summaries:
            if isinstance(summary, Stretch):
                self._state.heard.add(summary.vehicle_id)
                output.drift += self._judge.judge(summary)
            elif self._desk.note(summary) and issuing:
                output.requests += self._desk.issue(summary.vehicle_id, always=summary.is_silent)
        return output

    def tick(self, wall_time: float) -> Output:
        """Keep requests current, and forget the health of vehicles that have long been silent."""
        state = self._state
        if wall_time - state.swept_at >= self._evict_after_s:
            state.drift.vehicles = {
                name: one for name, one in state.drift.vehicles.items() if name in state.heard or one.is_alarmed
            }
            state.swept_at, state.heard = wall_time, set()
        return Output(requests=list(self._desk.tick(wall_time)))

    def finish(self) -> Output:
        """The end of a replay: every bus's request."""
        return Output(requests=self._desk.close())

    def save(self) -> bytes:
        return bytes(cramjam.zstd.compress(msgspec.msgpack.encode(self._state), level=1))


class Backlog:
    """A replay's summaries. Files may come one bus after another, so the fleet is judged once all are in."""

    def __init__(self) -> None:
        self._parts: dict[str, list[Columns]] = {name: [] for name in SUMMARY_TYPES}

    def add(self, output: Output) -> None:
        for name, columns in output.summaries.items():
            self._parts[name].append(columns)

    def in_time_order(self) -> Iterator[list[AnySummary]]:
        tables = {
            name: {column: np.concatenate([part[column] for part in parts]) for column in parts[0]}
            for name, parts in self._parts.items()
            if parts
        }
        times = np.sort(np.concatenate([[np.inf], *(table["time"] for table in tables.values())]))
        start = -np.inf
        for end in (*times[_BATCH_ROWS::_BATCH_ROWS], np.inf):
            batch = []
            for name, table in tables.items():
                rows = np.flatnonzero((start <= table["time"]) & (table["time"] < end))
                batch += as_rows(SUMMARY_TYPES[name], {column: values[rows] for column, values in table.items()})
            yield sorted(batch, key=lambda summary: (summary.time, summary.vehicle_id))
            start = end

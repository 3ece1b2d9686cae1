"""The fleet stage: what spans vehicles. It is fed with summaries, and never alters a second or a trip."""

from collections.abc import Iterable

import cramjam
import msgspec

from wattline.charging.desk import Desk, DeskState, Orders
from wattline.charging.experts import Experts
from wattline.config import Settings
from wattline.engine.drift import DriftJudge, DriftState
from wattline.engine.outputs import Output
from wattline.formats import decode_stored
from wattline.summaries import AnySummary, Stretch

FORMAT = 1


class _State(msgspec.Struct):
    format: int = FORMAT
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
            self._state = decode_stored(packed, _State, FORMAT, "The saved state", msgspec.msgpack)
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

"""The fleet stage: what spans vehicles. It is fed with summaries, and never alters a second or a trip."""

from collections.abc import Iterable

import cramjam
import msgspec

from wattline.charging.saved_models import SavedModels
from wattline.charging.service import ChargingService, ChargingState, PlanningInputs
from wattline.config import Settings
from wattline.drift.monitor import DriftMonitor, DriftState
from wattline.schemas.batch import Batch
from wattline.schemas.summaries import AnySummary, ResidualWindow
from wattline.state import migrations


class _State(msgspec.Struct):
    format: int = migrations.FLEET_STATE.version
    drift: DriftState = msgspec.field(default_factory=DriftState)
    desk: ChargingState = msgspec.field(default_factory=ChargingState)
    swept_at: float = 0
    heard: set[str] = set()
    """Since the last sweep."""


class FleetStage:
    """Like the engine, it does no I/O and reads no clock: its results depend on its input's order alone."""

    def __init__(self, settings: Settings, saved: bytes | None = None, experts: SavedModels | None = None) -> None:
        self._state = _State()
        if saved:
            packed = bytes(cramjam.zstd.decompress(saved))
            self._state = migrations.FLEET_STATE.decode(packed, _State, "The saved state", msgspec.msgpack)
        self._evict_after_s = settings.worker.evict_after_s
        self._judge = DriftMonitor(self._state.drift, len(settings.fleet.vehicles))
        self._desk = ChargingService(self._state.desk, settings, experts or SavedModels(), self._judge.excess_of)

    def take(self, orders: PlanningInputs) -> None:
        self._desk.take(orders)

    def step(self, summaries: Iterable[AnySummary], *, issuing: bool = True) -> Batch:
        """A replay keeps only the last requests, and so need not be `issuing` any on the way."""
        output = Batch()
        for summary in summaries:
            if isinstance(summary, ResidualWindow):
                self._state.heard.add(summary.vehicle_id)
                output.add("drift", self._judge.judge(summary))
            elif self._desk.note(summary) and issuing:
                output.add("charging", self._desk.issue(summary.vehicle_id, always=summary.is_silent))
        return output

    def tick(self, wall_time: float) -> Batch:
        """Keep requests current, and forget the health of vehicles that have long been silent."""
        state = self._state
        if wall_time - state.swept_at >= self._evict_after_s:
            state.drift.vehicles = {
                name: one for name, one in state.drift.vehicles.items() if name in state.heard or one.is_alarmed
            }
            state.swept_at, state.heard = wall_time, set()
        return Batch(charging=list(self._desk.tick(wall_time)))

    def finish(self) -> Batch:
        """The end of a replay: every bus's request."""
        return Batch(charging=self._desk.close())

    def save(self) -> bytes:
        return bytes(cramjam.zstd.compress(msgspec.msgpack.encode(self._state), level=1))

"""The fleet stage: from summaries to drift alarms, alerts and charging requests. It alters no second or trip."""

from collections.abc import Iterable

import cramjam
import msgspec

from wattline.charging.inputs import PlanningInputs
from wattline.charging.learnt import Learnt
from wattline.charging.saved_models import SavedModels
from wattline.charging.service import ChargingService
from wattline.charging.state import ChargingState
from wattline.config import Settings
from wattline.drift.monitor import DriftMonitor, DriftState
from wattline.models.router import ModelRouter
from wattline.schemas.batch import Batch
from wattline.schemas.requests import Request
from wattline.schemas.summaries import AnySummary, ResidualWindow, Status
from wattline.state import migrations

_decode_current = msgspec.json.Decoder(AnySummary).decode


def decode_summary(value: bytes) -> AnySummary:
    """Read one summary message.

    Args:
        value: The message, in this format or an earlier one.

    Returns:
        The summary, in this format.

    Raises:
        WattlineError: A later Wattline wrote it.
        msgspec.DecodeError: It is not a summary.

    >>> decode_summary(b'["Stretch", "bus-7", 60, "model", 0.2, 0, 0, 0.01, 0.01, 0.01, null, 3, 25]').frozen
    'speed'
    """
    try:
        summary: AnySummary = _decode_current(value)
        if summary.format == migrations.SUMMARY.version:
            return summary
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        pass  # It may be of another format.
    try:
        message = msgspec.json.decode(value)
    except (UnicodeDecodeError, RecursionError) as error:
        raise msgspec.DecodeError(str(error)) from None
    match message:
        case list():
            version = 1
        case {"format": int(version)} if version > 1:
            pass
        case _:
            raise msgspec.DecodeError("a summary is an object with a `format` of 2 or more")
    return migrations.SUMMARY.upgrade(message, version, AnySummary, "A summary")  # type: ignore[arg-type]


class FleetState(msgspec.Struct):
    """All that the fleet stage saves. Every part is read by name, so a field that is added needs only a default."""

    format: int = migrations.FLEET_STATE.version
    drift: DriftState = msgspec.field(default_factory=DriftState)
    charging: ChargingState = msgspec.field(default_factory=ChargingState)
    swept_at: float = 0
    """When silent vehicles were last forgotten, by the wall clock."""
    seen_since_sweep: set[str] = set()


class FleetStage:
    """Turns summaries into drift alarms, alerts and charging requests.

    Like the engine, it does no I/O and reads no clock, so its results depend only on its input and that input's order.

    Args:
        settings: The fleet's vehicles, and the rules for charging.
        saved: What `save` gave, in this release or an earlier one, to carry on from.
        saved_models: Learners that serve in place of the built-in forecast.

    >>> settings = Settings(fleet={"vehicles": {"bus-7": {}}})
    >>> stage = FleetStage(settings)
    >>> stage.take(PlanningInputs())
    >>> [request] = FleetStage(settings, stage.save()).finish().rows("charging")
    >>> request.vehicle_id, "no_telemetry" in request.flags, request.min_target_soc_pct == 100
    ('bus-7', True, True)
    """

    def __init__(self, settings: Settings, saved: bytes | None = None, saved_models: SavedModels | None = None) -> None:
        self._state = FleetState()
        if saved:
            packed = bytes(cramjam.zstd.decompress(saved))
            self._state = migrations.FLEET_STATE.decode(packed, FleetState, "The saved state", msgspec.msgpack)
        self._fleet, self._evict_after_s = settings.fleet, settings.worker.evict_after_s
        self._monitor = DriftMonitor(self._state.drift)
        self._charging = ChargingService(
            self._state.charging, settings, saved_models or SavedModels(), self._monitor.excess_of
        )

    def take(self, inputs: PlanningInputs) -> None:
        """Plan from these `inputs` from now on."""
        self._charging.take(inputs)

    def start_from(self, router: ModelRouter) -> None:
        """Take up what the bundles of `router` learnt in training, where the stage knows less. Call `take` first."""
        kinds = {"default", *(vehicle.type for vehicle in self._fleet.vehicles.values())} - self._fleet.models.keys()
        for bundle, own in zip(router.bundles, [sorted(kinds), *([kind] for kind in self._fleet.models)], strict=False):
            if bundle.fleet_json:
                self._charging.learner.start_from(msgspec.json.decode(bundle.fleet_json, type=Learnt), own)

    def learn(self, summaries: Iterable[AnySummary]) -> None:
        """Learn from `summaries`, in order of time, with no planning and no output. It is for training."""
        for summary in summaries:
            if isinstance(summary, Status):
                self._charging.learner.learn(summary)

    def learnt(self) -> bytes:
        """Its forecasters, capacities and patterns as JSON, for a bundle's `fleet_json`."""
        return msgspec.json.encode(self._charging.learner.learnt())

    def step(self, summaries: Iterable[AnySummary], *, issuing: bool = True) -> Batch:
        """Process summaries.

        Args:
            summaries: In the order in which they were sent.
            issuing: Whether to give requests. A replay keeps only the last ones, and so turns this off. It has no
                ticks, so the summaries must then be in order of time, and they move the clock.

        Returns:
            The rows of `drift`, `alerts` and `charging` that follow from them.
        """
        output = Batch()
        for summary in summaries:
            if not issuing:
                self._charging.run_clock(summary.time, output)
            if isinstance(summary, ResidualWindow):
                self._state.seen_since_sweep.add(summary.vehicle_id)
                output.add("drift", self._monitor.update(summary))
            elif isinstance(summary, Status):
                self._charging.update(summary, output)
            else:
                self._charging.hear(summary, output)
        return output

    def run_clock(self, time: float) -> Batch:
        """Run a replay's clock on to the Unix `time`, and return the alerts on the way."""
        self._charging.run_clock(time, output := Batch())
        return output

    def preview(self, vehicle: str) -> Request:
        """The request of `vehicle`, which has been heard, as it would be now. Nothing is published or changed."""
        return self._charging.preview(vehicle)

    def tick(self, wall_time: float) -> Batch:
        """Move the clock to `wall_time`, forget long-silent vehicles, and return the alerts and requests due."""
        state = self._state
        if wall_time - state.swept_at >= self._evict_after_s:
            state.drift.vehicles = {
                vehicle: health
                for vehicle, health in state.drift.vehicles.items()
                if vehicle in state.seen_since_sweep or health.is_alarmed
            }
            state.swept_at, state.seen_since_sweep = wall_time, set()
        self._charging.tick(wall_time, output := Batch())
        return output

    def finish(self) -> Batch:
        """Every bus's request, and any last alerts, for the end of a replay."""
        self._charging.issue_all(output := Batch())
        return output

    def save(self) -> bytes:
        """The state, as compressed MessagePack that the constructor takes."""
        return bytes(cramjam.zstd.compress(msgspec.msgpack.encode(self._state), level=1))

"""Drift alarms: each vehicle's symptoms are judged against its own past and against the rest of the fleet.

Symptoms come from the uncorrected prediction, so the online correction cannot hide the fault that it follows.
"""

from statistics import median

import msgspec

from wattline.drift.detector import Detector, DetectorState
from wattline.drift.residual_windows import DRAG, GAIN, LOAD, SYMPTOMS, WATCHED
from wattline.io.times import DAY_S, as_stamp
from wattline.schemas.drift import Drift
from wattline.schemas.fields import UNTRAINED
from wattline.schemas.summaries import ResidualWindow

_SMALLEST = {LOAD: 0.08, GAIN: 0.06, DRAG: 0.08}
"""Less than this is not worth a visit to the workshop."""
_CAUSES = {
    (LOAD, True): "a stuck heater or another auxiliary load",
    (LOAD, False): "heating or cooling that has stopped, or an offset in the current sensor",
    (GAIN, True): "a current sensor that reads high, or losses in the drivetrain",
    (GAIN, False): "a current sensor that reads low",
    (DRAG, True): "a dragging brake or soft tyres",
}
_FLEET_CAUSES = {
    LOAD: "the weather: heating or cooling across the fleet",
    GAIN: "a model that no longer fits the fleet; train it again",
    DRAG: "the roads: snow, rain or wind",
}
_QUORUM = 3
_ON_THE_ROAD_S = 900
_FLEET_STEP_S = 120
_REMEMBERED_S = 3 * DAY_S
_LONE_CAUTION = 2.5
_FROZEN_STRETCHES = 3


class Health(msgspec.Struct, array_like=True, gc=False):
    time: float = 0
    model: str = ""
    watches: list[DetectorState] = []
    frozen_for: int = 0
    frozen_alarm: int = 0
    standing_load: float | None = None

    @property
    def is_alarmed(self) -> bool:
        return bool(self.frozen_alarm) or any(watch.alarm for watch in self.watches)


class DriftState(msgspec.Struct):
    vehicles: dict[str, Health] = {}
    fleet: Health = msgspec.field(default_factory=Health)
    shared: list[float] = msgspec.field(default_factory=lambda: [0.0] * len(SYMPTOMS))
    """By symptom, the median shift of the vehicles on the road when there was last a quorum."""
    has_quorum: bool = False
    expects_quorum: bool = False
    polled_minute: float = 0
    stretches_since_poll: int = 0


class DriftMonitor:
    def __init__(self, state: DriftState, listed_vehicles: int) -> None:
        self._state = state
        self._listed_vehicles = listed_vehicles
        self._watcher = Detector()

    def judge(self, stretch: ResidualWindow) -> list[Drift]:
        state = self._state
        health = state.vehicles.get(stretch.vehicle_id) or state.vehicles.setdefault(stretch.vehicle_id, Health())
        is_back = abs(stretch.time - health.time) > 4 * _ON_THE_ROAD_S
        if health.model != stretch.model:
            _start_afresh(health, stretch)
        health.time = stretch.time
        news = self._poll(stretch) + _judge_frozen(health, stretch)
        if stretch.frozen:
            return news
        if stretch.standing_load is not None:
            health.standing_load = (stretch.standing_load + (health.standing_load or stretch.standing_load)) / 2

        for symptom, (size, noise) in enumerate(_symptoms(stretch)):
            if size is None:
                continue
            watch, shared, caution = health.watches[symptom], state.shared[symptom], 1.0
            if not state.has_quorum:
                # Alone on the road: what the fleet last shared may or may not still hold.
                shared = min(max(size - watch.usual, min(shared, 0)), max(shared, 0))
                caution = _LONE_CAUTION if state.expects_quorum and symptom != GAIN else 1
            watch.note(size, afresh=is_back)
            if self._watcher.turns(watch, size, shared, _SMALLEST[symptom], noise, caution, symptom != DRAG):
                cause = _CAUSES.get((symptom, watch.alarm > 0))
                if symptom == LOAD and watch.alarm > 2 * max(health.standing_load or watch.alarm, 0):
                    cause = _CAUSES[DRAG, True]
                news.append(_drift(stretch, stretch.vehicle_id, symptom, watch.alarm, cause))
        return news

    def excess_of(self, vehicle: str) -> float:
        """The share by which the alarms in force say that a vehicle may use more than it did."""
        healths = (self._state.fleet, self._state.vehicles.get(vehicle, Health()))
        # A meter that reads low hides energy too.
        sizes = (
            abs(watch.alarm) if symptom == GAIN else watch.alarm
            for one in healths
            for symptom, watch in enumerate(one.watches)
        )
        return min(sum(size for size in sizes if size > 0), 1)

    def _poll(self, stretch: ResidualWindow) -> list[Drift]:
        """Find what the vehicles on the road have in common, and judge that as one more vehicle."""
        state, minute = self._state, stretch.time // 60
        state.stretches_since_poll += 1
        if minute == state.polled_minute or state.stretches_since_poll < len(state.vehicles) / 10:
            return []
        state.polled_minute, state.stretches_since_poll = minute, 0
        ages = [(abs(health.time - stretch.time), health) for health in state.vehicles.values()]
        driving = [health.watches for age_s, health in ages if age_s <= _ON_THE_ROAD_S]
        known = sum(age_s <= _REMEMBERED_S for age_s, _ in ages)
        state.has_quorum, state.expects_quorum = len(driving) >= _QUORUM, max(known, self._listed_vehicles) >= _QUORUM
        since_s = abs(stretch.time - state.fleet.time)
        if not state.has_quorum:
            if since_s > _REMEMBERED_S:
                state.shared = [0.0] * len(SYMPTOMS)
            return []
        state.shared = [median(watch.shift for watch in watches) for watches in zip(*driving, strict=True)]
        if since_s < _FLEET_STEP_S:
            return []

        news = []
        if not state.fleet.watches:
            _start_afresh(state.fleet, stretch)
        state.fleet.time = stretch.time
        for symptom, (watch, (_, noise)) in enumerate(zip(state.fleet.watches, _symptoms(stretch), strict=True)):
            watch.note(state.shared[symptom], afresh=True)
            if self._watcher.turns(watch, state.shared[symptom], 0, _SMALLEST[symptom], noise, 1, symptom != DRAG):
                news.append(_drift(stretch, None, symptom, watch.alarm, _FLEET_CAUSES[symptom]))
        return news


def _symptoms(stretch: ResidualWindow) -> tuple[tuple[float | None, float], ...]:
    return (stretch.load, stretch.load_noise), (stretch.gain, stretch.gain_noise), (stretch.drag, stretch.drag_noise)


def _start_afresh(health: Health, stretch: ResidualWindow) -> None:
    """Another model has other errors, but an alarm stays in force until it is cleared."""
    alarms = [watch.alarm for watch in health.watches] or [0.0] * len(SYMPTOMS)
    health.watches = [DetectorState.fresh(alarm, is_fitted=stretch.model != UNTRAINED) for alarm in alarms]
    health.model = stretch.model


def _judge_frozen(health: Health, stretch: ResidualWindow) -> list[Drift]:
    health.frozen_for = min(max(health.frozen_for + (1 if stretch.frozen else -1), 0), _FROZEN_STRETCHES)
    if health.frozen_for != (0 if health.frozen_alarm else _FROZEN_STRETCHES):
        return []
    health.frozen_alarm = stretch.frozen
    cause = f"the {WATCHED[stretch.frozen - 1]} signal has stopped changing" if stretch.frozen else None
    event = "raised" if stretch.frozen else "cleared"
    return [
        Drift(stretch.vehicle_id, as_stamp(stretch.time), "vehicle", "frozen", event, None, None, cause, stretch.model)
    ]


def _drift(stretch: ResidualWindow, vehicle: str | None, symptom: int, size: float, cause: str | None) -> Drift:
    return Drift(
        vehicle_id=vehicle,
        time=as_stamp(stretch.time),
        scope="vehicle" if vehicle else "fleet",
        kind=SYMPTOMS[symptom],
        event="raised" if size else "cleared",
        size_kw=round(size * stretch.usual_kw, 2) if size else None,
        size_pct=round(100 * size, 1) if size else None,
        likely_cause=cause if size else None,
        model=stretch.model,
    )

"""Drift alarms: each vehicle's symptoms are compared with its own past and with the rest of the fleet.

Symptoms come from the uncorrected prediction, so the online correction cannot hide the fault that it follows.
The constants are chosen, not fitted. docs/accuracy.md gives the false alarms and delays that follow from them.
"""

from statistics import median
from typing import NamedTuple

import msgspec

from wattline.drift.detector import Detector, DetectorState
from wattline.drift.residual_windows import FREEZABLE
from wattline.io.times import DAY_S, as_stamp
from wattline.schemas.drift import Drift
from wattline.schemas.fields import UNTRAINED
from wattline.schemas.summaries import ResidualWindow


class Symptom(NamedTuple):
    """When a symptom is a fault, and what to tell people. Its size is the field of `ResidualWindow` with its name."""

    smallest: float
    """As a share of the usual power. Less is not worth a visit to the workshop."""
    fleet_cause: str
    rise_cause: str
    fall_cause: str | None = None
    """None where a fall is no fault."""
    alike_windows: float = 3
    """How many windows in a row share one error by chance, unless validation has measured it."""


SYMPTOMS = {
    "load": Symptom(
        0.08,
        "the weather: heating or cooling across the fleet",
        "a stuck heater or another auxiliary load",
        "heating or cooling that has stopped, or an offset in the current sensor",
    ),
    "gain": Symptom(
        0.06,
        "a model that no longer fits the fleet; train it again",
        "a current sensor that reads high, or losses in the drivetrain",
        "a current sensor that reads low",
    ),
    # A wrong grade, a head wind or a wet road lasts for much of a trip.
    "drag": Symptom(0.08, "the roads: snow, rain or wind", "a dragging brake or soft tyres", alike_windows=12),
}
_QUORUM = 3
"""The fewest vehicles whose median one faulty vehicle cannot set."""
_ON_THE_ROAD_S = 900
"""A vehicle counts as driving for this long after a window, which spans a layover."""
_FLEET_STEP_S = 120
"""The fleet is tested about as often as a vehicle completes a window."""
_REMEMBERED_S = 3 * DAY_S
"""How long the fleet's shift counts as known. It spans a weekend."""
_LOG_WINDOWS = 10.0
"""The log of the windows between false alarms, on normal noise: some 20,000, which is two months of service."""
_FROZEN_WINDOWS = 3
"""A signal can be steady for one window by chance."""


class Health(msgspec.Struct, gc=False):
    """The drift state of one vehicle, or of the fleet as a whole."""

    time: float = 0
    """Of its latest window."""
    model: str = ""
    detectors: dict[str, DetectorState] = {}
    """By symptom."""
    frozen_windows: int = 0
    frozen_alarm: str | None = None
    """The signal that is reported as frozen."""
    standing_load: float | None = None

    @property
    def is_alarmed(self) -> bool:
        """Whether any alarm is in force."""
        return bool(self.frozen_alarm) or any(detector.alarm for detector in self.detectors.values())


class DriftState(msgspec.Struct):
    """All that the monitor saves."""

    vehicles: dict[str, Health] = {}
    fleet: Health = msgspec.field(default_factory=Health)
    fleet_shifts: dict[str, float] = {}
    """By symptom, the median shift of the vehicles on the road when there was last a quorum."""
    has_quorum: bool = False
    polled_minute: float = 0
    windows_since_poll: int = 0


class DriftMonitor:
    """Raises and clears the drift alarms of each vehicle and of the fleet.

    Args:
        state: What it carries on from, and keeps up to date. It may have been saved with other symptoms.

    >>> monitor = DriftMonitor(DriftState())
    >>> windows = [ResidualWindow("bus-7", 120 * step, "model", usual_kw=25, load=0.3) for step in range(10)]
    >>> [(alarm.event, alarm.likely_cause) for window in windows for alarm in monitor.update(window)]
    [('raised', 'a stuck heater or another auxiliary load')]
    """

    def __init__(self, state: DriftState) -> None:
        self._state = state
        self._detector = Detector()
        for health in (state.fleet, *state.vehicles.values()):
            if health.detectors:
                health.detectors = {name: health.detectors.get(name) or _fresh(health.model) for name in SYMPTOMS}

    def update(self, window: ResidualWindow) -> list[Drift]:
        """Weigh one vehicle's `window`, and return the alarms that it raises or clears."""
        state = self._state
        health = state.vehicles.get(window.vehicle_id) or state.vehicles.setdefault(window.vehicle_id, Health())
        is_back = abs(window.time - health.time) > 4 * _ON_THE_ROAD_S
        if health.model != window.model or not health.detectors:
            _restart(health, window.model)
        health.time = window.time
        events = self._poll(window) + _check_frozen(health, window)
        if window.frozen:
            return events
        if window.standing_load is not None:
            health.standing_load = (window.standing_load + (health.standing_load or window.standing_load)) / 2

        for name, symptom in SYMPTOMS.items():
            if (size := getattr(window, name)) is None:
                continue
            own = health.detectors[name]
            low, high = self._innocent_range(name, window)
            shift = min(max(size - own.mean, low), high)
            own.smooth(size, restart=is_back)
            if self._test(own, name, size, window, shift):
                cause = symptom.rise_cause if own.alarm > 0 else symptom.fall_cause
                # With no effort signal, a dragging brake shows as a load that rests at stops.
                if name == "load" and own.alarm > 2 * max(health.standing_load or own.alarm, 0):
                    cause = SYMPTOMS["drag"].rise_cause
                events.append(_event(window, window.vehicle_id, name, own.alarm, cause))
        return events

    def excess_of(self, vehicle: str) -> float:
        """The share by which the alarms in force say that `vehicle` may use more than it did."""
        healths = (self._state.fleet, self._state.vehicles.get(vehicle, Health()))
        # A meter that reads low hides energy too.
        sizes = (
            abs(detector.alarm) if name == "gain" else detector.alarm
            for health in healths
            for name, detector in health.detectors.items()
        )
        return min(sum(size for size in sizes if size > 0), 1)

    def _innocent_range(self, name: str, window: ResidualWindow) -> tuple[float, float]:
        """The least and the most of a symptom that the fleet, or what the model cannot see, may account for."""
        low = high = self._state.fleet_shifts.get(name, 0.0)
        if not self._state.has_quorum:
            # Alone on the road: what the fleet last shared may or may not still hold, and no one shows the weather.
            low, high = min(low, 0), max(high, 0)
            if name == "load":
                return low - window.load_may_fall, high + window.load_may_rise
        return (low - window.gain_may_move, high + window.gain_may_move) if name == "gain" else (low, high)

    def _test(self, own: DetectorState, name: str, size: float, window: ResidualWindow, shift: float = 0) -> bool:
        symptom, noise = SYMPTOMS[name], getattr(window, f"{name}_noise")
        smallest = max(symptom.smallest, noise)
        alike_windows = (name == "load" and window.load_alike_windows) or symptom.alike_windows
        # Wald's bound: noise of this long-run variance gathers so much evidence once in exp(_LOG_WINDOWS) windows.
        by_chance = _LOG_WINDOWS * alike_windows * noise**2 / (2 * smallest)
        return self._detector.update(
            own, size, smallest, fleet_shift=shift, noise_threshold=by_chance, two_sided=bool(symptom.fall_cause)
        )

    def _poll(self, window: ResidualWindow) -> list[Drift]:
        """Find what the vehicles on the road have in common, and test that as one more vehicle."""
        state, minute = self._state, window.time // 60
        state.windows_since_poll += 1
        if minute == state.polled_minute or state.windows_since_poll < len(state.vehicles) / 10:
            return []
        state.polled_minute, state.windows_since_poll = minute, 0
        ages = [(abs(health.time - window.time), health) for health in state.vehicles.values()]
        driving = [health.detectors for age_s, health in ages if age_s <= _ON_THE_ROAD_S]
        state.has_quorum = len(driving) >= _QUORUM
        since_s = abs(window.time - state.fleet.time)
        if not state.has_quorum:
            if since_s > _REMEMBERED_S:
                state.fleet_shifts = {}
            return []
        state.fleet_shifts = {name: median(detectors[name].shift for detectors in driving) for name in SYMPTOMS}
        if since_s < _FLEET_STEP_S:
            return []

        events = []
        if not state.fleet.detectors:
            _restart(state.fleet, window.model)
        state.fleet.time = window.time
        for name, own in state.fleet.detectors.items():
            own.smooth(state.fleet_shifts[name], restart=True)
            if self._test(own, name, state.fleet_shifts[name], window):
                events.append(_event(window, None, name, own.alarm, SYMPTOMS[name].fleet_cause))
        return events


def _fresh(model: str, alarm: float = 0) -> DetectorState:
    return DetectorState.fresh(alarm, is_fitted=model != UNTRAINED)


def _restart(health: Health, model: str) -> None:
    """Another model has other errors, but an alarm stays in force until it is cleared."""
    alarms = {name: detector.alarm for name, detector in health.detectors.items()}
    health.detectors, health.model = {name: _fresh(model, alarms.get(name, 0)) for name in SYMPTOMS}, model


def _check_frozen(health: Health, window: ResidualWindow) -> list[Drift]:
    signal = window.frozen
    health.frozen_windows = min(max(health.frozen_windows + (1 if signal else -1), 0), _FROZEN_WINDOWS)
    if health.frozen_windows != (0 if health.frozen_alarm else _FROZEN_WINDOWS):
        return []
    health.frozen_alarm = signal
    cause = f"the {FREEZABLE.get(signal, signal)} signal has stopped changing" if signal else None
    event = "raised" if signal else "cleared"
    return [
        Drift(window.vehicle_id, as_stamp(window.time), "vehicle", "frozen", event, None, None, cause, window.model)
    ]


def _event(window: ResidualWindow, vehicle: str | None, symptom: str, size: float, cause: str | None) -> Drift:
    return Drift(
        vehicle_id=vehicle,
        time=as_stamp(window.time),
        scope="vehicle" if vehicle else "fleet",
        kind=symptom,
        event="raised" if size else "cleared",
        size_kw=round(size * window.usual_kw, 2) if size else None,
        size_pct=round(100 * size, 1) if size else None,
        likely_cause=cause if size else None,
        model=window.model,
    )

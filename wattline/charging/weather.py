"""The temperature that a bus's blocks are forecast at. The constants are chosen, not fitted."""

from dataclasses import dataclass

from wattline.charging.duties import day_of
from wattline.charging.forecast import ForecasterState
from wattline.charging.inputs import PlanningInputs
from wattline.charging.soc_projection import Temperature
from wattline.charging.vehicle_history import VehicleHistory
from wattline.io.times import DAY_S

_NOW_S = 3 * 3600
"""For this long, the bus's own thermometer is taken to say more than a forecast of the day's mean."""
_THERMOMETER_UNCERTAINTY_K, _PERSISTENCE_UNCERTAINTY_K = 3.0, 6.0
"""Allowances for taking its temperature to last for those hours, and for a day or more."""
_FORECAST_UNCERTAINTY_K = 4.7
"""The 95th percentile of two independent errors of 2 K: the forecast's, and a block's hours against the day's mean."""
_COLD_DAY_C = 5.0


@dataclass
class Weather:
    """What one bus can expect, from its `history`, the forecast in `inputs` and the trips `seen`, as of `now`."""

    history: VehicleHistory
    inputs: PlanningInputs
    seen: ForecasterState
    now: float
    lacks_forecast: bool = False
    """Set once it has been asked about a time in the next day that has none."""

    def at(self, time: float) -> Temperature:
        """The temperature to expect at the Unix `time`."""
        history, seen = self.history, self.seen
        if history.status and abs(time - history.status.time) < _NOW_S and history.temp_c is not None:
            return Temperature(history.temp_c, _THERMOMETER_UNCERTAINTY_K)
        if (temp_c := self.inputs.temps_c.get(day_of(time, self.inputs.zone))) is not None:
            return Temperature(temp_c, _FORECAST_UNCERTAINTY_K)
        self.lacks_forecast |= time - self.now < DAY_S
        if history.day_temp_c is not None:
            return Temperature(history.day_temp_c, _PERSISTENCE_UNCERTAINTY_K)
        # The coldest that the fleet has known, or a cold day.
        return Temperature(seen.ranges["temp_c"][0] if "temp_c" in seen.ranges else None if seen.trips else _COLD_DAY_C)

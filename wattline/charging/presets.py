"""Typical buses and heaters, for planning a fleet that has no telemetry yet.

Every figure is an engineering estimate, not a maker's figure or a fit. docs/planning.md compares one with real buses.
"""

from dataclasses import dataclass
from typing import NamedTuple

from wattline.charging.forecast import Forecaster, ForecasterState
from wattline.charging.terms import TERMS, Drive, term_values
from wattline.config.fleet import TYPICAL_CAPACITY_KWH
from wattline.errors import WattlineError


class Body(NamedTuple):
    """A size of bus. Its mass is with half a load, and its capacity is usable."""

    length_m: float
    mass_t: float
    capacity_kwh: float


BODIES = {"midi": Body(9, 10, 200), "12m": Body(12, 14.5, TYPICAL_CAPACITY_KWH), "articulated": Body(18, 22, 450)}
"""The 12 m bus is the one that the forecast starts from. The others' masses and batteries go roughly by length."""
HEATERS = ("electric", "heat-pump", "diesel")
_REFERENCE = BODIES["12m"]
_HEAT_KW_PER_K = 0.9
"""What a 12 m cabin loses with its doors in use. Chosen so that a heater of 25 to 30 kW is at its limit near -15 C."""
_COP_AT_0_C, _COP_PER_K = 2.2, 0.06
"""A heat pump's heat for each kWh. Chosen to fall to 1, a plain resistor's, at -20 C."""
_DIESEL_SHARE = 0.05
"""A diesel heater's pump and fans, as a share of its heat: about 1 kW in hard frost."""
_PRIORS = {term.name: term.prior_mean for term in TERMS}


@dataclass(frozen=True)
class Preset:
    """A `bus` from `BODIES` with a `heater` from `HEATERS`. Driving scales with its mass, and the cabin its length.

    >>> frost = Drive(km=20, hours=1, temp_c=-10)
    >>> [round(Preset("12m", heater).energy_kwh(frost)) for heater in HEATERS]
    [44, 36, 22]
    """

    bus: str
    heater: str

    def __post_init__(self) -> None:
        for option, name, names in (("bus", self.bus, BODIES), ("heater", self.heater, HEATERS)):
            if name not in names:
                raise WattlineError(f"There is no {option} {name!r}. Choose from {', '.join(names)}.")

    @property
    def body(self) -> Body:
        """Its size."""
        return BODIES[self.bus]

    def energy_kwh(self, drive: Drive) -> float:
        """The energy that `drive` takes from the battery."""
        values = term_values(drive)
        driving_kwh = sum(_PRIORS[name] * values[name] for name in ("distance", "ascent", "descent"))
        cabin_kwh = sum(_PRIORS[name] * values[name] for name in ("duration", "cooling"))
        cop = max(_COP_AT_0_C + _COP_PER_K * (drive.temp_c or 0), 1)
        share = {"electric": 1, "heat-pump": 1 / cop, "diesel": _DIESEL_SHARE}[self.heater]
        cabin_kwh += share * _HEAT_KW_PER_K * values["heating"]
        body = self.body
        return driving_kwh * body.mass_t / _REFERENCE.mass_t + cabin_kwh * body.length_m / _REFERENCE.length_m

    def forecaster(self) -> Forecaster:
        """A forecaster of this bus. It adds no margin for unseen frost, since the heater's figures cover that."""
        state = ForecasterState(ranges={"temp_c": (-273, 273)})
        return Forecaster(state, lambda drives: [(drive, self.energy_kwh(drive)) for drive in drives])

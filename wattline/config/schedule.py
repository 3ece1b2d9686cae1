"""The `[schedule]` settings: each depot's supply, chargers and tariff."""

from datetime import time
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from wattline.config.section import Count, Positive, Section

Price = Annotated[float, Field(allow_inf_nan=False)]
NotNegative = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Weekday = Literal["mon", "tue", "wed", "thu", "fri", "sat", "sun"]


class Rate(Section):
    """One entry of `time_of_use`: a price between two times of the fleet's clock, which may span midnight."""

    start: time
    end: time
    price_per_kwh: Price
    days: tuple[Weekday, ...] = ()
    """On which it starts. With none, every day."""


class Supply(Section):
    """A depot's connection, chargers and tariff. Power is from the grid, and money is in any one currency."""

    site_limit_kw: Positive | None = None
    """For the buses and the other load together."""
    other_load_kw: NotNegative = 0
    other_load: Path | None = None
    """A table of times and kW, which is added to `other_load_kw`."""
    chargers: Count | None = None
    """How many buses can draw at once. Unset, all can."""
    charger_kw: Positive | None = None
    price_per_kwh: Price = 0
    """Outside the hours of `time_of_use`."""
    time_of_use: tuple[Rate, ...] = ()
    """Where two overlap, the later entry holds."""
    prices: Path | None = None
    """A table of times and prices, which are added to the others, as a market's are to a network's."""
    demand_charge_per_kw: NotNegative = 0
    """On the highest quarter of an hour of each billing period."""
    billing_day: Annotated[int, Field(ge=1, le=28)] = 1
    """The day of the month on which a billing period starts."""


class Schedule(Supply):
    """The `[schedule]` settings. Those of `Supply` hold for each depot that does not set its own."""

    depots: dict[str, Supply] = Field(default_factory=dict)
    margin_s: Annotated[float, Field(ge=0, le=6 * 3600)] | None = None
    """How long before it leaves a bus is to be ready. Unset, it is 900 for requests, and 0 for a table of stays."""
    taper_from_pct: Annotated[float, Field(gt=0, le=100)] = 90
    """Above this SOC, the most that a battery takes falls in a straight line."""
    taper_end_share: Annotated[float, Field(gt=0, le=1)] = 0.25
    """The share of full power that is left at 100%."""

    @model_validator(mode="after")
    def _leaves_power(self) -> Self:
        for depot in (None, *self.depots):
            supply = self.supply(depot)
            if supply.site_limit_kw and supply.other_load_kw >= supply.site_limit_kw:
                raise ValueError("other_load_kw must be below site_limit_kw")
        return self

    def supply(self, depot: str | None) -> Supply:
        """Return the settings of `depot`: its own where it has them, and otherwise this section's.

        >>> north = Schedule(site_limit_kw=900, chargers=8, depots={"north": {"chargers": 4}}).supply("north")
        >>> north.site_limit_kw, north.chargers
        (900.0, 4)
        """
        own = self.depots.get(depot or "", self)
        return Supply.model_construct(
            **{name: getattr(own if name in own.model_fields_set else self, name) for name in Supply.model_fields}
        )

    def files(self) -> list[Path | None]:
        """Return the tables that the section names, or None where unset."""
        return [path for supply in (self, *self.depots.values()) for path in (supply.prices, supply.other_load)]

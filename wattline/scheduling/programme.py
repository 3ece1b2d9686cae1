"""The linear programme of a depot's charging, which HiGHS solves.

Every need is soft, so that the answer is a plan with shortfalls and never "infeasible". The weights rank the aims:
energy by departure, then the margin, then cost, and last, charging early.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

from wattline.arrays import Array
from wattline.errors import WattlineError
from wattline.scheduling.site import STEP_H, STEP_S, Site
from wattline.scheduling.stays import Slots, Stay, column, most_kw_of

_DEAREST_KWH = 1e4
"""Costs are scaled so that a kWh costs at most this, which keeps the least of them above the solver's tolerance."""
_MARGIN_WEIGHT, _GUESS_WEIGHT, _SHORTFALL_WEIGHT = 2, 4, 20
"""Of a kWh, in units of the dearest. Only their order matters, with room for what the taper takes."""
_TIE_BREAK = 0.01
"""The share of a real cost that an aim may have which is only there to choose between equal plans."""
_MANY_SLOTS = 20_000
"""About 500 buses for a night. Above it, a bus with time to spare has one power for each hour, which solves faster."""
_TIME_LIMIT_S = 120.0
"""Well within a step, and many times what a thousand buses take."""


class SolveError(WattlineError):
    """The solver gave no plan."""


class _Rows:
    """Constraints, gathered a block at a time."""

    def __init__(self) -> None:
        self._entries: list[tuple[Array, ...]] = []
        self.limits: Array = np.zeros(0)

    def add(self, limits: Array, *terms: tuple[Array, Array, Array | float]) -> None:
        """Add a row for each of the `limits`. A term is rows within this block, variables and coefficients."""
        for rows, variables, values in terms:
            self._entries.append((rows + len(self.limits), variables, np.broadcast_to(values, len(rows))))
        self.limits = np.append(self.limits, limits)

    def matrix(self, width: int) -> sparse.csr_array:
        """Return the coefficients, for `width` variables."""
        rows, variables, values = map(np.concatenate, zip(*self._entries, strict=True))
        return sparse.csr_array((values, (rows, variables)), shape=(len(self.limits), width))


class Programme:
    """The programme for these `stays` at a `site`. It chooses the kW in each of the `slots`.

    Args:
        stays: What the buses need.
        site: The limits and the tariff.
        slots: When they may charge. There is at least one.
        margin_s: How long before its departure a bus should be ready.
        paid_peaks_kw: By billing period, the load up to which there is no further demand charge.
    """

    def __init__(
        self, stays: Sequence[Stay], site: Site, slots: Slots, margin_s: float, paid_peaks_kw: Mapping[int, float]
    ) -> None:
        self._stays, self._site, self._slots = stays, site, slots
        self._steps, self._step_of = np.unique(slots.step, return_inverse=True)
        self._costs: Array = np.zeros(0)
        self._bounds: Array = np.zeros((0, 2))
        self._equal, self._at_most = _Rows(), _Rows()
        self.most_kw = most_kw_of(stays, site)[slots.stay]

        price = site.price_per_kwh(self._steps)
        span_h = STEP_H * len(self._steps)
        # With no demand charge, the lowest peak still chooses among the plans that cost the same.
        price_scale = float(np.abs(price).max())
        per_kw = site.supply.demand_charge_per_kw or _TIE_BREAK * STEP_H * price_scale or 1.0
        scale = _DEAREST_KWH / (2 * price_scale + per_kw / STEP_H)
        delay_cost = _TIE_BREAK * min(per_kw / span_h, price_scale or np.inf)
        self._kw = self._add_power(scale * price, scale * delay_cost, margin_s)
        self._add_needs()
        self._add_peaks(scale * per_kw, paid_peaks_kw)
        self._add_site_limits()
        self._add_tapers()

    def solve(self) -> Array:
        """Return the best kW for each slot, or raise `SolveError`."""
        width = len(self._costs)
        result = linprog(
            self._costs,
            self._at_most.matrix(width),
            self._at_most.limits,
            self._equal.matrix(width),
            self._equal.limits,
            self._bounds,
            method="highs-ipm",
            options={"time_limit": _TIME_LIMIT_S},
        )
        if not result.success:
            raise SolveError(f"No plan was found for {len(self._stays)} stays: {result.message}")
        # Down to whole milliwatts, so that the solver's tolerance leaves no trace of power in an idle slot.
        return np.minimum(np.floor(result.x[self._kw].clip(0) * 1e6 + 1e-3) / 1e6, self.most_kw)

    def _variables(self, costs: Array, least: Array | float = 0, most: Array | float = np.inf) -> Array:
        first = len(self._costs)
        self._costs = np.append(self._costs, costs)
        self._bounds = np.vstack([self._bounds, np.column_stack(np.broadcast_arrays(least, most, costs)[:2])])
        return np.arange(first, len(self._costs))

    def _add_power(self, price: Array, delay_cost: float, margin_s: float) -> Array:
        slots = self._slots
        arrival, departure = (column(self._stays, name)[slots.stay] for name in ("arrival", "departure"))
        # As a share of the stay, so that the bus that leaves first is served first.
        delay = (slots.start - arrival) / (departure - arrival)
        is_in_margin = slots.end > departure - margin_s
        per_kwh = price[self._step_of] + delay_cost * delay + _MARGIN_WEIGHT * _DEAREST_KWH * is_in_margin
        is_new = self._starts_block(departure - arrival, is_in_margin)
        block = np.cumsum(is_new) - 1
        return self._variables(np.bincount(block, per_kwh * slots.hours), most=self.most_kw[is_new])[block]

    def _starts_block(self, stay_s: Array, is_in_margin: Array) -> Array:
        """Whether each slot has a power of its own, and not that of the slot before."""
        slots = self._slots
        if len(slots) <= _MANY_SLOTS:
            return np.ones(len(slots), bool)
        is_tight = 3600 * column(self._stays, "grid_kwh")[slots.stay] / self.most_kw > stay_s / 2
        kinds = np.array([slots.stay, slots.start // 3600, is_in_margin])
        return is_tight | np.diff(kinds, prepend=-1).any(axis=0)

    def _add_needs(self) -> None:
        weights = np.where(column(self._stays, "is_guess"), _GUESS_WEIGHT, _SHORTFALL_WEIGHT)
        shortfall = self._variables(_DEAREST_KWH * weights)
        self._equal.add(
            column(self._stays, "grid_kwh"),
            (self._slots.stay, self._kw, self._slots.hours),
            (np.arange(len(shortfall)), shortfall, 1),
        )

    def _add_peaks(self, cost_per_kw: float, paid_peaks_kw: Mapping[int, float]) -> None:
        periods, period_of = np.unique(self._site.billing_period(self._steps), return_inverse=True)
        paid_kw = np.array([paid_peaks_kw.get(period, 0.0) for period in periods.tolist()])
        peaks = self._variables(np.full(len(periods), cost_per_kw), least=paid_kw)
        # A plan that starts within a step has only the rest of that step to fill.
        step_h = np.minimum(STEP_S, (self._steps + 1) * STEP_S - self._slots.start.min()) / 3600
        self._at_most.add(
            -self._site.other_load_kw(self._steps),
            (self._step_of, self._kw, self._slots.hours / step_h[self._step_of]),
            (np.arange(len(self._steps)), peaks[period_of], -1),
        )

    def _add_site_limits(self) -> None:
        supply = self._site.supply
        if supply.site_limit_kw:
            free_kw = (supply.site_limit_kw - self._site.other_load_kw(self._steps)).clip(0)
            self._at_most.add(free_kw, (self._step_of, self._kw, 1))
        if supply.chargers:
            # This lets buses share a charger within a step. `chargers.py` then gives each to one.
            per_kw = column(self._stays, "buses")[self._slots.stay] / self.most_kw
            self._at_most.add(np.full(len(self._steps), supply.chargers), (self._step_of, self._kw, per_kw))

    def _add_tapers(self) -> None:
        """Bound each power by the taper at the time that it ends, through a running total of the stay's energy."""
        kw, first = np.unique(self._kw, return_index=True)
        stay, hours = self._slots.stay[first], np.add.reduceat(self._slots.hours, first)
        after_kwh, slope = np.array([one.taper or (np.inf, 0) for one in self._stays])[stay].T
        own_kw, needed_kwh = (column(self._stays, name)[stay] for name in ("max_charge_kw", "grid_kwh"))
        (tapered,) = np.nonzero(slope * (needed_kwh - after_kwh).clip(0) > (own_kw - self.most_kw[first]).clip(0))
        drawn, rows, kw = self._variables(np.zeros(len(tapered))), np.arange(len(tapered)), kw[tapered]
        (later,) = np.nonzero(np.diff(stay[tapered], prepend=-1) == 0)
        self._equal.add(
            np.zeros(len(rows)), (rows, drawn, 1), (later, drawn[later - 1], -1), (rows, kw, -hours[tapered])
        )
        limits_kw = own_kw[tapered] + slope[tapered] * after_kwh[tapered]
        self._at_most.add(limits_kw.clip(0), (rows, kw, 1), (rows, drawn, slope[tapered]))

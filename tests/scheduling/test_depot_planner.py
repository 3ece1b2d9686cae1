"""The planner, against answers worked out by hand and against its limits."""

from itertools import combinations
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

from wattline.config import Supply
from wattline.scheduling import programme
from wattline.scheduling.planner import plan_depot
from wattline.scheduling.rolling import charge_on_arrival, plan_rolling
from wattline.scheduling.site import Site
from wattline.scheduling.stays import Stay, Taper

MONDAY, HOUR = 1_704_672_000, 3600


def stay(bus, first_h, last_h, kwh, kw=100, **rest):
    return Stay(bus, MONDAY + first_h * HOUR, MONDAY + last_h * HOUR, kwh, kw, **rest)


@st.composite
def depots(draw):
    stays = []
    for number in range(draw(st.integers(1, 6))):
        arrival, taper = MONDAY + 60 * draw(st.integers(0, 500)), draw(st.sampled_from([None, Taper(40, 0.5)]))
        departure = arrival + 60 * draw(st.integers(1, 300))
        stays.append(Stay(str(number), arrival, departure, draw(st.integers(0, 200)), 100, taper=taper))
    supply = Supply(
        site_limit_kw=draw(st.sampled_from([None, 60, 170])),
        other_load_kw=draw(st.sampled_from([0, 25])),
        chargers=draw(st.sampled_from([None, 1, 2])),
        charger_kw=draw(st.sampled_from([None, 70])),
        time_of_use=[{"start": "02:00", "end": "04:00", "price_per_kwh": draw(st.sampled_from([0, -0.1, 0.3]))}],
        demand_charge_per_kw=draw(st.sampled_from([0, 10])),
    )
    return stays, Site(supply)


@given(depots(), st.booleans(), st.sampled_from([0, 900]), st.sampled_from([0, programme._MANY_SLOTS]))
@settings(max_examples=40, deadline=None)
def test_no_limit_is_passed_and_no_bus_charges_while_away(depot, is_rolling, margin_s, many_slots):
    stays, site = depot
    with patch.object(programme, "_MANY_SLOTS", many_slots):
        plan = plan_rolling(stays, [], site, margin_s) if is_rolling else plan_depot(stays, site, margin_s)
    supply, kw = site.supply, np.zeros((len(stays), 800))
    for index, start, end, power in zip(plan.slots.stay, plan.slots.start, plan.slots.end, plan.kw, strict=True):
        assert stays[index].arrival <= start < end <= stays[index].departure
        kw[index, int(start - MONDAY) // 60 : int(end - MONDAY) // 60] += power
    assert kw.min() >= 0 and kw.max() <= (supply.charger_kw or 100)
    assert kw.sum(0).max() + supply.other_load_kw <= (supply.site_limit_kw or np.inf) + 1e-5
    assert (kw > 0).sum(0).max() <= (supply.chargers or np.inf)
    assert kw.sum(1) / 60 + plan.shortfall_kwh == approx([one.grid_kwh for one in stays], abs=0.011)
    for one, own in zip(stays, kw, strict=True):
        assert not one.taper or (own <= 100 - 0.5 * (own.cumsum() / 60 - 40) + 1e-4).all()


@pytest.mark.parametrize("seed", range(5))
def test_the_peak_is_that_of_the_densest_interval(seed):
    """Where power is unlimited, this is the optimum: Yao, Demers and Shenker's result for speed scaling."""
    rng = np.random.default_rng(seed)
    rows = [(a, a + h, kwh) for a, h, kwh in rng.integers([0, 1, 10], [12, 9, 200], (8, 3)).tolist()]
    densities = (sum(kwh for a, d, kwh in rows if s <= a and d <= e) / (e - s) for s, e in combinations(range(21), 2))
    assert plan_depot([stay("a", *row, kw=5000) for row in rows], Site()).peak_kw == approx(max(densities), abs=1e-3)


@pytest.mark.parametrize(("per_kw", "peak_kw", "cost"), [(0, 100, 20), (0.1, 100, 30), (10, 50, 540)])
def test_cheap_hours_are_weighed_against_the_demand_charge(per_kw, peak_kw, cost):
    cheap = {"start": "23:00", "end": "02:00", "price_per_kwh": 0.1, "days": ["sun"]}
    site = Site(Supply(price_per_kwh=0.3, time_of_use=[cheap], demand_charge_per_kw=per_kw))
    plan = plan_depot([stay("a", 0, 4, 200)], site)
    assert (plan.peak_kw, plan.cost) == approx((peak_kw, cost), abs=0.01)


def test_the_margin_and_cost_give_way_to_getting_a_bus_out():
    plan = plan_depot([stay("a", 0, 2, 100), stay("b", 4, 5, 90), stay("c", 6, 7, 130)], Site(), margin_s=1800)
    assert plan.slots.end[plan.slots.stay == 0].max() <= MONDAY + 1.5 * HOUR
    assert plan.shortfall_kwh == approx([0, 0, 30])


def test_a_peak_that_is_paid_for_is_used_early():
    site = Site()
    plan = plan_depot([stay("a", 0, 8, 160)], site, paid_peaks_kw={site.period_at(MONDAY): 80})
    assert plan.kw == approx([80] * 8)


def test_one_charger_serves_three_buses_in_turn():
    plan = plan_depot([stay("a", 0, 3, 100), stay("b", 0, 2, 100), stay("c", 0, 3, 100)], Site(Supply(chargers=1)))
    assert not plan.shortfall_kwh.any() and len(set(plan.slots.step)) == len(plan.slots) == 12


def test_a_rolling_plan_does_not_see_what_comes_later():
    history, known = [stay("h", -22, -18, 200)], [stay("a", 0, 9, 300)]
    plans = [plan_rolling(known + later, history, Site()) for later in ([], [stay("b", 3, 5, 190)])]
    before = [plan.charging_kw[:12] for plan in plans]
    assert before[0] == approx(before[1]) and before[0][0] > 300 / 9 + 10


def test_on_arrival_is_at_full_power():
    assert charge_on_arrival([stay("a", 0, 4, 60)], Site()).kw == approx([100, 100, 40])

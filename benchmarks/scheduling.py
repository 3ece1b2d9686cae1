"""Depot plans: Utah's real stays, a simulated fleet in closed loop, and the time for 1,000 buses."""

import time
from dataclasses import replace

import numpy as np
import pandas as pd
from depot_requests import CAPACITY_KWH, EFFICIENCY, request

import wattline
from benchmarks import recordings
from wattline.config import Settings
from wattline.scheduling.plan import DepotPlan
from wattline.scheduling.planner import plan_depot
from wattline.scheduling.reading import read_site
from wattline.scheduling.rolling import charge_on_arrival
from wattline.scheduling.scheduler import Scheduler
from wattline.scheduling.site import STEP_H, STEP_S
from wattline.scheduling.stays import Slots, Stay, taper_of

HELD_OUT_FROM = "2024-10-10 12:00"
FIRST_NOON, HOUR, DAY = 1_728_302_400, 3600, 86_400
NIGHTS, RESERVE_PCT = 5, 10
ENERGY_ERROR, LATENESS_S = 0.08, 900
"""Standard deviations of a block's energy about its forecast, and of its return about the roster's."""
DEMAND_PER_KW = 12 * NIGHTS / 30


def utah():
    stays = recordings.folder() / "utah"
    plans = wattline.schedule(stays / "stays.csv", rolling=True, first=HELD_OUT_FROM).attrs["depots"][0]
    recorded = pd.read_csv(stays / "recorded.csv").query("hour >= @HELD_OUT_FROM").groupby("hour").kw.sum().max()
    print(f"Utah from {HELD_OUT_FROM}: {plans['stays']} stays, recorded peak {recorded:.0f} kW")
    print(pd.DataFrame(plans["plans"]).T.to_string())


def settings_for(**rules):
    prices = recordings.folder() / "prices" / "netherlands-2024-10.csv"
    return Settings(schedule={"prices": prices, "demand_charge_per_kw": DEMAND_PER_KW, **rules})


def roster(buses, rng):
    """Each bus's return and departure, in seconds from noon, and the points of SOC that its block should use."""
    back, out = (STEP_S * rng.integers(4 * first, 4 * last, buses) for first, last in ((5, 12), (17, 20)))
    return back, out, rng.uniform(35, 78, buses)


def closed_loop(buses, settings, seed):
    """Buses return early or late, having used more or less than forecast, and draw what the plan gives them."""
    rng = np.random.default_rng(seed)
    back, out, block_pct = roster(buses, rng)
    upper_pct = block_pct * (1 + 1.645 * ENERGY_ERROR)
    target_pct = np.minimum(RESERVE_PCT + upper_pct, 100)
    site, kwh_per_pct = read_site(settings, None), CAPACITY_KWH / 100 / EFFICIENCY
    scheduler, soc_pct, stays, drawn, lowest_pct = Scheduler(settings, lambda _: site), target_pct.copy(), [], [], []
    for noon in range(FIRST_NOON, FIRST_NOON + NIGHTS * DAY, DAY):
        came = noon + back + STEP_S * np.round(rng.normal(0, LATENESS_S, buses) / STEP_S)
        bound_pct = (soc_pct - upper_pct).clip(0)
        soc_pct = soc_pct - block_pct * rng.normal(1, ENERGY_ERROR, buses)
        lowest_pct += soc_pct.tolist()
        soc_pct, first = soc_pct.clip(0), len(stays)
        for bus in range(buses):
            needed_kwh, taper = (
                (target_pct - soc_pct)[bus] * kwh_per_pct,
                taper_of(soc_pct[bus], CAPACITY_KWH, 100, settings),
            )
            stays.append(Stay(str(bus), came[bus], noon + out[bus], needed_kwh, 100, taper=taper))
        for now in range(int(came.min()), noon + out.max(), STEP_S):
            is_here = (came <= now) & (now < noon + out)
            for bus in range(buses):
                rest = {"departure": noon + out[bus] + DAY * (now >= noon + out[bus]), "target_pct": target_pct[bus]}
                if is_here[bus]:
                    scheduler.take(request(str(bus), now, round(soc_pct[bus], 1), arrival=came[bus], **rest))
                else:
                    due = noon + back[bus] + DAY * (now >= came[bus])
                    scheduler.take(request(str(bus), now, bound_pct[bus], state="in_service", arrival=due, **rest))
            for bus, row in enumerate(scheduler.plan(now)):
                if is_here[bus] and row.start == row.issued:
                    soc_pct[bus] += row.kw * STEP_H / kwh_per_pct
                    drawn.append((first + bus, now, row.kw))
    stay, start, kw = map(np.array, zip(*drawn, strict=True))
    return DepotPlan(stays, site, Slots(stay, start, start + STEP_S), kw), np.array(lowest_pct)


def fleet(seed):
    plan, lowest_pct = closed_loop(100, settings_for(site_limit_kw=2500), seed)
    # Hindsight gives each bus what the loop gave it, so that neither gains by delivering less.
    served = [replace(stay, grid_kwh=kwh) for stay, kwh in zip(plan.stays, plan.delivered_kwh, strict=True)]
    best, blind = plan_depot(served, plan.site), charge_on_arrival(served, plan.site)
    print(
        f"100 buses, seed {seed}: cost {plan.cost / best.cost - 1:+.1%} on hindsight, against "
        f"{blind.cost / best.cost - 1:+.1%} on arrival; peak {plan.peak_kw:.0f}, {best.peak_kw:.0f} and "
        f"{blind.peak_kw:.0f} kW; most short {plan.shortfall_kwh.max():.1f} kWh; "
        f"stranded {(lowest_pct <= 0).sum()} of {len(lowest_pct)}"
    )


def speed():
    back, out, block_pct = roster(1000, np.random.default_rng(0))
    cases = {"to their targets": ({}, 0), "all to 100%": ({}, 100), "600 chargers": ({"chargers": 600}, 0)}
    for name, (rules, least_pct) in cases.items():
        settings = settings_for(site_limit_kw=25_000, **rules)
        site = read_site(settings, None)
        scheduler = Scheduler(settings, lambda _, site=site: site)
        for bus, used_pct in enumerate(block_pct):
            target_pct = min(max(RESERVE_PCT + 1.13 * used_pct, least_pct), 100)
            rest = {"target_pct": target_pct, "state": "in_service", "arrival": FIRST_NOON + back[bus]}
            scheduler.take(request(str(bus), FIRST_NOON, target_pct - used_pct, FIRST_NOON + out[bus], **rest))
        began = time.process_time()
        short_kwh = sum(row.shortfall_kwh for row in scheduler.plan(FIRST_NOON))
        print(f"1,000 buses, {name}: {time.process_time() - began:.2f} CPU s, {short_kwh:.0f} kWh short")


def main():
    utah()
    for seed in (1, 2):
        fleet(seed)
    speed()

"""The energy forecast on real trips, requests and alerts on real nights, and a simulated cold snap."""

from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
import numpy as np
import pandas as pd

import wattline
from benchmarks import recordings
from examples.scheduler import allocate
from wattline.charging.inputs import PlanningInputs
from wattline.engine.fleet import FleetStage
from wattline.engine.vehicles import Engine
from wattline.jobs import training
from wattline.jobs.backlog import Backlog
from wattline.models.router import ModelRouter
from wattline.models.training import Options
from wattline.producers.simulator import CAPACITY_KWH, HZ, ZONE, Fault, Simulation
from wattline.study.nights import summarise
from wattline.telemetry.signals import COLUMN

BUSES, DAYS, HOURS, WARM_UP_DAYS = 10, 28, 8, 7
SNAP = Fault("cold_snap", day=15, lasting_s=7 * 86_400)
DEPOT_KW, NIGHT_H, STEP_H = 250, 13, 0.05
RESERVE_PCT, STRANDED_PCT, EFFICIENCY = 10, 2, 0.93
FORECAST_ERROR_K = 2
HELD_OUT_AFTER = "2000-04-15"


def run_depot(requests):
    """The kWh that reach each battery overnight."""
    requests, given = {one["vehicle_id"]: dict(one) for one in requests}, {}
    for _ in range(round(NIGHT_H / STEP_H)):
        for vehicle, kw in allocate(requests.values(), DEPOT_KW).items():
            request = requests[vehicle]
            grid_kwh = min(kw * STEP_H, request["grid_kwh"])
            request["grid_kwh"] -= grid_kwh
            request["charging_minutes"] = 60 * request["grid_kwh"] / request["max_charge_kw"]
            given[vehicle] = given.get(vehicle, 0) + EFFICIENCY * grid_kwh
    return given


def write_orders(folder, fleet, km):
    noise = np.random.default_rng(0).normal(0, FORECAST_ERROR_K, DAYS + 2)
    days = (
        f"{fleet.first_day + timedelta(day)},{fleet.mean_temp_c(day + 1) + noise[day]:.1f}\n" for day in range(DAYS + 2)
    )
    (folder / "weather.csv").write_text("date,temp_c\n" + "".join(days))
    starts = (5 * 60 + 25 + 10 * bus for bus in range(BUSES))
    rows = (
        f"bus-{bus:02},{bus},{start // 60}:{start % 60:02},{start // 60 + HOURS}:{start % 60:02},{km:.0f},49\n"
        for bus, start in enumerate(starts, 1)
    )
    (folder / "roster.csv").write_text("bus,block,departure,arrival,distance,route\n" + "".join(rows))


def closed_loop(fleet, bundle, settings, margin):
    """Each bus-day's SOC on return, after the first week. With no margin, the scheduler follows Wattline."""
    engine, stage = Engine(ModelRouter(bundle, settings.fleet), settings), FleetStage(settings)
    stage.take(PlanningInputs.read(settings, ZONE))
    soc, returns, used_pct = dict.fromkeys(range(1, BUSES + 1), 100.0), [], []
    for day in range(1, DAYS + 1):
        backlog = Backlog()
        for bus in soc:
            records = fleet.bus_day(bus, day, soc[bus])[::HZ]
            records = records[: np.argmax(records.values[:, COLUMN["charging"]])]  # Before the simulator's own charge.
            backlog.write(engine.step(records))
            backlog.write(engine.sign_off(f"bus-{bus:02}"))
            before, soc[bus] = soc[bus], records.values[-1, COLUMN["soc_pct"]]
            if day > WARM_UP_DAYS:
                returns.append(soc[bus])
            else:
                used_pct.append(before - soc[bus])
        for summaries in backlog.in_time_order():
            stage.step(summaries, issuing=False)
        stage.run_clock(summaries[-1].time + 3600)  # By which time every bus is known to be back.
        requests = msgspec.to_builtins(stage.finish().rows("charging"))
        if margin is not None or day < WARM_UP_DAYS:
            # Every block is as long, so the first week's kWh/km comes to its mean use.
            target = 100 if day < WARM_UP_DAYS else min(RESERVE_PCT + np.mean(used_pct) * (1 + margin), 100)
            for bus, request in zip(soc, requests, strict=True):
                request["grid_kwh"] = max(target - soc[bus], 0) * CAPACITY_KWH / 100 / EFFICIENCY
        given = run_depot(requests)
        soc = {bus: min(pct + 100 * given.get(f"bus-{bus:02}", 0) / CAPACITY_KWH, 100) for bus, pct in soc.items()}
    return np.array(returns)


def rounded(scores):
    return {name: round(value, 2) for name, value in scores.items() if isinstance(value, int | float)}


def forecasts():
    zurich = wattline.Settings(fleet={"timezone": "Europe/Zurich"})
    scores = wattline.backtest(recordings.folder() / "ztbus" / "metaData.csv", "2022-01-01", config=zurich).attrs
    print("ZTBus from 2022:", rounded(scores))
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for name, records in recordings.scut().items():
            result = wattline.replay(records, wattline.Bundle.untrained(), folder / name)
            first = (result.trips.start.min() + timedelta(7)).date().isoformat()
            scores = wattline.backtest(folder / name / "trips.csv", first).attrs
            scores["capacity_kwh"] = result.charging.capacity_kwh[0]
            print(f"SCUT {name}, after its first week:", rounded(scores))


def nights():
    shanghai = wattline.Settings(fleet={"timezone": ZONE})
    rows = pd.concat([wattline.backtest(path, config=shanghai) for path in recordings.scut().values()])
    for title, own in (
        ("to 15 April", rows[rows.night <= HELD_OUT_AFTER]),
        ("held out", rows[rows.night > HELD_OUT_AFTER]),
    ):
        print(f"SCUT nights, {title}:", summarise(own))
    for path in recordings.scut().values():
        alerts = wattline.replay(path, wattline.Bundle.untrained(), config=shanghai).alerts
        for alert in alerts[alerts.event == "raised"].itertuples():
            print(f"{alert.time.tz_convert(ZONE):%d %b %H:%M} {alert.kind}: {alert.message}")


def cold_snap():
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        fleet = Simulation(BUSES, DAYS, HOURS, seed=11, faults=[SNAP])
        history = (records[::HZ] for records in Simulation(2, 7, HOURS, seed=12))
        bundle = training.TrainingData(history, wattline.Settings()).fit(Options())
        km = np.mean([np.ptp(fleet.bus_day(bus, 1).values[:, COLUMN["odometer_km"]]) for bus in range(1, BUSES + 1)])
        write_orders(folder, fleet, km)
        duties = {"charging": {"roster": folder / "roster.csv"}}
        informed = wattline.Settings(fleet={"timezone": ZONE, "weather": folder / "weather.csv"}, **duties)
        blind = wattline.Settings(fleet={"timezone": ZONE}, **duties)
        policies = {
            "Wattline, with a weather forecast": (informed, None),
            "Wattline, without one": (blind, None),
            "kWh/km + 60%": (blind, 0.6),
            # The depot has power for this, so no foresight could strand fewer.
            "Full every night": (blind, np.inf),
        }
        for title, (settings, margin) in policies.items():
            soc = closed_loop(fleet, bundle, settings, margin)
            excess_kwh = np.maximum(soc - RESERVE_PCT, 0).mean() * CAPACITY_KWH / 100
            print(
                f"{title:34} of {len(soc)} bus-days, {(soc <= STRANDED_PCT).sum():3} stranded, "
                f"{(soc < RESERVE_PCT).sum():3} into the reserve; {excess_kwh:.0f} kWh of excess each",
                flush=True,
            )


def main():
    forecasts()
    nights()
    cold_snap()

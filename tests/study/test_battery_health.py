"""Capacity from measured energy against SOC."""

import numpy as np
import pandas as pd
from drives import leg, replay, stand
from pytest import approx

import wattline
from wattline.study.report.battery import capacities

DAY = 86_400


def shift(day, capacity_kwh, vehicle="bus", **signals):
    """72 kWh in two hours, with SOC in whole points."""
    start, full = day * DAY, 95 + day % 7 / 7
    soc = lambda time: round(full - (time - start) / capacity_kwh)  # noqa: E731
    return leg(start, 7200, step=20, vehicle=vehicle, soc_pct=soc, **signals)


def test_a_planted_fade_is_found_and_energy_from_soc_gives_no_figure(tmp_path):
    truth = dict.fromkeys(range(5), 300) | dict.fromkeys(range(20, 25), 270)
    records = [one for day, kwh in truth.items() for one in shift(day, kwh) + shift(day, kwh, "blind", power_kw=None)]
    replay(records, out=tmp_path, config=wattline.Settings(fleet={"vehicles": {"bus": {"capacity_kwh": 320}}}))
    health = pd.read_excel(tmp_path / "fleet.xlsx", "Battery health", engine="openpyxl")
    assert list(zip(health["Bus"], health["Month"], strict=True)) == [("bus", "2023-11"), ("bus", "2023-12")]
    assert list(health["Usable kWh"]) == approx([300, 270], rel=0.02)
    assert list(health["Of nameplate"]) == approx([300 / 320, 270 / 320], rel=0.02)


def test_a_charge_that_ran_on_unseen_does_not_shrink_the_battery(tmp_path):
    def night(day, seen_s):
        """From 30% to 90% at 90 kW, which takes two hours for 300 kWh."""
        start = day * DAY + 10_000
        soc = lambda time: round(30 + (time - start) / 120)  # noqa: E731
        charge = stand(start, seen_s, step=20, power_kw=-90, charging=1, soc_pct=soc, odometer_km=day)
        return charge + stand(start + 30_000, 600, step=20, charging=0, soc_pct=90, odometer_km=day)

    result = replay([one for day in range(5) for one in night(day, 1200 if day == 2 else 7220)], out=tmp_path)
    assert ((result.stops.coverage > 0.99) & (result.stops.estimated_kwh < -100)).sum() == 1
    health = pd.read_excel(tmp_path / "fleet.xlsx", "Battery health", engine="openpyxl")
    assert list(health["kWh to fill"]) == approx([300], rel=0.02)


def test_the_interval_holds_the_truth_nineteen_times_in_twenty():
    random, packs, days = np.random.default_rng(0), 1000, 8
    start, fall = random.uniform(80, 100, packs * days), random.uniform(10, 60, packs * days)
    kwh = 3 * fall * random.normal(1, 0.02, packs * days)
    rows = {"vehicle_id": np.arange(packs).repeat(days), "month": "May", "kwh": kwh}
    found = capacities(pd.DataFrame(rows | {"pct": start.round() - (start - fall).round()}))
    assert ((found.capacity_kwh - 300).abs() <= found.margin_kwh).mean() == approx(0.95, abs=0.025)


def test_a_history_gives_the_spread_between_cells_and_the_same_days_as_a_replay(tmp_path):
    cells = {"max_cell_voltage_v": 3.33, "min_cell_voltage_v": 3.3, "max_cell_temp_c": 30, "min_cell_temp_c": 26}
    days = [shift(day, 300, **cells | ({"min_cell_voltage_v": 3.2} if day == 2 else {})) for day in range(4)]
    for records in days:
        replay(records, into=tmp_path / "history")
    wattline.report(wattline.History(tmp_path / "history"), tmp_path / "report")
    [health] = pd.read_excel(tmp_path / "report/fleet.xlsx", "Battery health", engine="openpyxl").to_dict("records")
    assert (health["Cell spread, mV"], health["Worst hour, mV"], health["Cell spread, K"]) == (30, 130, 4)

    replay([one for records in days for one in records], out=tmp_path / "replay")
    assert (tmp_path / "report/days.csv").read_text() == (tmp_path / "replay/days.csv").read_text()

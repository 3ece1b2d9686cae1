"""`wattline schedule` on tables and folders: what it reads, and what it writes."""

import json
from decimal import Decimal
from importlib.resources import files

import jsonschema
import msgspec
import pandas as pd
import pytest
from depot_requests import request
from pytest import approx

import wattline
from wattline import Settings, WattlineError

HEADER = "vehicle_id,arrival,departure,grid_kwh,max_charge_kw\n"
GOOD = "a,2024-10-26 22:07,2024-10-27 05:00,200,100\n"


def table(folder, rows, name="stays.csv"):
    (folder / name).write_text(rows)
    return folder / name


@pytest.mark.parametrize(
    ("row", "words"),
    [
        ("b,2024-10-26 22:00,2024-10-26 21:00,5,100", "not after the arrival"),
        ("b,soon,2024-10-26 21:00,5,100", "arrival cannot be read"),
        ("b,2024-10-26 20:00,2024-10-26 21:00,-5,100", "grid_kwh must be"),
        ("b,2024-10-26 20:00,2024-10-26 21:00,5,0", "max_charge_kw must be"),
        ("b,2024-10-26 20:00,2025-10-26 21:00,5,100", "longer than 10 days"),
        ("a,2024-10-27 04:00,2024-10-27 09:00,5,100", "overlaps that of line 2"),
    ],
)
def test_a_bad_stay_is_named(tmp_path, row, words):
    with pytest.raises(WattlineError, match=f"line 3: .*{words}"):
        wattline.schedule(table(tmp_path, HEADER + GOOD + row))


def test_one_columns_decimal_comma_shows_that_anothers_point_marks_thousands(tmp_path):
    rows = HEADER.replace(",", ";") + "a;2024-10-26 22:00;2024-10-27 05:00;1.200;187,5\n"
    plan = wattline.schedule(table(tmp_path, rows))
    assert plan.attrs["depots"][0]["plans"]["planned"]["grid_kwh"] == 1200


def test_a_markets_prices_are_read_across_a_change_of_clock(tmp_path):
    hours = pd.date_range("2024-10-26 20:00", periods=9, freq="h", tz="UTC")
    lines = [f"{hour.tz_convert('Europe/Amsterdam'):%d/%m/%Y %H:%M},{-20 if hour.hour < 2 else 90}\n" for hour in hours]
    prices = table(tmp_path, "Start,Price (EUR/MWh)\n" + "".join(lines), "prices.csv")
    config = Settings(fleet={"timezone": "Europe/Amsterdam"}, schedule={"prices": prices})
    plan = wattline.schedule(table(tmp_path, HEADER + GOOD), config=config)
    assert set(plan.start.dt.hour) == {0, 1} and plan.attrs["depots"][0]["plans"]["planned"]["cost"] == approx(-4)
    prices.write_text("time,price_per_kwh\n2024-10-26 20:00,0.1\n2024-10-26 21:00,dear\n")
    with pytest.raises(WattlineError, match="line 3: price_per_kwh must be"):
        wattline.schedule(tmp_path / "stays.csv", config=config)


def test_each_depot_has_its_own_limit_and_other_load(tmp_path):
    rows = "".join(f"{bus},2024-10-26 00:00,2024-10-26 02:00,150,100,{bus}\n" for bus in ("north", "south"))
    load = table(tmp_path, "time,kw\n2024-10-26 00:00,40\n2024-10-26 01:00,10\n", "load.csv")
    config = Settings(schedule={"depots": {"north": {"site_limit_kw": 80, "other_load": load}}})
    plan = wattline.schedule(table(tmp_path, HEADER.replace("\n", ",depot\n") + rows), config=config)
    assert [(one["vehicle_id"], one["shortfall_kwh"]) for one in plan.attrs["shortfalls"]] == [("north", 40)]


@pytest.mark.parametrize(
    ("name", "schema"), [("16", "v16/schemas/SetChargingProfile"), ("201", "v201/schemas/SetChargingProfileRequest")]
)
def test_profiles_pass_ocpps_schemas_and_give_the_planned_energy(tmp_path, name, schema):
    wattline.schedule(table(tmp_path, HEADER + GOOD + "b,2024-10-27 01:00,2024-10-27 02:10,70,100"), out=tmp_path)
    lines = (tmp_path / f"ocpp{name}.jsonl").read_text().splitlines()
    for line, kwh in zip(lines, (200, 70), strict=True):
        payload = json.loads(line)["payload"]
        rules = json.loads((files("ocpp") / f"{schema}.json").read_text("utf-8-sig"), parse_float=Decimal)
        jsonschema.validate(payload, rules)
        own = (
            payload["csChargingProfiles"]["chargingSchedule"]
            if name == "16"
            else payload["chargingProfile"]["chargingSchedule"][0]
        )
        periods = own["chargingSchedulePeriod"]
        ends = [one["startPeriod"] for one in periods[1:]] + [own["duration"]]
        joules = sum(one["limit"] * (end - one["startPeriod"]) for one, end in zip(periods, ends, strict=True))
        assert joules / 3.6e6 == approx(kwh, abs=0.02)


def test_a_replays_folder_is_planned_from_its_last_requests(tmp_path):
    now = 1_704_672_000
    requests = [request("a", now - 900, 10, now + 7200), request("a", now, 49, now + 7200)]
    (tmp_path / "charging.jsonl").write_bytes(msgspec.json.Encoder().encode_lines(requests))
    with pytest.raises(WattlineError, match="not a replay's folder"):
        wattline.schedule(tmp_path)
    (tmp_path / "summary.json").write_text('{"format": 1, "timezone": "UTC"}')
    wattline.schedule(tmp_path, out=tmp_path)
    assert pd.read_csv(tmp_path / "schedule.csv").kw.tolist() == approx([100 / 1.75] * 7, abs=0.001)


def test_utahs_first_days_are_all_served_at_far_below_the_peak_on_arrival(data, tmp_path):
    stays = pd.read_csv(data / "utah" / "stays.csv").query("arrival < '2024-10-09'")
    plan = wattline.schedule(table(tmp_path, stays.to_csv()), rolling=True, first="2024-10-07 12:00")
    peaks_kw = {name: one["peak_kw"] for name, one in plan.attrs["depots"][0]["plans"].items()}
    assert not plan.attrs["shortfalls"] and peaks_kw["hindsight"] <= peaks_kw["planned"] < peaks_kw["on_arrival"] / 2

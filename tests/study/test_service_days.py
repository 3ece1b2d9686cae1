"""days.csv and the workbook, against recordings whose totals are known."""

import json
import re

import jsonschema
import openpyxl
import pandas as pd
import pytest
from drives import ROOT, T0, leg, replay, stand
from pytest import approx

import wattline
from wattline.schemas.registry import json_schemas
from wattline.study.report.source import read_source

HOUR, DAY = 3600, 86_400
SHANGHAI = {"timezone": "Asia/Shanghai"}
"""Where T0 is 06:14 on 15 November 2023."""


def sheet(folder, title):
    return pd.read_excel(folder / "fleet.xlsx", title, engine="openpyxl")


@pytest.fixture(scope="module")
def four_days(tmp_path_factory):
    """Each day, six trips of 6 km by each of three buses. The last two days take 10% more, and bus c 30% more."""
    records = []
    for day in range(4):
        for bus, share in {"a": 1, "b": 1, "c": 1.3}.items():
            for trip in range(6):
                kw = 36 * share * (1.1 if day > 1 else 1) * (2 if (day, bus, trip) == (0, "a", 3) else 1)
                records += leg(day * DAY + trip * HOUR, 600, step=5, vehicle=bus, power_kw=kw, route_id="7")
    folder = tmp_path_factory.mktemp("days")
    replay(records, out=folder, config=wattline.Settings(fleet=SHANGHAI))
    return folder


def test_a_period_is_set_against_the_one_before_by_bus_route_type_and_depot(four_days, tmp_path):
    vehicles = {"b": {"type": "short", "depot": "North"}, "c": {"type": "long", "depot": "North"}}
    days = wattline.report(four_days, tmp_path, "2023-11-17", config=wattline.Settings(fleet={"vehicles": vehicles}))
    assert list(days.service_day.astype(str).unique()) == ["2023-11-17", "2023-11-18"]
    assert list(days.distance_km) == approx([36] * 6, rel=0.01)
    buses = sheet(tmp_path, "By bus").set_index("Bus")
    assert buses.index[0] == "c"
    assert list(buses.loc["b", ["Trip kWh/km", "Period before", "Change"]]) == approx([1.1, 1, 0.1], abs=0.002)
    assert sheet(tmp_path, "By type").set_index("Type")["Trip kWh/km"]["long"] == approx(1.43)
    assert sheet(tmp_path, "By depot").set_index("Depot")["Buses"].to_dict() == {"North": 2, "Unknown": 1}
    assert list(sheet(tmp_path, "By route")["Trips"]) == [36]
    for title in ("By bus", "By day", "By type", "By depot", "Where the energy went", "Trips"):
        assert sheet(tmp_path, title)["kWh used"].sum() == approx(days.energy_kwh.sum(), rel=0.005)


def test_the_planted_bus_and_trip_stand_out_and_no_others(four_days):
    assert list(sheet(four_days, "Buses that stand out")["Bus"]) == ["c"]
    [trip] = sheet(four_days, "Trips that stand out").to_dict("records")
    assert trip["Start"] == pd.Timestamp("2023-11-15 09:14")
    assert trip["Why"].startswith(f"{trip['Excess kWh']} kWh more while moving")


def test_days_follow_their_schema(four_days):
    for row in json.loads(pd.read_csv(four_days / "days.csv").to_json(orient="records")):
        jsonschema.validate(row, json_schemas()["days"])


@pytest.mark.parametrize(
    ("zone", "three_am"),
    [
        ("Asia/Shanghai", "2023-11-16 03:00"),
        ("Europe/Zurich", "2024-03-31 03:00"),
        ("Europe/Zurich", "2024-10-27 03:00"),
    ],
)
def test_a_service_day_ends_at_three_by_the_local_clock(zone, three_am, tmp_path):
    boundary = pd.Timestamp(three_am, tz=zone).timestamp() - T0
    records = leg(boundary - 3 * HOUR, 600, step=5) + leg(boundary + 1, 300, step=5)
    replay(
        records + stand(boundary + HOUR, 360, power_kw=-100),
        out=tmp_path,
        config=wattline.Settings(fleet={"timezone": zone}),
    )
    days = pd.read_csv(tmp_path / "days.csv")
    assert days.service_day.iloc[1] == three_am[:10]
    assert list(days.energy_kwh) == approx([6, 3], abs=0.15)
    assert list(days.charged_kwh) == approx([0, 10], abs=0.15)


def test_a_trip_across_two_days_is_shared_and_counted_once(tmp_path):
    three_am = pd.Timestamp("2023-11-16 03:00Z").timestamp() - T0
    replay(leg(three_am - 200, 600), out=tmp_path)
    days = pd.read_csv(tmp_path / "days.csv")
    assert (list(days.energy_kwh), list(days.trips)) == (approx([2, 4]), [1, 0])


def test_driving_inside_a_gap_is_in_the_day_as_an_estimate_but_not_in_its_rate(tmp_path):
    def drive(start):
        return leg(start, 1000, odometer_km=lambda time: time / 100, soc_pct=lambda time: round(90 - time / 300, 1))

    replay(drive(0) + drive(3000), out=tmp_path)
    [day] = pd.read_csv(tmp_path / "days.csv").itertuples()
    assert (day.distance_km, day.energy_kwh, day.trip_km, day.trips) == approx((40, 40, 20, 2), rel=0.02)
    assert (day.estimated_share, day.estimated_km) == approx((0.5, 20), rel=0.02)


def test_names_stay_text_in_the_workbook_and_the_csv(tmp_path):
    replay(leg(0, 100, vehicle="=1+1", route_id="007") + leg(0, 100, vehicle="0012"), out=tmp_path)
    book = openpyxl.load_workbook(tmp_path / "fleet.xlsx")
    assert {(cell.value, cell.data_type) for cell in book["By bus"]["A"][1:]} == {("=1+1", "s"), ("0012", "s")}
    assert book["By route"]["A2"].value == "007"
    assert "\n'=1+1," in (tmp_path / "days.csv").read_text()


@pytest.mark.parametrize(
    "edit", [lambda text: text.replace(",", ";"), lambda text: text + re.sub("[^,]", "", text.split()[0])]
)
def test_trips_that_a_spreadsheet_has_changed_are_refused(tmp_path, edit):
    replay(leg(0, 100), out=tmp_path)
    (tmp_path / "trips.csv").write_text(edit((tmp_path / "trips.csv").read_text()))
    with pytest.raises(wattline.WattlineError, match=r"trips\.csv: has been edited"):
        wattline.report(tmp_path, tmp_path / "out")


def test_a_released_replay_can_be_reported_on(tmp_path):
    [folder] = {path.parent for path in (ROOT / "tests" / "stored" / "format-1").rglob("trips.csv")}
    days = wattline.report(folder, tmp_path)
    assert days.distance_km.sum() == approx(
        sum(pd.read_csv(folder / name).distance_km.sum() for name in ("trips.csv", "stops.csv"))
    )


@pytest.mark.parametrize(
    ("days", "words"), [(["2024-01-01"], "has data from 2023-11-15 to 2023-11-18"), (["May"], "is not a day")]
)
def test_days_that_cannot_be_reported_are_refused(four_days, tmp_path, days, words):
    with pytest.raises(wattline.WattlineError, match=words):
        wattline.report(four_days, tmp_path / "out", *days)
    with pytest.raises(wattline.WattlineError, match="not a history, nor a replay's folder"):
        wattline.report(tmp_path, tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("name", ["week [1]", "week*", "a\\week [1]"])
def test_a_folder_may_have_any_name(tmp_path, name):
    replay(leg(0, 100), out=tmp_path / "week 1")
    replay(leg(0, 600), out=tmp_path / name)
    assert read_source(tmp_path / name).sql("SELECT count(*) AS seconds FROM power", []).seconds[0] == 600

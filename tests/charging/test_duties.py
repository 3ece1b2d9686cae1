"""Rosters and GTFS feeds, against times and distances worked out by hand."""

import json
import math
import tomllib
import zipfile
from datetime import datetime

import pandas as pd
import pytest
from drives import example
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

import wattline
from wattline import Settings, WattlineError
from wattline.charging import gtfs
from wattline.charging.duties import Days
from wattline.charging.inputs import PlanningInputs

HEADER = "bus,block,departure,arrival,distance\n"
ZONE = "Europe/Zurich"


def at(text):
    return datetime.fromisoformat(text).timestamp()


def schedule(tmp_path, text, **fleet):
    (tmp_path / "roster.csv").write_text(text)
    return PlanningInputs.read(Settings(charging={"roster": tmp_path / "roster.csv"}, fleet=fleet), ZONE).schedule


def spans(schedule, bus, start, end):
    blocks = schedule.blocks(bus, at(start), at(end))
    return [(block.departure, block.arrival, sum(leg.km for leg in block.legs)) for block in blocks]


@pytest.mark.parametrize(
    "text",
    [
        HEADER + "7,A,2024-01-15 18:30,2024-01-16 01:10,120.5\n",
        HEADER + "7,A,2024-01-15T17:30:00Z,2024-01-16T00:10:00Z,120.5\n",
        HEADER + "7,A,18:30,25:10,120.5\n",
        HEADER[:-1] + ",days\n7,A,18:30,23:50,100,Sat\u2013Tue\n7,A,00:10,01:10,20.5,Sat\u2013Tue\n",
        HEADER[:-1] + ",date\n7,A,18:30,01:10,120.5,2024-01-15T00:00:00+01:00\n",
        HEADER + "7,A,6:30 PM,1:10 AM,120.5\n",
        "\ufeffWinter roster\n\nBus;Block;Date;Departure;Arrival;Distance (km)\n;;;;;\n"
        "7;A;15.01.2024;18:30;01:10;120,5\n",
        "vehicle_id,block_id,start,end,km,days\n7,A,18:30,21:00,60,Mon-Fri\n"
        "7,A,21:20,25:10,60.5,Mon-Fri\n7,B,18:00,22:00,9,Sat Sun\n",
    ],
)
def test_a_roster_means_the_same_however_it_is_written(tmp_path, text):
    found = spans(schedule(tmp_path, text), "7", "2024-01-15T12:00Z", "2024-01-16T12:00Z")
    assert found == [(at("2024-01-15T18:30+01:00"), at("2024-01-16T01:10+01:00"), 120.5)]


def test_a_daily_duty_keeps_its_clock_time_when_the_clocks_change(tmp_path):
    found = spans(schedule(tmp_path, HEADER + "7,A,06:00,14:00,99\n"), "7", "2024-03-30T00:00Z", "2024-03-31T23:00Z")
    assert [start for start, _, _ in found] == [at("2024-03-30T05:00Z"), at("2024-03-31T04:00Z")]


@pytest.mark.parametrize(
    ("row", "words"),
    [
        ("7,B,13:00,18:00,50", "line 3: 7 leaves on block B at 13:00, before it is back from block A .*line 2"),
        ("7,B,22:00,06:30,50", "line 2: 7 leaves on block A"),
        ("7,B,2024-05-01 10:00,2024-05-01 11:00,50", "line 3: 7 leaves"),
        ("7,A,06:00,14:00,99", "line 3: 7's times overlap"),
        ("8,B,06:00,06:00,5", "line 3: the arrival is not after"),
        ("8,B,soon,14:00,50", "line 3: the departure cannot be read"),
        ("8,B,06:00,1400,50", "line 3: the arrival cannot be read"),
        ("8,B,2024-05-02 10:00,2024-05-01 11:00,50", "line 3: the arrival is not after"),
        ("8,B,06:00,14:00,far", "line 3: distance must be a number"),
        ("8,B,06:00", "line 3: 3 cells"),
    ],
)
def test_a_bad_row_is_named(tmp_path, row, words):
    with pytest.raises(WattlineError, match=words):
        schedule(tmp_path, f"{HEADER}7,A,06:00,14:00,99\n{row}\n", vehicles={"7": {}, "8": {}})


def test_a_bus_that_the_settings_lack_is_named_and_the_rest_is_taken(tmp_path, caplog):
    found = schedule(tmp_path, f"{HEADER}7,A,06:00,14:00,99\n70,B,06:00,14:00,50\n", vehicles={"7": {}})
    assert "7" in found.duties and "line 3: bus '70' is not in fleet.vehicles. Did you mean '7'" in caplog.text


@pytest.mark.parametrize(
    ("day", "night", "morning"), [("2024-03-31", "+01:00", "+02:00"), ("2024-10-27", "+02:00", "+01:00")]
)
@pytest.mark.parametrize("is_dated", [False, True])
def test_a_rosters_times_are_the_clocks_on_the_days_that_it_changes(tmp_path, day, night, morning, is_dated):
    date = f"{day} " * is_dated
    found = schedule(tmp_path, f"{HEADER}7,N,{date}01:00,{date}06:00,50\n")
    [block] = found.blocks("7", at(f"{day}T00:30{night}"), at(f"{day}T01:01{night}"))
    assert (block.departure, block.arrival) == (at(f"{day}T01:00{night}"), at(f"{day}T06:00{morning}"))


def test_a_leg_may_take_no_whole_minute(tmp_path):
    [duty] = schedule(tmp_path, f"{HEADER}7,A,06:00,06:00,0.1\n7,A,06:00,07:00,20\n").duties["7"]
    assert ([leg.km for leg in duty.block.legs], duty.block.arrival - duty.block.departure) == ([0.1, 20], 3600)


def test_a_plans_soc_stops_at_zero_and_the_worst_block_comes_first(tmp_path):
    (tmp_path / "long.csv").write_text(f"{HEADER}7,A,06:00,20:00,500\n8,B,06:00,20:00,700\n")
    found = wattline.plan(config=Settings(charging={"roster": tmp_path / "long.csv"}))
    assert (list(found.block_id), list(found.lowest_soc_pct)) == (["B", "A"], [0, 0])


@pytest.fixture
def feed(tmp_path):
    """Two stops a tenth of a degree, or 11.12 km, apart, with trips of two services past midnight."""
    files = {
        "agency": "agency_name,agency_timezone\nTown,Europe/Zurich",
        "calendar": "service_id,monday,tuesday,wednesday,thursday,friday,saturday,sunday,start_date,end_date\n"
        "work,1,1,1,1,1,0,0,20240101,20241231",
        "calendar_dates": "service_id,date,exception_type\nwork,20240116,2\nextra,20240117,1",
        "stops": "stop_id,stop_lat,stop_lon\nS,47.0,8\nM,47.05,8\nN,47.1,8",
        "shapes": "shape_id,shape_pt_lat,shape_pt_lon,shape_pt_sequence\nline,47.1,8,2\nline,47.0,8,1",
        "trips": "route_id,service_id,trip_id,block_id,shape_id\n"
        "1,work,out,B,line\n1,work,back,B,line\n1,extra,x,B,line",
        "stop_times": "trip_id,arrival_time,departure_time,stop_id,stop_sequence\nout,23:00:00,23:00:00,S,1\n"
        "out,,,M,2\nout,23:30:00,23:30:00,N,10\nback,23:51:00,23:51:00,N,1\nback,24:30:00,24:30:00,S,2\n"
        "x,22:00:00,22:00:00,N,1\nx,22:30:00,22:30:00,S,2",
    }
    with zipfile.ZipFile(tmp_path / "feed.zip", "w") as archive:
        for name, text in files.items():
            archive.writestr(f"{name}.txt", text + "\n")
    (tmp_path / "buses.csv").write_text("bus,block\n7,B\n")
    return {"gtfs": tmp_path / "feed.zip", "assignments": tmp_path / "buses.csv"}


def test_a_gtfs_block_has_its_depot_runs_services_and_holidays(feed):
    found = spans(
        PlanningInputs.read(Settings(charging=feed), "UTC").schedule, "7", "2024-01-15T12:00Z", "2024-01-18T12:00Z"
    )
    assert found == [
        (at("2024-01-15T22:48+01:00"), at("2024-01-16T00:42+01:00"), approx(10 + 2 * 11.12, abs=0.01)),
        (at("2024-01-17T21:48+01:00"), at("2024-01-18T00:42+01:00"), approx(10 + 3 * 11.12, abs=0.01)),
    ]


def test_a_charger_at_the_terminus_saves_a_block(feed):
    def checked(**charging):
        settings = Settings(charging=feed | charging, fleet={"vehicles": {"7": {"capacity_kwh": 60}}})
        return wattline.plan(config=settings).iloc[0]

    assert (checked().feasible, checked(stop_chargers_kw={"N": 150}).feasible) == (False, True)


def test_an_assignment_to_no_block_is_named(feed):
    feed["assignments"].write_text("bus,block\n7,B\n8,C\n")
    with pytest.raises(WattlineError, match=r"line 3: feed\.zip has no block 'C'"):
        PlanningInputs.read(Settings(charging=feed), "UTC")


def test_bellflowers_blocks_are_as_long_as_its_own_distances_say(data):
    path = data / "gtfs" / "bellflower-ca-us.zip"
    with zipfile.ZipFile(path) as archive:
        trips, calls = (pd.read_csv(archive.open(f"{name}.txt")) for name in ("trips", "stop_times"))
    km = calls.merge(trips).groupby(["block_id", "trip_id"]).shape_dist_traveled.max().groupby("block_id").sum() / 1000
    blocks = wattline.plan(config=Settings(charging={"gtfs": path, "depot_run_km": 0}))
    assert dict(zip(blocks.block_id, blocks.distance_km, strict=True)) == approx(json.loads(km.to_json()), rel=0.01)


@pytest.mark.parametrize(
    "legs",
    [
        ("06:00,15:00", "15:10,23:50", "00:10,01:00"),
        ("15:10,23:50", "06:00,15:00", "24:10,25:00"),
        ("2024-01-15 06:00,15:00", "2024-01-15 15:10,23:50", "2024-01-16 00:10,2024-01-16 01:00"),
    ],
)
def test_a_block_that_starts_in_the_morning_may_end_after_midnight(tmp_path, legs):
    duties = schedule(tmp_path, HEADER + "".join(f"7,A,{leg},10\n" for leg in legs))
    found = spans(duties, "7", "2024-01-15T12:00Z", "2024-01-16T02:00Z")
    assert found == [(at("2024-01-15T06:00+01:00"), at("2024-01-16T01:00+01:00"), 30)]


@given(st.data())
def test_on_each_day_a_block_has_just_the_services_that_run(data):
    days, calendars = st.integers(0, 3000), {}
    for name in "abc":
        weekdays, span = data.draw(st.frozensets(st.integers(0, 6))), sorted(data.draw(st.tuples(days, days)))
        calendars[name] = Days(weekdays, *span, *(data.draw(st.frozensets(days)) for _ in range(2)))
    combinations = gtfs._combinations("abc", calendars, math.nan)
    for day in range(3002):
        running = [name for name in "abc" if day in calendars[name]]
        assert [services for own, services in combinations if day in own] == [running] * bool(running)


def test_the_roster_mapping_in_the_docs_is_read(tmp_path):
    (path := tmp_path / "roster.csv").write_text("Coach,Run,Pull-out,Pull-in,Length,km\n7,A,06:00,14:00,100,1\n")
    with pytest.raises(WattlineError, match=r"no column 'bus'.*charging.roster_columns"):
        wattline.plan(config=Settings(charging={"roster": path}))
    mapped = tomllib.loads(example("duties", "toml"))["charging"]
    [block] = wattline.plan(config=Settings(charging=mapped | {"roster": path})).itertuples()
    assert (block.vehicle_id, block.block_id, block.distance_km) == ("7", "A", 160.9)

"""What the GTFS reference allows a feed to hold, on a line of stops that are 11.12 km apart."""

import zipfile

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import wattline
from wattline import Settings
from wattline.charging.gtfs import read_gtfs
from wattline.charging.gtfs_feed import Feed, unpacked
from wattline.charging.gtfs_shapes import trip_km
from wattline.charging.gtfs_trips import read_trips

KM = 11.1195
TABLES = {
    "agency": "agency_timezone\nUTC",
    "calendar_dates": "service_id,date,exception_type\nday,20240117,1",
    "routes": "route_id,route_type\n1,3\n2,700\nrail,2",
    "stops": "stop_id,stop_lat,stop_lon,parent_station\nA,47.0,8,\nB,47.1,8,hub\nC,47.2,8,\nhub,47.1,8,",
    "shapes": "shape_id,shape_pt_lat,shape_pt_lon,shape_pt_sequence\nline,46.9,8,1\nline,47.3,8,2",
    "trips": "route_id,service_id,trip_id,block_id,shape_id\n1,day,out,X,line\n1,day,back,X,line",
    "stop_times": "trip_id,departure_time,stop_id,stop_sequence,location_id,start_pickup_drop_off_window\n"
    "out,06:00:00,A,1,,\nout,06:30:00,B,2,,\nback,06:40:00,B,1,,\nback,07:10:00,A,2,,",
}


def calls(trip, start, end, stops="AB"):
    return f"\n{trip},{start}:00,{stops[0]},1,,\n{trip},{end}:00,{stops[1]},2,,"


def blocks(folder, charging=None, **more):
    for name in TABLES | more:
        (folder / f"{name}.txt").write_text(TABLES.get(name, "") + more.get(name, ""))
    settings = Settings(charging={"gtfs": folder, "depot_run_km": 0} | (charging or {}))
    duties = read_gtfs(settings.charging, settings.fleet).duties
    return {duty.block.id: duty.block for own in duties.values() for duty in own}


def lengths(found):
    return {name: round(sum(leg.km for leg in block.legs) / KM, 2) for name, block in found.items()}


@pytest.mark.parametrize(
    "more",
    [
        {},
        {"frequencies": "", "calendar": "\ufeff\n"},
        {"trips": "\nrail,day,t,R,line", "stop_times": calls("t", "06:00", "06:10")},
        {"trips": "\n1,day,f,F,", "stop_times": "\nf,,,1,zone,06:00:00\nf,,,2,zone,06:00:00"},
        {"trips": "\n1,day,f,F,", "stop_times": "\nf,,A,1,,06:00:00\nf,,B,2,,06:00:00"},
    ],
    ids=["part of a shape", "empty files", "a train", "a zone on demand", "stops on demand"],
)
def test_only_what_buses_drive_is_counted(tmp_path, more):
    assert lengths(blocks(tmp_path, **more)) == {"X": 2}


def test_a_route_that_may_deviate_between_its_timed_stops_is_kept(tmp_path):
    stop_times = "\nd,08:00:00,A,1,,\nd,,,2,zone,08:00:00\nd,09:00:00,C,3,,"
    assert lengths(blocks(tmp_path, trips="\n2,day,d,D,line", stop_times=stop_times)) == {"X": 2, "D": 2}


def test_a_trip_with_no_block_is_not_the_block_of_its_name(tmp_path):
    found = blocks(tmp_path, trips="\n2,day,X,,line", stop_times=calls("X", "09:00", "09:30"))
    assert lengths(found) == {"X": 2, "2/day/1": 1}


def test_a_stations_charger_serves_its_stops(tmp_path):
    found = blocks(tmp_path, {"stop_chargers_kw": {"hub": 300}})
    assert [leg.charger_kw for leg in found["X"].legs] == [300, 0]


@pytest.mark.parametrize("block", ["", "F"])
def test_a_service_by_headway_takes_as_many_buses_as_its_round_trip_needs(tmp_path, block):
    """Every 20 minutes each way for four hours, and 80 minutes round: four buses with six trips each."""
    found = blocks(
        tmp_path,
        trips=f"\n2,day,up,{block},line\n2,day,down,{block},line",
        stop_times=calls("up", "00:00", "00:35") + calls("down", "00:00", "00:35", "BA"),
        frequencies="trip_id,start_time,end_time,headway_secs\nup,6:00:00,10:00:00,1200\ndown,6:00:00,10:00:00,1200",
    )
    assert lengths(found) == {"X": 2} | {f"2/day/{bus}": 6 for bus in (1, 2, 3, 4)}


def test_a_chain_needs_time_for_its_empty_run_and_ends_at_a_long_wait(tmp_path):
    """The way back is 15 km, or 36 minutes."""
    times = {"a": ("06:00", "06:30"), "b": ("06:50", "07:20"), "c": ("07:10", "07:40"), "d": ("12:00", "12:30")}
    more = {
        "trips": "".join(f"\n2,day,{trip},,line" for trip in times),
        "stop_times": "".join(calls(trip, *span) for trip, span in times.items()),
    }
    assert lengths(blocks(tmp_path, **more)) == {"X": 2, "2/day/1": 3.35, "2/day/2": 1, "2/day/3": 1}
    (path := tmp_path / "buses.csv").write_text("bus,block\n7,c\n8,2/day/1\n")
    assert lengths(blocks(tmp_path, {"assignments": path}, **more))["c"] == 1


@pytest.mark.parametrize(
    ("stops", "expected"),
    [([0, 1, 2], 2), ([0, 2, 0], 4), ([0, 0], 4), ([2, 1], 1), ([1, 2, 1], 2), ([0.5, 1.5], 1)],
)
def test_stops_are_placed_in_order_on_a_shape_that_doubles_back(stops, expected):
    def points(places):
        return np.array([[47 + place / 10, 8] for place in places])

    assert trip_km(points(stops), points([0, 1, 2, 1, 0])) == approx(expected * KM, rel=1e-4)


def test_baldwin_parks_trips_are_as_long_as_it_says_and_are_chained_into_days(data):
    path = data / "gtfs" / "baldwinpark-ca-us.zip"
    with zipfile.ZipFile(path) as archive, unpacked(path) as folder:
        along_m = pd.read_csv(archive.open("stop_times.txt")).groupby("trip_id").shape_dist_traveled.agg(np.ptp)
        trips = read_trips(feed := Feed(folder, path), feed.calendars(), {})
    assert {trip.id: 1000 * trip.leg.km for trip in trips} == approx(along_m.to_dict(), rel=0.02)
    plan = wattline.plan(config=Settings(charging={"gtfs": path, "depot_run_km": 0}))
    assert len(plan) < 25 and plan.distance_km.sum() == approx(along_m.sum() / 1000, rel=0.03)

"""Slope against terrain of known shape, and the calendar."""

import math
from datetime import UTC, date, datetime

import numpy as np
import pandas as pd
import pytest
import rasterio
import rasterio.warp
from drives import leg, replay, run, stand
from pytest import approx

import wattline
from wattline.features.calendar import PERIODS, Calendar, read_weather

LATITUDE, LONGITUDE, METRES = 47.5, 8.5, 111_195


def drive(start, seconds, heading, from_north=0, from_east=0, **signals):
    """Straight ahead at 10 m/s."""
    north, east = math.cos(math.radians(heading)), math.sin(math.radians(heading))
    per_degree_east = METRES * math.cos(math.radians(LATITUDE))
    return leg(
        start,
        seconds,
        latitude=lambda time: LATITUDE + (from_north + north * 10 * (time - start)) / METRES,
        longitude=lambda time: LONGITUDE + (from_east + east * 10 * (time - start)) / per_degree_east,
        **signals,
    )


def grades(records, bundle):
    return replay(records, bundle).power.grade.to_numpy()[5:]


def hillside(latitude):
    """Rises 4% to the north."""
    return 3000 + 0.04 * METRES * (latitude - LATITUDE)


@pytest.fixture(params=["hgt", "geotiff", "projected"])
def dem(request, tmp_path):
    if request.param == "hgt":
        path = tmp_path / "N47E008.hgt"
        np.repeat(hillside(np.linspace(48, 47, 1201)), 1201).round().astype(">i2").tofile(path)
        return path
    crs, left, top, size = (
        ("EPSG:4326", 8.4, 47.6, 0.0005) if request.param == "geotiff" else ("EPSG:32632", 455_000, 5_268_000, 40)
    )
    x, y = np.meshgrid(left + (np.arange(400) + 0.5) * size, top - (np.arange(400) + 0.5) * size)
    latitude = np.reshape(rasterio.warp.transform(crs, "EPSG:4326", x.ravel(), y.ravel())[1], x.shape)
    shape = {"width": 400, "height": 400, "count": 1, "dtype": "float32"}
    with rasterio.open(
        tmp_path / "dem.tif", "w", crs=crs, transform=rasterio.Affine(size, 0, left, 0, -size, top), **shape
    ) as file:
        file.write(hillside(latitude), 1)
    return tmp_path / "dem.tif"


def test_grade_is_signed_by_direction_on_and_off_the_training_roads(dem):
    bundle = wattline.train(pd.DataFrame(drive(0, 300, heading=0)), dem=dem)
    for heading, expected in {0: 0.04, 180: -0.04, 90: 0, 45: 0.0283}.items():
        assert grades(drive(0, 100, heading, from_north=1500, from_east=-2000), bundle) == approx(expected, abs=0.004)
    assert grades(drive(0, 200, 180, from_north=2500), bundle) == approx(-0.04, abs=0.004)
    assert np.isnan(grades(drive(0, 100, 0, from_north=40_000), bundle)).all()


def test_a_void_is_unknown_and_not_a_cliff(tmp_path):
    heights = np.full((1201, 1201), 400, ">i2")
    heights[585:590] = -32768
    heights.tofile(tmp_path / "N47E008.hgt")
    records = drive(0, 300, heading=0)
    grade = grades(records, wattline.train(pd.DataFrame(records), dem=tmp_path / "N47E008.hgt"))
    assert np.isnan(grade[110]) and np.nanmax(np.abs(grade)) == 0


def test_an_elevation_file_of_another_place_is_refused(tmp_path):
    np.zeros((1201, 1201), ">i2").tofile(tmp_path / "N10E010.hgt")
    with pytest.raises(wattline.WattlineError, match="does not cover"):
        wattline.train(pd.DataFrame(drive(0, 300, 0)), dem=tmp_path / "N10E010.hgt")


def test_without_an_elevation_file_the_fleets_noisy_altitude_builds_the_grid(tmp_path):
    noise = np.random.default_rng(0)
    passes = [
        record
        for start in (0, 1000, 2000)
        for record in drive(start, 300, 90, altitude_m=lambda time: 400 + 0.3 * (time % 1000) + noise.normal(0, 2))
    ]
    wattline.train(pd.DataFrame(passes), tmp_path / "model")
    assert grades(drive(0, 200, 270, from_east=2500), tmp_path / "model") == approx(-0.03, abs=0.012)


def test_without_a_position_grade_trails_altitude_and_holds_at_a_standstill():
    climb = leg(0, 100, altitude_m=lambda time: 400 + 0.5 * time)
    power = run(climb + stand(100, 100, altitude_m=lambda time: 450 + time % 7)).rows("power")
    assert power[0]["grade"] is None
    assert [row["grade"] for row in power[10:]] == approx([0.05] * 190)


def moment(text):
    return np.array([datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp()])


@pytest.mark.parametrize(
    ("utc", "period"),
    [
        ("2024-01-10 05:19:59", "early"),
        ("2024-01-10 05:20", "morning peak"),
        ("2024-01-10 07:20", "off-peak"),
        ("2024-01-10 15:00", "evening peak"),
        ("2024-01-10 17:00", "late"),
        ("2024-07-10 04:20", "morning peak"),
    ],
)
def test_periods_follow_the_fleets_clock(utc, period):
    assert PERIODS[int(Calendar("Europe/Zurich").features(moment(utc))["period"][0])] == period


@pytest.mark.parametrize(
    ("utc", "rest"),
    [("2024-01-05 15:59", 0), ("2024-01-05 16:00", 1), ("2024-01-01 04:00", 1), ("2024-01-02 04:00", 0)],
)
def test_rest_days_are_local_weekends_and_holidays(utc, rest):
    assert Calendar("Asia/Shanghai", [date(2024, 1, 1)]).features(moment(utc))["rest_day"][0] == rest


def test_seconds_that_share_minutes_get_what_each_would_alone():
    calendar = Calendar("Asia/Kathmandu")
    # Around a Friday's local midnight, and the start of the morning peak.
    for start in ("2024-01-05 18:14", "2024-01-06 00:34"):
        time = moment(start) + np.random.default_rng(0).permutation(150)
        together = pd.DataFrame(calendar.features(time))
        alone = pd.concat([pd.DataFrame(calendar.features(second)) for second in time[:, None]], ignore_index=True)
        pd.testing.assert_frame_equal(together, alone)
        assert len(together.drop_duplicates()) == 2


def test_weather_is_matched_by_local_day(tmp_path):
    (tmp_path / "weather.csv").write_text("Station 7\nDate;Temp_C;Wind_ms\n05.01.2024;-3,5;2\n\n06.01.2024;1;\n")
    calendar = Calendar("Asia/Shanghai", weather=read_weather(tmp_path / "weather.csv"))
    times = np.concatenate([moment("2024-01-05 15:00"), moment("2024-01-05 17:00"), moment("2024-02-01")])
    np.testing.assert_array_equal(calendar.features(times)["day_temp_c"], [-3.5, 1, np.nan])


@pytest.mark.parametrize("row", ["soon,3", "2024-01-06,warm", "2024-01-05,9"])
def test_a_bad_weather_row_is_named(tmp_path, row):
    (tmp_path / "weather.csv").write_text(f"date,temp_c\n2024-01-05,1\n{row}\n")
    with pytest.raises(wattline.WattlineError, match="line 3"):
        read_weather(tmp_path / "weather.csv")


def test_weather_stands_in_for_an_ambient_sensor(tmp_path):
    (tmp_path / "weather.csv").write_text("date,temp_c\n2023-11-14,-4\n")
    by_file = replay(leg(0, 60), config=wattline.Settings(fleet={"weather": tmp_path / "weather.csv"}))
    assert by_file.power.predicted_kw.equals(replay(leg(0, 60, ambient_temp_c=-4)).power.predicted_kw)
    assert (by_file.power.predicted_kw > replay(leg(0, 60)).power.predicted_kw).all()

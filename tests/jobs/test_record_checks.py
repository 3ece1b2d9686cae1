"""A run that would give a tiny total stops, and `inspect` says the same."""

import pandas as pd
import pytest
from drives import leg, replay
from pytest import approx

import wattline
from wattline import WattlineError

FRAME = pd.DataFrame(leg(0, 1000, step=5, soc_pct=80.0))
FIRST_FEW = FRAME.index < 10


@pytest.mark.parametrize(
    ("frame", "words"),
    [
        (FRAME.assign(soc_pct=800_000), "200 of its values of soc_pct are impossible"),
        (FRAME.assign(ambient_temp_c=290), "ambient_temp_c are impossible"),
        (FRAME.assign(time=FRAME.time.where(FIRST_FEW, "?!")), "only 10 of 200 .* bad_time.*layout.time_format"),
        (FRAME.assign(vehicle_id=FRAME.vehicle_id.where(FIRST_FEW)), "no_vehicle.*layout.vehicle_id"),
        (FRAME.assign(power_kw=FRAME.power_kw.where(FIRST_FEW, "high")), "190 of its values of power_kw are not numb"),
    ],
)
def test_a_run_stops_on_what_inspect_lists(frame, words):
    assert pd.Series(wattline.inspect(frame)["problems"]).str.contains(words).any()
    for job in (replay, wattline.train):
        with pytest.raises(WattlineError, match=words):
            job(frame)


def test_a_bus_that_is_off_for_most_of_the_day_stops_nothing():
    off = pd.DataFrame(leg(1000, 9000, step=5, speed_kmh=None, power_kw=None, max_cell_voltage_v=0))
    frame = pd.concat([FRAME.assign(max_cell_voltage_v=3.3), off])
    assert wattline.inspect(frame)["problems"] == []
    assert replay(frame).trips.measured_kwh.sum() == approx(10, rel=0.01)

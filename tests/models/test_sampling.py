"""Samples of bounded size, and training on them."""

import re

import numpy as np
import pandas as pd
import pytest
from drives import leg
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

import wattline
from wattline import Settings
from wattline.config import Fleet
from wattline.jobs.progress import QUIET
from wattline.jobs.training import read_sample
from wattline.models import training_sample
from wattline.models.predictor import Inputs, Stage
from wattline.models.sampling import Sampler, draws
from wattline.producers.files import Recordings
from wattline.study.federated.power import DepotClient


@pytest.fixture
def little_room(monkeypatch):
    for name, rows in {"MAX_SECONDS": 4000, "_MAX_STRETCH_ROWS": 30_000, "_MAX_TRACK_ROWS": 6000}.items():
        monkeypatch.setattr(training_sample, name, rows)
    monkeypatch.setattr(training_sample, "_STRETCH_S", 300)


@pytest.fixture(scope="module")
def noisy():
    """A steady 36 kW, with white noise of 10 kW."""
    records = pd.DataFrame(leg(0, 40_000, ambient_temp_c=lambda time: time % 2))
    return records.assign(power_kw=36 + np.random.default_rng(0).normal(0, 10, len(records)))


def sample_of(records):
    return read_sample(Recordings(pd.DataFrame(records), Settings()), Settings(), QUIET)[0]


@given(st.integers(1, 400), st.integers(1, 20), st.integers(1, 30), st.integers(0, 99))
def test_it_keeps_the_whole_stretches_with_the_lowest_draws_however_rows_arrive(limit, span_s, batches, seed):
    vehicles, time = np.repeat(np.array(["a", "b", "c"], object), 100), np.tile(np.arange(100.0), 3)
    numbers, sampler = draws(vehicles, time, span_s), Sampler(limit)
    for rows in np.array_split(np.random.default_rng(seed).permutation(300), batches):
        sampler.add({"row": rows}, draws(vehicles[rows], time[rows], span_s))
    expected = [row for row in range(300) if (numbers <= numbers[row]).sum() <= limit]
    assert sorted(sampler.columns()["row"]) == expected and sampler.is_whole == (limit >= 300)


def test_draws_are_even_and_vehicles_are_independent():
    one, other = (draws(np.full(20_000, name, object), 1.7e9 + np.arange(20_000)) for name in ("bus-1", "bus-2"))
    assert np.histogram(one, 10, (0, 1))[0] == approx(2000, rel=0.1)
    assert np.abs(np.corrcoef([one[1:], other[1:], one[:-1]])[0, 1:]).max() < 0.03


def test_a_sample_knows_every_interval_and_gives_up_unmeasured_seconds_first(little_room):
    unmetered = leg(0, 5000, vehicle="unmetered", power_kw=np.nan)
    sample = sample_of([*leg(0, 3000), *leg(9000, 3000), *leg(12_500, 600), *unmetered])
    start = leg(0, 1)[0]["time"]
    assert sample.trained_on() == {"bus": [(start, start + 2999), (start + 9000, start + 13_099)]}
    assert (len(sample.frame), sample.readings) == (4000, 6600)

    earlier = sample.earliest(3000)
    assert earlier.trained_on()["bus"][-1][1] == sample.frame.time[3000] - 1 >= earlier.stretches.time.max()


def test_a_model_of_a_sample_knows_the_noise_of_a_second_and_of_a_whole_minute(little_room, noisy, caplog):
    manifest = wattline.train(noisy).manifest
    assert "Sampled 4,000 of 40,000 readings" in caplog.text
    assert (manifest.rows, manifest.sampled_from) == (4000, 40_000)
    assert manifest.validation["road_load"]["predicted"] == approx(10, rel=0.05)
    # The six seconds that the sample has of each minute would give over 4 kW.
    assert manifest.stages[0].calibration.minute_noise_kw == approx(10 / 60**0.5, rel=0.4)


def test_the_papers_trees_also_learn_from_the_stretches_and_from_no_second_twice(little_room, noisy):
    sample = sample_of(noisy)
    times = np.concatenate([frame.time for frame in (sample.frame, *sample.further_seconds())])
    assert sorted(times) == sorted({*sample.frame.time, *sample.stretches.time})
    trees = wattline.train(noisy, recipe="paper").native_models["road_load.lightgbm.txt"].decode()
    counts = re.search(r"leaf_count=(.*)", trees)[1].split()
    assert sum(map(int, counts)) == approx(0.885 * len(times), rel=0.02)  # Table 3's subsample.


def test_a_depot_calibrates_on_whole_stretches_too(little_room, noisy):
    sample = sample_of(noisy)
    depot = DepotClient.of("depot", sample.frame, Fleet(), sample.stretches)
    calibration = depot.calibrate(Inputs(), Stage(None, "drivetrain", {"base": 36}))
    assert depot.rows == 0.6 * 4000
    assert calibration.minute_noise_kw == approx(10 / 60**0.5, rel=0.4)


def test_how_long_errors_last_is_measured_within_each_bus():
    def alike_windows(*phases):
        records = [
            record
            for phase in phases
            for record in leg(
                0,
                60_000,
                vehicle=f"bus-{phase}",
                speed_kmh=lambda time: 30 * (time % 60 < 40),
                power_kw=lambda time, phase=phase: 36 + 8 * np.sin(time / 1000 + phase),
            )
        ]
        depot = DepotClient.of("depot", sample_of(pd.DataFrame(records)).frame, Fleet(), None)
        return depot.calibrate(Inputs(), Stage(None, "drivetrain", {"base": 36})).load_alike_windows

    assert alike_windows(0, 3) == approx(alike_windows(0), rel=0.1)
    assert alike_windows(0) > 5

"""What every learner must do, and saved ones predicting new rows and serving charging requests."""

import json
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from drives import command, duties_table, leg, replay, stand
from pytest import approx
from scipy import stats
from sklearn.neural_network import MLPRegressor
from workdays import DAY, HISTORY, HOUR, SIX, request

import wattline
from wattline import Settings, WattlineError
from wattline.jobs.comparing import read_dataset
from wattline.models.learners import LEARNERS
from wattline.models.network import Network
from wattline.models.tabular.dataset import Choice
from wattline.models.tabular.trained import TrainedLearner
from wattline.study.tables.protocols import Protocol
from wattline.study.tables.ranking import Ranking

NEW = duties_table(200, seed=1)


def saved(table, target, learner, folder, folds=1):
    """The winner alone, without the report."""
    winner = Ranking(read_dataset(table, Choice(target), Settings()), Protocol((learner,), folds=folds), print).winner()
    winner.save(folder)
    return winner


@pytest.mark.parametrize("name", LEARNERS)
def test_each_learns_and_predicts_the_same_once_saved_and_one_row_at_a_time(name, tmp_path):
    winner = saved(duties_table(200), "kwh", name, tmp_path)
    inputs = {column: NEW[column].to_numpy() for column in NEW}
    predicted = wattline.predict(tmp_path, NEW).predicted
    assert list(predicted) == approx(winner.predict(inputs), rel=1e-5)
    assert np.corrcoef(predicted, NEW.kwh)[0, 1] > 0.9
    assert wattline.predict(tmp_path, NEW[7:8]).predicted[7] == approx(predicted[7], rel=1e-5)


def test_a_network_is_scikit_learns_and_does_not_depend_on_the_batch():
    inputs = np.random.default_rng(0).normal(size=(500, 7))
    model = MLPRegressor(hidden_layer_sizes=(13, 5), random_state=0).partial_fit(inputs, inputs[:, 0])
    network = Network.of(map(np.vstack, zip(model.coefs_, model.intercepts_, strict=True)))
    assert network.predict(inputs) == approx(model.predict(inputs))
    assert list(network.predict(inputs)) == [network.predict(row[None])[0] for row in inputs]


def test_the_chance_of_exceeding_a_budget_is_that_of_the_true_noise(tmp_path):
    saved(duties_table(3000), "kwh", "linear", tmp_path / "learner", folds=5)
    true_kwh = 1.2 * 30 + 0.5 * 10
    rows = pd.DataFrame(
        {"km": 30, "temp_c": 10, "route": "a", "noise": 0, "battery": true_kwh + np.array([-1, 0, 1, 2.5])}
    )
    odd = pd.DataFrame({"km": [500, 30, None], "temp_c": 10, "route": ["a", "z", "a"], "noise": 0})
    pd.concat([rows, odd]).to_csv(tmp_path / "new.csv", index=False)
    options = ("--budget", "battery", "--threshold", "0.1", "--out", tmp_path / "out.csv")
    assert "be safe: 6." in command("predict", tmp_path / "learner", tmp_path / "new.csv", *options).stdout
    found = pd.read_csv(tmp_path / "out.csv")
    assert list(found.p_over_budget[:4]) == approx(stats.norm.sf([-1, 0, 1, 2.5]), abs=0.04)
    assert list(found.at_risk) == [True, True, True, False, True, True, True]
    assert (list(found.extrapolated[3:]), list(found.missing_inputs[5:])) == ([False, True, True, False], [0, 1])


def test_a_learner_that_is_damaged_or_newer_is_refused(tmp_path):
    saved(duties_table(), "kwh", "ridge", tmp_path)
    saved(duties_table(), "kwh", "knn", tmp_path)
    [model] = tmp_path.glob("model*")
    model.write_bytes(b"junk")
    with pytest.raises(WattlineError, match="damaged"):
        TrainedLearner.load(tmp_path)
    (tmp_path / "learner.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(WattlineError, match="format 99"):
        TrainedLearner.load(tmp_path)


def test_the_core_runs_without_the_extras_and_says_which_one_is_missing(tmp_path):
    duties_table().to_csv(tmp_path / "duties.csv", index=False)
    # The environment as it would be without them.
    core = tmp_path / "core"
    core.mkdir()
    for package in Path(sysconfig.get_path("purelib")).iterdir():
        if not package.name.startswith(("torch", "flwr", "catboost", "lime", "pyswarms", "rtdl", "safetensors")):
            (core / package.name).symlink_to(package)
    start = f"import site; site.addsitedir({str(core)!r}); from wattline.cli import main; main()"

    def run(*arguments):
        line = [sys.executable, "-S", "-c", start, *arguments]
        return subprocess.run(line, capture_output=True, text=True, cwd=tmp_path)

    assert run("compare", "duties.csv", "--target", "kwh", "--folds", "1", "--out", "out").returncode == 0
    assert "wattline[neural]" in run("compare", "duties.csv", "--target", "kwh", "--learners", "ft-transformer").stderr
    assert "wattline[federated]" in run("federate", "trial").stderr


@pytest.fixture(scope="module")
def past(tmp_path_factory):
    """Forty days on which a bus used 2 kWh a kilometre in short trips, and then took 50 kWh."""
    records, folder = [], tmp_path_factory.mktemp("past")
    for day in range(-60, -20):
        start, seconds = SIX + day * DAY, 1500 + 20 * (day % 30)
        records += leg(start, seconds, step=20, power_kw=72, ambient_temp_c=day % 7 + 12)
        records += stand(
            start + seconds, HOUR + 20 * (day % 3), step=20, power_kw=-50, charging=1, soc_pct=40 + day % 9
        )
    replay(records, out=folder)
    return folder


def test_a_learner_of_short_trips_forecasts_a_long_block(past, tmp_path):
    winner = saved(past / "trips.csv", "energy_kwh", "extra-trees", tmp_path / "learner")
    assert {column.name for column in winner.metadata.columns} == {"start", "end", "distance_km", "ambient_temp_c"}
    charging, today = {"trip_model": tmp_path / "learner"}, stand(SIX - HOUR, 60, soc_pct=90, ambient_temp_c=15)
    plain, learnt = (request(tmp_path, today, "bus,A,06:00,09:00,108\n", charging=one) for one in ({}, charging))
    assert plain.next_energy_kwh < 130 and learnt.next_energy_kwh == approx(216, rel=0.05)
    # The bus now uses half as much, and the forecast follows it.
    assert request(tmp_path, HISTORY, "bus,A,06:00,09:00,108\n", charging=charging).next_energy_kwh < 0.9 * 216
    with pytest.raises(WattlineError, match="--from must be later"):
        wattline.backtest(past / "trips.csv", "2023-10-01", config=Settings(charging=charging))


def test_a_session_model_takes_only_what_is_known_at_plug_in(past, tmp_path):
    saved(past / "sessions.csv", "charged_kwh", "tree", tmp_path / "learner")
    charging = {"session_model": tmp_path / "learner"}
    for soc_pct, kwh in {60: 50, 95: 15}.items():
        found = request(tmp_path, stand(SIX - HOUR, 60, soc_pct=soc_pct), "bus,A,06:00,07:00,10\n", charging=charging)
        assert found.session_kwh == approx(kwh, abs=0.6)

    wattline.compare(past / "sessions.csv", "charged_kwh", tmp_path, learners="linear", inputs=["hours"], folds=1)
    with pytest.raises(WattlineError, match=r"takes 'hours'\. What is known at plug-in is"):
        request(tmp_path, leg(0, 60), charging=charging)

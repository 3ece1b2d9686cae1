"""The command line, as separate processes."""

import json
from pathlib import Path

import jsonschema
import pandas as pd
import pytest
from drives import ROOT, command, example, leg, replay
from pytest import approx

import wattline
from wattline.config import load_settings
from wattline.kafka.broker import free_port
from wattline.schemas.registry import json_schemas


def test_the_demo_writes_every_output_and_finds_its_planted_fault(tmp_path):
    done = command("demo", "--out", tmp_path)
    assert done.returncode == 0, done.stderr
    assert "Simulated data" in done.stdout
    power, trips = pd.read_parquet(tmp_path / "power.parquet"), pd.read_csv(tmp_path / "trips.csv")
    by_trip = (power.predicted_kw * power.dt_s / 3600).groupby(power.trip_id).sum()
    assert list(by_trip[trips.trip_id]) == approx(list(trips.predicted_kwh))
    assert trips.closed.all()
    for name in ("drift", "charging"):
        rows = [json.loads(line) for line in (tmp_path / f"{name}.jsonl").read_text().splitlines()]
        for row in rows:
            jsonschema.validate(row, json_schemas()[name])
        assert {row["vehicle_id"] for row in rows} == ({"bus-02"} if name == "drift" else set(trips.vehicle_id))
    assert [row["vehicle_id"] for row in rows if not row["feasible"]] == ["bus-04"]
    assert {"vdv463.json", "stops.csv", "rejected.jsonl", "report.html", "model"} < {
        path.name for path in tmp_path.iterdir()
    }


def test_simulate_train_and_evaluate_work_together(tmp_path):
    for name, seed in {"a.csv.gz": 0, "b.parquet": 1}.items():
        assert (
            command("simulate", "--out", tmp_path / name, "--buses", 1, "--hours", 0.5, "--seed", seed).returncode == 0
        )
    manifest = json.loads(command("train", tmp_path / "a.csv.gz", "--out", tmp_path / "model", "--json").stdout)
    summary = json.loads(command("evaluate", tmp_path / "model", tmp_path / "b.parquet", "--json").stdout)
    assert summary["model"] == manifest["id"]
    assert summary["accuracy"]["models"]["predicted"]["r2"] > 0.9


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("replay nowhere.csv --out out", "nowhere.csv: no such file"),
        ("replay odd.csv --out out", "no column 'time'"),
        ("replay bus.csv --model nowhere --out out", "wattline train"),
        ("replay bus.csv --out bus.csv", "needs a folder"),
        ("replay bus.csv --out out --config typo.toml", "trips.standstil_s: no such setting"),
        ("train bus.csv --out model --without torque_nm", "Did you mean 'motor_torque_nm'"),
        ("train bus.csv --out model", "training needs"),
        ("train bus.csv --out model --learner catbost", "Did you mean 'catboost'"),
        ("evaluate model bus.csv --tune -1", "0 to 1000"),
        ("backtest bus.csv --from 2022-01-01", "no night to score"),
        ("plan --temp -10", "nothing to plan"),
        ("plan --assignments odd.csv", "need the GTFS feed"),
        ("serve nowhere", "not a replay's folder"),
        ("bridge vdv463 --url ws://depot.example.org", "wss://"),
        ("simulate --out x.csv --fault gremlins", "stuck_heater"),
        ("produce bus.csv --speed fast", "number or max"),
        ("produce bus.csv --broker nonsense", "HOST:PORT"),
        ("produce bus.csv --broker 127.0.0.1:{port}", "No Kafka broker answers"),
        ("worker --model model --broker 127.0.0.1:{port}", "No Kafka broker answers"),
    ],
)
def test_a_mistake_exits_2_with_one_message(tmp_path, arguments, words):
    pd.DataFrame(leg(0, 20)).to_csv(tmp_path / "bus.csv", index=False)
    (tmp_path / "odd.csv").write_text("a,b\n1,2\n")
    (tmp_path / "typo.toml").write_text("[trips]\nstandstil_s = 3\n")
    done = command(*arguments.format(port=free_port()).split(), cwd=tmp_path)
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (2, "", 1), done.stderr
    assert words in done.stderr


def test_the_broker_says_what_it_needs(tmp_path):
    done = command("broker", "--dir", tmp_path, PATH=str(tmp_path))
    assert done.returncode == 2
    assert "Java 17" in done.stderr and "Maven" in done.stderr


def test_flags_override_variables_which_override_the_file(tmp_path, monkeypatch):
    (tmp_path / "a.toml").write_text('[kafka]\nbroker = "file:1"\nprefix = "file"\n[fleet]\nweather = "w.csv"')
    monkeypatch.setenv("WATTLINE_KAFKA__BROKER", "variable:1")
    settings = load_settings(tmp_path / "a.toml")
    assert (settings.kafka.broker, settings.kafka.prefix, settings.fleet.weather) == (
        "variable:1",
        "file",
        tmp_path / "w.csv",
    )
    assert settings.with_broker("flag:1").kafka.broker == "flag:1"


def test_a_config_error_does_not_show_the_password(tmp_path):
    (tmp_path / "a.toml").write_text('[kafka]\npassword = "hunter2"')
    with pytest.raises(wattline.WattlineError, match="username and password") as caught:
        load_settings(tmp_path / "a.toml")
    assert "hunter2" not in str(caught.value)


def test_a_failed_replay_leaves_the_last_results_alone(tmp_path):
    replay(leg(0, 50), out=tmp_path)
    before = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(wattline.WattlineError):
        replay(leg(0, 50, vehicle=""), out=tmp_path)
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_vehicle_id_is_not_a_formula_in_a_spreadsheet(tmp_path):
    replay(leg(0, 50, vehicle="=1+1"), out=tmp_path)
    assert pd.read_csv(tmp_path / "trips.csv").vehicle_id[0] == "'=1+1"


def test_the_example_configs_load_and_the_first_shows_the_defaults():
    loaded = {path.name: load_settings(path) for path in (ROOT / "configs").glob("*.toml")}
    assert loaded["defaults.toml"].model_dump() == load_settings().model_dump()


def test_the_published_schemas_are_current():
    assert {path.stem: json.loads(path.read_text()) for path in (ROOT / "docs" / "schemas").iterdir()} == json_schemas()


def test_the_python_example_in_the_docs_runs(capsys):
    exec(example("outputs", "python"), {})
    assert "bus-02-trip-" in capsys.readouterr().out


def test_the_demo_leaves_a_users_roster_alone(tmp_path):
    (tmp_path / "roster.csv").write_text("mine")
    assert "would be overwritten" in command("demo", "--out", tmp_path).stderr
    assert (tmp_path / "roster.csv").read_text() == "mine"


def test_only_a_config_files_own_paths_are_relative_to_it(tmp_path, monkeypatch):
    (tmp_path / "fleet.toml").write_text('charging.roster = "own.csv"\nfleet.weather = "weather.csv"')
    monkeypatch.setenv("WATTLINE_CHARGING__ROSTER", "other.csv")
    settings = load_settings(tmp_path / "fleet.toml")
    assert (settings.charging.roster, settings.fleet.weather) == (Path("other.csv"), tmp_path / "weather.csv")

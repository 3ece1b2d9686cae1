"""Results replace only what Wattline wrote, and all of it or none."""

import errno
import os
import resource
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import pytest
from drives import ROOT, command, duties_table, leg, replay

import wattline
from wattline import Bundle, WattlineError
from wattline.io.ownership import RECORD
from wattline.io.writing import Destination, staged_file
from wattline.models.tabular.trained import TrainedLearner

STORED = ROOT / "tests" / "stored" / "format-1"


def contents(folder):
    return {str(path.relative_to(folder)): path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def write(folder, result="greeting", **files):
    with Destination(folder, result).staged() as new:
        for name, text in files.items():
            (new / name).write_text(text)


def assert_one_message(done, words):
    assert (done.returncode, len(done.stderr.splitlines())) == (2, 1), done.stderr
    assert words in done.stderr


def python(program, *arguments, **options):
    """The command line, in a process that runs `program` first."""
    line = [sys.executable, "-c", f"{program}\nfrom wattline.cli import main\nmain()", *map(str, arguments)]
    return subprocess.run(line, capture_output=True, text=True, timeout=600, **options)


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    """Training on it here also compiles the kernels, whose cache a process with no room could not write."""
    path = tmp_path_factory.mktemp("recording") / "bus.parquet"
    wattline.simulate(buses=1, hours=0.1).to_parquet(path)
    wattline.replay(path, wattline.train(path, path.with_name("model")))
    return path


@pytest.fixture
def simulating(tmp_path):
    """A long simulation that has begun to write over an earlier one, and the folder's contents before it began."""
    with staged_file(tmp_path / "fleet.csv") as new:
        pd.DataFrame(leg(0, 50)).to_csv(new, index=False)
    before = contents(tmp_path)
    line = [sys.executable, "-m", "wattline", "simulate", "--out", tmp_path / "fleet.csv", "--days", "300"]
    # A shell starts its background jobs with Ctrl-C ignored, and children inherit that.
    with subprocess.Popen(line, stderr=subprocess.PIPE, text=True) as process:
        while not any(path.stat().st_size for path in tmp_path.glob(".*/new/fleet.csv")):
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.02)
        yield process, before
        process.kill()


@pytest.mark.parametrize(("name", "words"), [("power.parquet", "one of the inputs"), ("bus.parquet", "not Wattline's")])
def test_a_replay_touches_neither_its_input_nor_a_users_file(tmp_path, name, words):
    pd.DataFrame(leg(0, 50)).to_parquet(tmp_path / name)
    (tmp_path / "sessions.csv").write_text("charger,kwh\n1,20\n")
    before = contents(tmp_path)
    assert_one_message(command("replay", name, "--out", ".", cwd=tmp_path), words)
    assert contents(tmp_path) == before


def test_a_bundle_is_saved_in_a_folder_that_cannot_be_renamed_and_other_files_stay(recording, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    (tmp_path / "logs").mkdir()
    as_mount_point = f"""import errno, os, sys
def refuse(event, paths):
    if event in ("os.rename", "os.rmdir") and os.path.realpath(paths[0]) == {str(tmp_path.resolve())!r}:
        raise OSError(errno.EBUSY, "Device or resource busy", paths[0])
sys.addaudithook(refuse)"""
    Bundle.untrained().save(tmp_path)
    done = python(as_mount_point, "train", recording, "--out", tmp_path)
    assert done.returncode == 0, done.stderr
    assert Bundle.load(tmp_path).id in done.stdout
    assert (tmp_path / "notes.txt").read_text() == "mine" and (tmp_path / "logs").is_dir()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_simulation_that_is_stopped_leaves_the_old_file_and_nothing_else(simulating, tmp_path, number):
    process, before = simulating
    process.send_signal(number)
    assert "Traceback" not in process.communicate(timeout=60)[1]
    assert process.returncode == 128 + number
    assert contents(tmp_path) == before


def test_scratch_is_spared_while_in_use_and_after_a_kill_is_not_read_and_is_removed(simulating, tmp_path):
    process, before = simulating
    write(tmp_path, note="one")
    [scratch] = tmp_path.glob(".wattline-*")
    process.kill()
    process.wait()
    assert (scratch / "new" / "fleet.csv").stat().st_size
    assert wattline.inspect(tmp_path)["records"]["used"] == 50
    write(tmp_path, note="two")
    assert contents(tmp_path).keys() == {*before, "note"}


@pytest.mark.parametrize("job", ["train", "replay"])
@pytest.mark.parametrize("full", ["out", "temporary"])
def test_a_full_disk_gives_one_message_and_leaves_the_old_result(recording, tmp_path, job, full):
    out, model, source = tmp_path / "out", recording.with_name("model"), recording
    shutil.copytree(model if job == "train" else STORED / "results", out)
    if full == "temporary":
        source = shutil.make_archive(tmp_path / "bus", "zip", recording.parent, recording.name)
    before = contents(out)
    limited = f"import resource; resource.setrlimit({resource.RLIMIT_FSIZE}, (4096, 4096))"
    done = python(limited, job, source, "--out", out, *(["--model", model] if job == "replay" else []))
    assert_one_message(done, os.strerror(errno.EFBIG))
    assert ("TMPDIR" if full == "temporary" else str(out)) in done.stderr
    assert contents(out) == before


def test_a_failure_at_any_rename_leaves_every_part_as_it_was(tmp_path, monkeypatch):
    def write_parts(text, own):
        with Destination(tmp_path, "report").staged() as new:
            (new / "page").write_text(text)
            write(tmp_path, "roster", roster=text)
            write(tmp_path / "model", card=text, **{own: text})
            write(tmp_path / own / "deep", extra=text)

    def failing(source, target, real=os.replace):
        nonlocal countdown
        if (countdown := countdown - 1) == -1:
            raise OSError(errno.EIO, "Input/output error", source)
        real(source, target)

    write_parts("old", "first")
    before = contents(tmp_path)
    monkeypatch.setattr(os, "replace", failing)
    for step in range(9):  # Five files and four records.
        countdown = step
        with pytest.raises(WattlineError, match="nothing was changed"):
            write_parts("new", "second")
        assert contents(tmp_path) == before
    countdown = 9
    write_parts("new", "second")
    assert contents(tmp_path / "model").keys() == {RECORD, "card", "second"}
    assert (tmp_path / "page").read_text() == (tmp_path / "roster").read_text() == "new"


def test_a_comparison_whose_report_fails_keeps_the_old_learner(tmp_path, monkeypatch):
    shutil.copytree(STORED / "learners" / "ridge", tmp_path / "learner")
    before = contents(tmp_path)
    monkeypatch.setattr("wattline.web.studies.render", lambda *_, **__: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        wattline.compare(duties_table(40), "kwh", tmp_path, learners="linear", folds=1, inputs="km")
    assert contents(tmp_path) == before


def test_an_edited_result_and_another_result_are_refused_but_an_empty_file_is_not(tmp_path):
    (tmp_path / "a").touch(0o600)
    write(tmp_path, a="one", b="one")
    assert (tmp_path / "a").stat().st_mode & 0o777 == 0o600
    with pytest.raises(WattlineError, match=r"another result \(greeting\)"):
        write(tmp_path, "farewell", a="two")
    (tmp_path / "b").write_text("edited")
    with pytest.raises(WattlineError, match="has been changed"):
        write(tmp_path, a="two", b="two")
    write(tmp_path, a="two")
    assert [(tmp_path / name).read_text() for name in "ab"] == ["two", "edited"]


@pytest.mark.parametrize(
    ("arguments", "name"),
    [
        ("simulate --out mine.csv", "mine.csv"),
        ("simulate --out empty.csv --config empty.csv", "empty.csv"),
        ("backtest bad.csv --from 2024-01-01 --out empty.csv --config empty.csv", "empty.csv"),
        ("plan --roster empty.csv --consumption empty.csv", "empty.csv"),
        ("predict learner bad.csv --out learner/learner.json", "learner/learner.json"),
        ("train bad.csv --out .", "manifest.json"),
        ("evaluate model bad.csv --out .", "evaluation.html"),
        ("explain model bad.csv --out .", "explanation.json"),
        ("compare bad.csv --target kwh --out .", "comparison.html"),
        ("federate trial bad.csv --out .", "federation.json"),
    ],
)
def test_each_command_refuses_before_it_does_any_work(tmp_path, monkeypatch, arguments, name):
    """`bad.csv` would be refused in other words, once it was read."""
    from wattline.cli import app

    monkeypatch.chdir(tmp_path)
    shutil.copytree(STORED / "learners" / "ridge", "learner")
    Bundle.untrained().save(Path("model"))
    Path("bad.csv").write_text("vehicle_id,time,speed_kmh\n,,\n")
    if not Path(name).exists():
        Path(name).write_text("" if name == "empty.csv" else "mine")
    before = contents(tmp_path)
    with pytest.raises(WattlineError, match=f"^{name}: .* would be overwritten"):
        app(arguments.split(), standalone_mode=False)
    assert contents(tmp_path) == before


def test_the_released_versions_replay_is_replaced_but_not_a_users_file_among_it(tmp_path):
    shutil.copytree(STORED / "results", tmp_path, dirs_exist_ok=True)
    write(tmp_path, note="The record that this makes does not list the replay.")
    for name, save in {"sessions.csv": pd.DataFrame.to_csv, "power.parquet": pd.DataFrame.to_parquet}.items():
        save(duties_table(5), tmp_path / name)
        with pytest.raises(WattlineError, match=name):
            replay(leg(0, 50), out=tmp_path)
        shutil.copy(STORED / "results" / name, tmp_path)
    for seconds in (50, 60):
        replay(leg(0, seconds), out=tmp_path)
        assert len(pd.read_parquet(tmp_path / "power.parquet")) == seconds


def test_a_replay_into_its_recordings_folder_does_not_read_its_own_result(tmp_path):
    pd.DataFrame(leg(0, 50)).to_csv(tmp_path / "bus.csv", index=False)
    first, second = (replay(tmp_path, out=tmp_path / "out").summary for _ in range(2))
    assert first["records"] == second["records"]


@pytest.mark.parametrize("record", ["none", "its own", "an earlier one's"])
@pytest.mark.parametrize(
    ("kind", "old", "new"),
    [(Bundle, "bundle", "federated/bundle"), (TrainedLearner, "learners/ridge", "learners/lightgbm")],
)
def test_a_copied_model_is_replaced_whole_with_or_without_a_record(tmp_path, kind, old, new, record):
    saved, copy, fresh = (tmp_path / name for name in ("saved", "copy", "fresh"))
    kind.load(STORED / old).save(saved)
    kind.load(STORED / new).save(fresh)
    shutil.copytree(saved, copy, ignore=shutil.ignore_patterns(RECORD))
    if record != "none":
        shutil.copy((saved if record == "its own" else fresh) / RECORD, copy)
    kind.load(STORED / old).save(copy)
    kind.load(STORED / new).save(copy)
    assert contents(copy) | {RECORD: None} == contents(fresh) | {RECORD: None}


def test_a_table_with_no_record_is_known_by_its_whole_header(tmp_path, monkeypatch):
    from wattline.cli import app

    monkeypatch.chdir(tmp_path)
    Path("roster.csv").write_text("bus,block,departure,arrival,distance\nbus,one,06:00,09:00,40\n")
    days = pd.date_range("2024-01-01", periods=6, tz="UTC")
    trips = {"vehicle_id": "bus", "start": days, "end": days + pd.Timedelta("1h"), "distance_km": 20, "energy_kwh": 25}
    pd.DataFrame(trips).to_csv("trips.csv", index=False)
    learner = STORED / "learners" / "ridge"
    for arguments, released_header in (
        (
            ["plan", "--roster", "roster.csv", "--out", "blocks.csv"],
            "block_id,vehicle_id,departure,distance_km,energy_kwh,upper_kwh,capacity_kwh,capacity_source,"
            "lowest_soc_pct,feasible,shortfall_kwh,extrapolated",
        ),
        (
            ["backtest", "trips.csv", "--from", "2024-01-04", "--out", "forecasts.csv"],
            "start,vehicle_id,route_id,distance_km,actual_kwh,forecast_kwh,upper_kwh,baseline_kwh,day_ahead_kwh,"
            "actual_soc_pct,forecast_soc_pct",
        ),
        (
            ["predict", str(learner), str(learner / "expected.csv"), "--out", "predictions.csv"],
            "line,predicted,extrapolated,missing_inputs",
        ),
    ):
        Path(arguments[-1]).write_text(f"{released_header}\n")
        app(arguments, standalone_mode=False)
        assert len(pd.read_csv(arguments[-1]))
        Path(RECORD).unlink()
        pd.read_csv(arguments[-1]).assign(note="mine").to_csv(arguments[-1], index=False)
        with pytest.raises(WattlineError, match="not Wattline's"):
            app(arguments, standalone_mode=False)

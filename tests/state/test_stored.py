"""What each released format wrote still opens. Never remake these files: add a folder for a new format."""

import json
import shutil

import pandas as pd
import pytest
from drives import ROOT, Run, leg, replay
from pytest import approx

from wattline import Bundle, WattlineError, predict
from wattline.models.tabular.trained import TrainedLearner

STORED = ROOT / "tests" / "stored"
DRIVE = leg(0, 50, speed_kmh=lambda time: time, motor_torque_nm=lambda time: 900 - 30 * time, ambient_temp_c=3)


def each_with(name):
    folders = sorted(path.parent for path in STORED.rglob(name))
    return pytest.mark.parametrize("folder", folders, ids=lambda folder: folder.relative_to(STORED).as_posix())


@each_with("expected.csv")
def test_a_stored_learner_predicts_what_it_did(folder):
    table = pd.read_csv(folder / "expected.csv")
    assert list(predict(folder, table).predicted) == approx(list(table.predicted))


@each_with("predicted_kw.json")
def test_a_stored_bundle_predicts_what_it_did(folder):
    predicted = replay(DRIVE, Bundle.load(folder / "bundle")).power.predicted_kw
    assert list(predicted) == approx(json.loads((folder / "predicted_kw.json").read_text()), abs=2e-3)


def reorder(path):
    """Reverse the keys of every object in a JSON file."""
    path.write_text(json.dumps(json.loads(path.read_text(), object_pairs_hook=lambda pairs: dict(pairs[::-1]))))


@each_with("expected.csv")
def test_a_stored_learner_is_whole_when_saved_again_and_reordered(folder, tmp_path):
    TrainedLearner.load(str(folder)).save(str(tmp_path))
    reorder(tmp_path / "learner.json")
    table = pd.read_csv(folder / "expected.csv")
    again = predict(tmp_path, table, budget=50)
    assert again.equals(predict(folder, table, budget=50))
    assert again.p_over_budget.notna().any() and not list(tmp_path.glob("*.skops"))


@each_with("predicted_kw.json")
def test_a_stored_bundle_keeps_its_id_and_its_results_when_saved_again_and_reordered(folder, tmp_path):
    old = json.loads((folder / "bundle" / "manifest.json").read_text())
    Bundle.load(str(folder / "bundle")).save(str(tmp_path))
    reorder(tmp_path / "manifest.json")
    bundle = Bundle.load(tmp_path)
    assert (bundle.id, bundle.manifest.format) == (old["id"], 2)
    calibration, listed = bundle.manifest.stages[0].calibration, old["stages"][0]["calibration"]
    assert [list(calibration.margins_kw[mode]) for mode in ("driving", "regenerating", "standing")] == listed[
        "margins_kw"
    ]
    assert [calibration.symptom_noise[name] for name in ("load", "gain", "drag")] == listed["symptom_noise"]
    pd.testing.assert_frame_equal(replay(DRIVE, bundle).power, replay(DRIVE, folder / "bundle").power)


def test_a_calibration_is_read_by_name_with_defaults(tmp_path):
    Bundle.untrained().save(tmp_path)
    manifest = json.loads((tmp_path / "manifest.json").read_text())
    for stage in manifest["stages"]:
        stage["calibration"] = {"margins_kw": {"flying": [-9, 9], "driving": [-1, 2]}, "symptom_noise": {"drag": 0.7}}
    (tmp_path / "manifest.json").write_text(json.dumps(manifest))
    [calibration, *_] = Run(Bundle.load(tmp_path)).router.calibrations
    assert calibration["margins_kw"].tolist() == [[-1, 2], [-60, 60], [-15, 15]]
    assert calibration["symptom_noise"].tolist() == [0.3, 0.2, 0.7]


@pytest.mark.parametrize("spoilt", [None, 5, [5], [{"calibration": {"margins_kw": []}}]])
@pytest.mark.parametrize(("name", "load"), [("bundle", Bundle.load), ("learners/knn", TrainedLearner.load)])
def test_a_malformed_document_of_format_1_gets_a_clear_error(name, load, spoilt, tmp_path):
    folder = shutil.copytree(STORED / "format-1" / name, tmp_path / "copy")
    [path] = [*folder.glob("manifest.json"), *folder.glob("learner.json")]
    path.write_text(json.dumps(json.loads(path.read_text()) | {"stages": spoilt, "file": spoilt}))
    with pytest.raises(WattlineError, match="not a"):
        load(folder)


@each_with("state.bin")
def test_stored_state_carries_its_trip_on(folder):
    """It was saved after seconds 0 to 99 and 300 to 399 of route 49."""
    result = Run()
    result.engine.restore((folder / "state.bin").read_bytes())
    [trip] = result.feed(leg(0, 450)).finish().trips
    assert (trip["measured_kwh"], trip["coverage"], trip["route_id"]) == (approx(4.5), 1, "49")
    assert result.engine.quality.duplicates == 200

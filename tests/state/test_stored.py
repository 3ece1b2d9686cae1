"""What each released format wrote still opens. Never remake these files: add a folder for a new format."""

import json

import pandas as pd
import pytest
from drives import ROOT, Run, leg, replay
from pytest import approx

from wattline import Bundle, predict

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


@each_with("state.bin")
def test_stored_state_carries_its_trip_on(folder):
    """It was saved after seconds 0 to 99 and 300 to 399 of route 49."""
    result = Run()
    result.engine.restore((folder / "state.bin").read_bytes())
    [trip] = result.feed(leg(0, 450)).finish().trips
    assert (trip["measured_kwh"], trip["coverage"], trip["route_id"]) == (approx(4.5), 1, "49")
    assert result.engine.quality.duplicates == 200

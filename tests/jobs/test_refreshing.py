"""Training into a folder that holds a bundle."""

import shutil

import pytest
from drives import ROOT, command

import wattline
from wattline import Bundle


@pytest.fixture
def later(unseen):
    return unseen[:4000]


@pytest.fixture
def folder(model, tmp_path):
    return shutil.copytree(model, tmp_path / "model")


def test_a_worse_model_is_kept_out_unless_forced_and_can_then_be_undone(folder, bundle, later, caplog):
    blind, before = {"without": ["motor_torque_nm", "accel_ms2"]}, Bundle.load(folder).manifest
    assert wattline.train(later, folder, **blind).id == Bundle.load(folder).id == bundle.id
    assert "held-out readings" in caplog.text
    forced = wattline.train(later, folder, force=True, **blind)
    assert Bundle.load(folder).id == forced.id != bundle.id

    assert bundle.id in command("restore", folder).stdout
    assert Bundle.load(folder).manifest == before
    assert wattline.restore(folder).id == Bundle.load(folder).id == forced.id


def test_a_fleet_that_has_changed_gets_the_model_of_all_its_new_data(folder, bundle, later):
    heated = later.assign(pack_current_a=later.pack_current_a + 30)
    new = wattline.train(heated, folder)
    assert Bundle.load(folder).id == new.id != bundle.id
    assert new.manifest.trained_on["bus-03"][-1][1] > later.time.max() - 5


def test_the_same_data_is_judged_alike_for_both_and_leaves_nothing_to_restore(later, tmp_path, caplog):
    assert wattline.train(later, tmp_path).id == wattline.train(later, tmp_path).id
    assert "Kept" not in caplog.text
    with pytest.raises(wattline.WattlineError, match="has no previous bundle"):
        wattline.restore(tmp_path)


def test_a_released_bundle_is_restored_under_its_own_id(later, tmp_path):
    stored = min((ROOT / "tests" / "stored" / "format-1").rglob("manifest.json")).parent
    folder = shutil.copytree(stored, tmp_path / "model")
    wattline.train(later, folder, force=True)
    assert wattline.restore(folder).id == Bundle.load(folder).id == Bundle.load(stored).id

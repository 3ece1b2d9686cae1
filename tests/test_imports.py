"""What starting up leaves unloaded, since each of these takes a noticeable part of a second."""

import subprocess
import sys

import pytest


@pytest.mark.parametrize(
    ("program", "unneeded"),
    [
        ("from wattline import Settings", {"numba", "pandas"}),
        ("import wattline; wattline.replay; wattline.drift.detector.Detector()", {"scipy.stats", "lightgbm"}),
    ],
)
def test_slow_libraries_are_not_imported_unless_they_are_used(program, unneeded):
    loaded = subprocess.check_output([sys.executable, "-c", f"{program}; import sys; print(*sys.modules)"], text=True)
    assert "wattline.config" in loaded.split()
    assert not unneeded & set(loaded.split())

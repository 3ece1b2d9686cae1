"""Numba's bounds checks reach the kernels, and checked and unchecked code never stand in for each other."""

import os
import subprocess
import sys

import numba

PROGRAM = """
import numpy as np
from wattline.state.kernels import helper, kernel

@helper
def inner(rows, index):
    return rows[index].total

@kernel
def read(rows, own, helpers):
    return rows[own].total + inner(rows, helpers)

# A view, so that an unchecked read past its end still lands in the array.
rows = np.ones(4, [("total", float)])[:2]
for indices in ((1, 1), (2, 1), (1, 2)):
    try:
        print(read(rows, *indices))
    except IndexError:
        print("caught")
print("cached" if read.stats.cache_hits else "compiled")
"""


def test_the_suites_setting_was_made_before_numba_read_it():
    assert int(os.environ["NUMBA_BOUNDSCHECK"]) == numba.config.BOUNDSCHECK


def test_checks_reach_kernels_and_helpers_whichever_code_the_cache_holds(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)

    def run(checks):
        environment = os.environ | {"NUMBA_BOUNDSCHECK": checks, "NUMBA_CACHE_DIR": str(tmp_path)}
        return subprocess.check_output([sys.executable, tmp_path / "program.py"], env=environment, text=True).split()

    for origin in ("compiled", "cached"):
        assert run("0") == ["2.0", "2.0", "2.0", origin]
        assert run("1") == ["2.0", "caught", "caught", origin]

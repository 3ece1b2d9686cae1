import gc
import os
import subprocess
import sys

import numpy as np
import pytest
from numba import njit

from wattline import Settings
from wattline.features import alignment, checks
from wattline.features.alignment import Aligner
from wattline.state.kernels import helper
from wattline.telemetry import cleaning, sequencing
from wattline.telemetry.records import Records
from wattline.telemetry.resampling import Resampler
from wattline.telemetry.signals import WIDTH

FIRST = """
from wattline.state.kernels import kernel
def first():
    return 1
first.__module__ = "wattline.errors"
first = kernel(first)
"""
SECOND = """
from wattline.state.kernels import kernel
@kernel
def second():
    return 2
def warm_up():
    second()
def fail():
    raise MemoryError
"""
PROGRAM = """
import logging, sys, wattline.errors, first, second
from wattline.state.kernels import BackgroundCompiler
logging.basicConfig(level="INFO")
compiler = BackgroundCompiler(getattr(second, sys.argv[1]))
total = first.first()
compiler.wait()
total += second.second()
print(total, *("cached" if one.stats.cache_hits else "compiled" for one in (first.first, second.second)))
"""


@pytest.fixture
def run(tmp_path):
    for name, source in {"first": FIRST, "second": SECOND, "program": PROGRAM}.items():
        (tmp_path / f"{name}.py").write_text(source)

    def run(warm_up="warm_up", **environment):
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")} | environment
        command = [sys.executable, tmp_path / "program.py", warm_up]
        done = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
        return done.stdout.split(), done.stderr

    return run


def test_only_the_first_run_compiles_and_says_so_and_a_second_process_does_its_share(run):
    output, said = run()
    assert (output, said.count("It is done once")) == (["3", "compiled", "cached"], 1)
    assert run() == (["3", "cached", "cached"], "")


def test_kernels_compile_here_if_the_second_process_fails(run):
    output, said = run("fail")
    assert output == ["3", "compiled", "compiled"]
    assert "MemoryError" not in said


def test_with_no_folder_to_write_it_still_runs_and_names_the_cure(run, tmp_path):
    blocked = tmp_path / "__pycache__"
    blocked.touch()  # A file in the way stops even root.
    output, said = run(NUMBA_CACHE_DIR="", XDG_CACHE_HOME=str(blocked), HOME=str(blocked))
    assert output == ["3", "compiled", "compiled"]
    assert "set NUMBA_CACHE_DIR" in said


def test_a_helper_is_compiled_once_for_all_constants_and_collection_resumes():
    @helper
    def double(value):
        return 2 * value

    @njit
    def add(values):
        return double(1) + double(2) + double(values[0])

    assert add(np.array([10])) == 26
    assert len(double.signatures) == 1
    assert gc.isenabled()


def test_no_kernel_is_compiled_twice_for_another_kind_of_array_or_size_of_batch():
    signals = np.ones((8, WIDTH))
    read_only = np.arange(8.0)
    read_only.flags.writeable = False
    kernels = cleaning._mask, sequencing.admit, alignment._align, checks.check
    resampler, aligner, counts = Resampler(Settings()), Aligner(), set()
    for time, values in ((np.arange(8), signals.astype("f4")), (read_only, signals.T.copy().T), ([9.0], signals[:1])):
        vehicles = np.full(len(time), "bus", object)
        aligner.align(resampler.push(Records.build(vehicles, np.asarray(time), "feed", time, values)).rows)
        counts.add(sum(len(one.signatures) for one in kernels))
    assert len(counts) == 1


def test_a_kernel_keeps_no_reference_to_its_arguments():
    values = np.ones((1, WIDTH))
    before = sys.getrefcount(values)
    cleaning.clean(Records.build(np.array(["bus"], object), np.ones(1), "feed", np.ones(1), values), cleaning.Quality())
    assert sys.getrefcount(values) == before

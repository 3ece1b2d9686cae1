import os
import subprocess
import sys

SCRIPT = """
import logging, numpy as np
from wattline.telemetry import cleaning, records
logging.basicConfig(level="INFO")
cleaning.clean(records.Records.build(np.array(["bus"], object), np.ones(1), "feed", np.ones(1)), cleaning.Quality())
"""


def test_only_the_first_run_says_that_it_is_compiling(tmp_path):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    runs = [subprocess.run([sys.executable, "-c", SCRIPT], env=environment, capture_output=True) for _ in range(2)]
    assert [(run.returncode, run.stderr.count(b"Compiling")) for run in runs] == [(0, 1), (0, 0)]

"""The first replay after an install, which compiles the kernels, and the second (simulated data)."""

from tempfile import TemporaryDirectory

from benchmarks import workload
from benchmarks.timing import WATTLINE, measured

RECORDINGS = {
    "One bus for an hour": lambda: workload.recording("hour", buses=1, hours=1, seed=5),
    "1.2 million rows": lambda: workload.recording("usual", buses=7, days=3, hours=15.4, seed=3),
}


def main():
    for label, recording in RECORDINGS.items():
        replay = ["replay", recording(), "--model", workload.model(), "--out", workload.FOLDER / "ours"]
        with TemporaryDirectory() as cache:
            for run in ("first", "second"):
                print(f"{f'{label}, {run} run':44} {measured('env', f'NUMBA_CACHE_DIR={cache}', *WATTLINE, *replay)}")

import os
import subprocess
import sys
import time
from typing import NamedTuple

WATTLINE = [sys.executable, "-m", "wattline"]

# A fresh, small process: a child's peak memory starts at its parent's.
_LAUNCHER = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(used.ru_utime + used.ru_stime, used.ru_maxrss / 1024)
"""


class Cost(NamedTuple):
    seconds: float
    cpu_s: float
    megabytes: float

    def __str__(self):
        return f"{self.seconds:6.2f} s {self.cpu_s:6.2f} CPU s {self.megabytes:6.0f} MB"


def measured(*command, repeat=1):
    """The quickest run of a whole command."""
    # Without bytecode, which an install has, every run would compile the source of all that it imports.
    runs, environment = [], os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
    for _ in range(repeat):
        began = time.perf_counter()
        used = subprocess.check_output([sys.executable, "-c", _LAUNCHER, *command], env=environment)
        runs.append(Cost(time.perf_counter() - began, *map(float, used.split())))
    return min(runs)

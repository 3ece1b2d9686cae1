"""Streaming power and trip energy for battery-electric bus fleets.

>>> import wattline
>>> records = wattline.simulate(buses=1, hours=0.5)
>>> wattline.replay(records).trips[["vehicle_id", "closed"]]
  vehicle_id  closed
0     bus-01    True
"""

import os
from typing import TYPE_CHECKING, Any

from wattline.errors import WattlineError

# OpenMP's threads spin so long for each other that, on a busy machine, seconds of training would take minutes.
os.environ.setdefault("GOMP_SPINCOUNT", "1000")

if TYPE_CHECKING:
    from wattline.api import (
        History,
        Replay,
        backtest,
        compare,
        demo,
        evaluate,
        explain,
        federate,
        inspect,
        plan,
        predict,
        replay,
        report,
        restore,
        schedule,
        simulate,
        train,
    )
    from wattline.config import Settings
    from wattline.models.bundle import Bundle
    from wattline.producers.simulator import Fault

__all__ = [
    "Bundle",
    "Fault",
    "History",
    "Replay",
    "Settings",
    "WattlineError",
    "backtest",
    "compare",
    "demo",
    "evaluate",
    "explain",
    "federate",
    "inspect",
    "plan",
    "predict",
    "replay",
    "report",
    "restore",
    "schedule",
    "simulate",
    "train",
]


def __getattr__(name: str) -> Any:
    # On first use, so that `wattline --help` does not wait for pandas and Numba.
    if name not in __all__:
        raise AttributeError(f"module 'wattline' has no attribute {name!r}")
    from wattline import api

    return getattr(api, name)


def __dir__() -> list[str]:
    return __all__

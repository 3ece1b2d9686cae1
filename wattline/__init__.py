"""Streaming power and trip energy for battery-electric bus fleets.

>>> import wattline
>>> records = wattline.simulate(buses=1, hours=0.5)
>>> wattline.replay(records).trips[["vehicle_id", "closed"]]
  vehicle_id  closed
0     bus-01    True
"""

import importlib
import os
from typing import TYPE_CHECKING, Any

from wattline.errors import WattlineError

# OpenMP's threads spin so long for each other that, on a busy machine, seconds of training would take minutes.
os.environ.setdefault("GOMP_SPINCOUNT", "1000")

if TYPE_CHECKING:
    from wattline.api import (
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
    from wattline.history.reader import History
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
_HOMES = {"Bundle": "models.bundle", "Fault": "producers.simulator", "History": "history.reader", "Settings": "config"}
"""The module of each name that is not in `api`."""


def __getattr__(name: str) -> Any:
    # On first use, so that `wattline --help` does not wait for pandas and Numba.
    if name not in __all__:
        raise AttributeError(f"module 'wattline' has no attribute {name!r}")
    return getattr(importlib.import_module(f"wattline.{_HOMES.get(name, 'api')}"), name)


def __dir__() -> list[str]:
    return __all__

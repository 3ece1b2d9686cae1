"""Wattline's jobs for Python programs, which reach them as `wattline.replay` and so on."""

from wattline.api.charging import backtest, plan
from wattline.api.recordings import Replay, demo, evaluate, explain, inspect, replay, restore, simulate, train
from wattline.api.reports import report
from wattline.api.scheduling import schedule
from wattline.api.tables import compare, federate, predict

__all__ = [
    "Replay",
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

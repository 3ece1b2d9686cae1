"""Wattline's jobs for Python programs, which reach them as `wattline.replay` and so on."""

from wattline.api.charging import backtest, plan
from wattline.api.recordings import Replay, demo, evaluate, explain, inspect, replay, restore, simulate, train
from wattline.api.reports import report
from wattline.api.scheduling import schedule
from wattline.api.tables import compare, federate, predict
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

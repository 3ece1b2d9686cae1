"""A bundle's evaluation, alone or beside the paper's models."""

from collections.abc import Callable
from typing import Any

import pandas as pd

from wattline.models.evaluation import SCORED
from wattline.models.learners import PUBLISHED
from wattline.study.diagnosis import by_fleet_size, compare, diagnose, scored
from wattline.study.paper_comparison import PREFIX, ComparisonOptions, PaperComparison

_TRAINING_SHARE = 2 / 3
"""The paper trains on two weeks and tests on the third."""
_MIN_TRIP_M = 1000
"""The same kilometre below which a replay does not score a trip."""


def evaluate(
    table: pd.DataFrame, trips: set[str], zone: str, options: ComparisonOptions | None, announce: Callable[[str], None]
) -> tuple[dict[str, Any], pd.DataFrame]:
    """Score a bundle on a replay's readings.

    Args:
        table: The readings, from `Readings.table`.
        trips: The ids of the trips that were measured throughout.
        zone: The fleet's time zone.
        options: If given, the paper's models are fitted and scored too.
        announce: Is told the name of each step as it begins.

    Returns:
        The findings, and the test readings.
    """
    is_mixed = table["seen"].any() and not table["seen"].all()
    is_training = table["seen"] & is_mixed
    if options and not is_mixed:
        is_training = table["time"] < table["time"].quantile(_TRAINING_SHARE)
    train, test = table[is_training].copy(), table[~is_training].copy()
    # A trip that the split cuts counts if enough of it is left.
    distance_m = (test["speed_ms"] * test["dt_s"]).groupby(test["trip_id"]).sum()
    trips = trips & set(distance_m.index[distance_m >= _MIN_TRIP_M])

    models, peers = list(SCORED), list(PUBLISHED)
    findings: dict[str, Any] = {
        "split": "as the bundle was trained" if is_mixed else "by time" if options else None,
        "train": scored(train, models) if is_mixed else None,
        "by_fleet_size": by_fleet_size(test, models, "") if test["vehicle_id"].nunique() > 1 else [],
    }
    if options:
        comparison = PaperComparison(options, train, test, zone, announce)
        findings |= comparison.run()
        findings["train"] = scored(train, [*(models if is_mixed else ()), *comparison.models])
        models += comparison.models
        peers += [name for name in comparison.models[1:] if name != f"{PREFIX}adaboost"]

    announce("Scoring")
    findings |= diagnose(test, models, peers, trips, zone)
    findings["t_tests"] = compare(test, "predicted", models)
    if options:
        best = min(comparison.models, key=lambda name: findings["test"]["models"][name]["rmse"])
        findings["t_tests"] += compare(test, best, comparison.models)
    return findings, test

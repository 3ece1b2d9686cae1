"""A bundle's evaluation, alone or beside the paper's models."""

from collections.abc import Callable
from typing import Any

import pandas as pd

from wattline.models.evaluation import SCORED
from wattline.models.learners import PUBLISHED
from wattline.study.diagnosis import by_fleet_size, compare, diagnose
from wattline.study.model_errors import ModelErrors
from wattline.study.paper_comparison import PREFIX, ComparisonOptions, PaperComparison

_TRAINING_SHARE = 2 / 3
"""The paper trains on two weeks and tests on the third."""
_MIN_TRIP_M = 1000
"""The same kilometre below which a replay does not score a trip."""


def evaluate(
    unseen: ModelErrors,
    seen: ModelErrors,
    trips: set[str],
    options: ComparisonOptions | None,
    announce: Callable[[str], None],
) -> tuple[dict[str, Any], pd.DataFrame]:
    """Score a bundle on a replay's readings.

    Args:
        unseen: The readings that it was not trained on.
        seen: Those that it was.
        trips: The ids of the trips that were measured throughout.
        options: If given, the paper's models are fitted and scored too. Every score is then of the rows that were kept.
        announce: Is told the name of each step as it begins.

    Returns:
        The findings, and the test readings that were kept.
    """
    is_mixed, test = bool(seen and unseen), unseen or seen
    models, peers = list(SCORED), list(PUBLISHED)
    findings: dict[str, Any] = {
        "split": "as the bundle was trained" if is_mixed else "by time" if options else None,
        "train": seen.scored(models) if is_mixed else None,
        "by_fleet_size": by_fleet_size(test, models, "") if len(test.values("vehicle_id")) > 1 else [],
    }
    if (kept := len(seen.rows) + len(unseen.rows)) < len(seen) + len(unseen):
        findings["sampled"] = {"readings": kept, "of": len(seen) + len(unseen), "for_every_score": bool(options)}
    if options:
        train_rows, test_rows = (seen.rows, unseen.rows) if is_mixed else _split_by_time(test.rows)
        comparison = PaperComparison(options, train_rows, test_rows, announce)
        findings |= comparison.run()
        trained = [*(models if is_mixed else ()), *comparison.models]
        findings["train"] = ModelErrors.of(train_rows, trained).scored(trained)
        models += comparison.models
        peers += [name for name in comparison.models[1:] if name != f"{PREFIX}adaboost"]
        test = ModelErrors.of(test_rows, models)

    announce("Scoring")
    # A trip that the split cuts counts if enough of it is left.
    distance_m = test.by_trip()["distance_m"]
    trips = trips & set(distance_m.index[distance_m >= _MIN_TRIP_M])
    findings |= diagnose(test, models, peers, trips)
    findings["t_tests"] = compare(test, "predicted", models, trips)
    if options:
        best = min(comparison.models, key=lambda name: findings["test"]["models"][name]["rmse"])
        findings["t_tests"] += compare(test, best, comparison.models, trips)
    return findings, test.rows


def _split_by_time(rows: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    count = int((rows["time"] < rows["time"].quantile(_TRAINING_SHARE)).sum())
    return rows.iloc[:count].copy(deep=False), rows.iloc[count:].copy(deep=False)

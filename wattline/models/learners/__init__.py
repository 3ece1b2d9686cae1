"""Every learner, behind one interface. A new one is a row in `LEARNERS`."""

from collections.abc import Mapping
from dataclasses import replace
from importlib.util import find_spec

from wattline.errors import WattlineError, did_you_mean, require
from wattline.models.learners import catboost, dense, lightgbm, neighbours, scikit, stack, transformer, xgboost
from wattline.models.learners.contract import Boosting, BoostingLearner, Learner, Model, TreeModel

_TABLE_3 = Boosting(trees=646, learning_rate=0.122, depth=8, subsample=0.885, l1=4.722, l2=1.196)
"""The power paper's settings for LightGBM and XGBoost."""
_GRADIENT = {"trees": (100, 1000), "learning_rate": (0.01, 0.2), "depth": (3, 10), "subsample": (0.6, 1.0)}
"""The ranges of that paper's random search, as are `_REGULARISED` and the others below."""
_REGULARISED = _GRADIENT | {"l1": (0.0, 10.0), "l2": (0.0, 10.0)}
_TABLE_SETTINGS = Boosting(trees=1000, learning_rate=0.06, depth=6, subsample=0.8, l2=1, leaves=16, min_leaf_rows=5)
"""Chosen for tables of unknown size: small trees and a slow rate, with early stopping to set their number."""

BOOSTERS = {
    "lightgbm": BoostingLearner(
        "LightGBM", lightgbm.fit, _TABLE_SETTINGS, stops_early=True, paper=_TABLE_3, ranges=_REGULARISED, suffix=".txt"
    ),
    "xgboost": BoostingLearner(
        "XGBoost", xgboost.fit, _TABLE_SETTINGS, stops_early=True, paper=_TABLE_3, ranges=_REGULARISED, suffix=".json"
    ),
    "catboost": BoostingLearner(
        "CatBoost",
        catboost.fit,
        _TABLE_SETTINGS,
        stops_early=True,
        needs=("catboost", "study"),
        paper=Boosting(trees=886, learning_rate=0.127, depth=9),
        ranges={"trees": (200, 1000), "learning_rate": (0.01, 0.2), "depth": (4, 10)},
        suffix=".cbm",
    ),
    "gbdt": BoostingLearner(
        "GBDT",
        scikit.fit_gbdt,
        replace(_TABLE_SETTINGS, trees=200),
        max_rows=50_000,
        paper=Boosting(trees=869, learning_rate=0.134, depth=7, subsample=0.889),
        ranges=_GRADIENT,
    ),
    "adaboost": BoostingLearner(
        "AdaBoost",
        scikit.fit_adaboost,
        replace(_TABLE_SETTINGS, trees=100),
        max_rows=200_000,
        paper=Boosting(trees=137, learning_rate=0.068, depth=3),
        ranges={"trees": (50, 500), "learning_rate": (0.01, 1.0)},
    ),
}
"""The learners that a bundle can hold. Each `max_rows`, here and below, is chosen to keep a fit to minutes."""
PUBLISHED = ("lightgbm", "xgboost")
"""The boosters whose predictions are in every row of the `power` output."""

LEARNERS: dict[str, Learner[Model]] = {
    "linear": Learner("Linear regression", dense.fit_linear, "LinearRegression"),
    "ridge": Learner("Ridge regression", dense.fit_linear, "RidgeCV"),
    "elastic-net": Learner("Elastic net", dense.fit_linear, "ElasticNetCV"),
    "omp": Learner("Orthogonal matching pursuit", dense.fit_linear, "OrthogonalMatchingPursuitCV"),
    "tree": Learner("Decision tree", scikit.fit_tree),
    "forest": Learner("Random forest", scikit.fit_forest, "RandomForestRegressor"),
    "extra-trees": Learner("Extra trees", scikit.fit_forest, "ExtraTreesRegressor"),
    "knn": Learner("KNN", neighbours.fit, max_rows=50_000),
    "knn-grid": Learner("KNN, grid search", neighbours.fit, neighbours.on_grid, max_rows=50_000),
    "knn-random": Learner("KNN, random search", neighbours.fit, neighbours.at_random, max_rows=50_000),
    "knn-optuna": Learner("KNN, Optuna", neighbours.fit, neighbours.by_optuna, max_rows=50_000),
    "knn-swarm": Learner(
        "KNN, particle swarm", neighbours.fit, neighbours.by_swarm, max_rows=50_000, needs=("pyswarms", "study")
    ),
    "stack": Learner("Stack of KNN and forests", stack.fit, max_rows=50_000),
    **BOOSTERS,
    "mlp": Learner("MLP", dense.fit_mlp, stops_early=True),
    "ft-transformer": Learner(
        "FT-Transformer",
        transformer.fit,
        transformer.TrainingSchedule(),
        stops_early=True,
        max_rows=20_000,
        needs=("rtdl_revisiting_models", "neural"),
    ),
}
MODEL_TYPES: dict[str, type[Model]] = {
    model.kind: model for model in (TreeModel, dense.Dense, neighbours.Neighbours, stack.Stack, transformer.Transformer)
}
"""By the `kind` that a saved learner names."""


def is_installed(name: str) -> bool:
    """Whether the library of the learner with this `name` is installed."""
    needs = LEARNERS[name].needs
    return needs is None or find_spec(needs[0]) is not None


def check_usable(name: str, among: Mapping[str, Learner[Model]] = BOOSTERS) -> None:
    """Raise `WattlineError` unless `name` is `among` these learners, and its library is installed."""
    if name not in among:
        raise WattlineError(f"Unknown learner {name!r}.{did_you_mean(name, among)} There are {', '.join(among)}.")
    if needs := among[name].needs:
        require(*needs)

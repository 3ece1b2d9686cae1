"""The boosting libraries behind one contract. A new one is a row in `LEARNERS`."""

from importlib.util import find_spec

from wattline.errors import WattlineError, did_you_mean, require
from wattline.models.learners import catboost, lightgbm, scikit, xgboost
from wattline.models.learners.contract import Boosting, Learner

_TABLE_3 = Boosting(trees=646, learning_rate=0.122, depth=8, subsample=0.885, l1=4.722, l2=1.196)
_GRADIENT = {"trees": (100, 1000), "learning_rate": (0.01, 0.2), "depth": (3, 10), "subsample": (0.6, 1.0)}
_REGULARISED = _GRADIENT | {"l1": (0.0, 10.0), "l2": (0.0, 10.0)}

LEARNERS = {
    "lightgbm": Learner("LightGBM", lightgbm.fit, _TABLE_3, _REGULARISED, ".txt"),
    "xgboost": Learner("XGBoost", xgboost.fit, _TABLE_3, _REGULARISED, ".json"),
    "catboost": Learner(
        "CatBoost",
        catboost.fit,
        Boosting(trees=886, learning_rate=0.127, depth=9),
        {"trees": (200, 1000), "learning_rate": (0.01, 0.2), "depth": (4, 10)},
        ".cbm",
        extra="catboost",
    ),
    "gbdt": Learner(
        "GBDT",
        scikit.fit_gbdt,
        Boosting(trees=869, learning_rate=0.134, depth=7, subsample=0.889),
        _GRADIENT,
        max_rows=50_000,
    ),
    "adaboost": Learner(
        "AdaBoost",
        scikit.fit_adaboost,
        Boosting(trees=137, learning_rate=0.068, depth=3),
        {"trees": (50, 500), "learning_rate": (0.01, 1.0)},
        max_rows=200_000,
    ),
}

PUBLISHED = ("lightgbm", "xgboost")
"""Every bundle has these, and every second carries their predictions."""


def is_installed(name: str) -> bool:
    package = LEARNERS[name].extra
    return package is None or find_spec(package) is not None


def check_usable(name: str) -> None:
    if name not in LEARNERS:
        raise WattlineError(f"Unknown learner {name!r}.{did_you_mean(name, LEARNERS)} There are {', '.join(LEARNERS)}.")
    if package := LEARNERS[name].extra:
        require(package, "study")

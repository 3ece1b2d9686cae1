"""scikit-learn's forests and its stack, which stay its own objects and are saved by skops."""

import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from wattline.arrays import Array
from wattline.models.learners.contract import Model, Samples

# Plain containers of arrays that these estimators hold, and that skops does not know.
_TRUSTED = [
    "sklearn.metrics._dist_metrics.ChebyshevDistance64",
    "sklearn.metrics._dist_metrics.EuclideanDistance64",
    "sklearn.metrics._dist_metrics.ManhattanDistance64",
    "sklearn.neighbors._kd_tree.KDTree",
    "sklearn.tree._tree.Tree",
    "sklearn.utils._bunch.Bunch",
]


@dataclass(frozen=True)
class Estimator(Model):
    suffix = ".skops"
    estimator: Any

    def predict(self, inputs: Array) -> Array:
        return self.estimator.predict(inputs)

    def save(self, path: Path) -> None:
        import skops.io

        skops.io.dump(self.estimator, path, compression=zipfile.ZIP_DEFLATED, compresslevel=1)

    @classmethod
    def load(cls, path: Path) -> Self:
        import skops.io

        return cls(skops.io.load(path, trusted=_TRUSTED))


def _forest(kind: str, rows: int) -> Any:
    from sklearn import ensemble

    # Leaves grow with the table, which keeps a saved forest to tens of megabytes.
    return getattr(ensemble, kind)(min_samples_leaf=1 + rows // 5000, random_state=0)


def fit_forest(train: Samples, _: Samples | None, kind: str) -> Estimator:
    return _fitted(_forest(kind, len(train.target)), train)


def fit_stack(train: Samples, _: Samples | None, __: None) -> Estimator:
    from sklearn.ensemble import StackingRegressor
    from sklearn.linear_model import LinearRegression
    from sklearn.neighbors import KNeighborsRegressor

    forests = [(kind, _forest(kind, len(train.target))) for kind in ("RandomForestRegressor", "ExtraTreesRegressor")]
    stack = StackingRegressor([("KNeighborsRegressor", KNeighborsRegressor()), *forests], LinearRegression())
    fitted = _fitted(stack, train).estimator
    weights = dict(zip(("knn", "forest", "extra_trees"), fitted.final_estimator_.coef_.tolist(), strict=True))
    return Estimator(fitted, details={"settings": weights})


def _fitted(estimator: Any, train: Samples) -> Estimator:
    import joblib

    # Only while fitting: threads would cost a prediction of a few rows more than they saved.
    with joblib.parallel_config("threading", n_jobs=-1):
        return Estimator(estimator.fit(train.inputs, train.target))

"""scikit-learn's tree, forests, GBDT and AdaBoost, as arrays. None takes missing values, or stops early."""

import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np

from wattline.arrays import Array
from wattline.models.forest import NODE, Forest
from wattline.models.learners.contract import LARGE_ROWS, Boosting, Samples, TreeModel

_LARGE_FOREST = {"n_estimators": 16, "bootstrap": True, "max_samples": 30_000, "min_samples_leaf": 3}
"""Each tree draws its own rows. On 140,000 simulated trips, this beat 100 trees that shared one such sample."""


def fit_tree(train: Samples, _: Samples | None, __: None) -> TreeModel:
    """A decision tree fitted to `train`. Each leaf has at least five rows, so it reveals no single row's target."""
    from sklearn.tree import DecisionTreeRegressor

    model = DecisionTreeRegressor(min_samples_leaf=max(len(train.target) // 2000, 5), random_state=0)
    nodes, roots = _joined([model.fit(train.inputs, train.target)], 1)
    return TreeModel(Forest(nodes, roots, model.n_features_in_, single_precision=True))


def fit_forest(train: Samples, _: Samples | None, kind: str) -> TreeModel:
    """The forest of this `kind`, which names a class in `sklearn.ensemble`, fitted to `train`."""
    forest = unfitted_forest(kind, len(train.target))
    if len(train.target) > LARGE_ROWS:
        forest.set_params(**_LARGE_FOREST)
    return TreeModel(averaged_as_forest(fit_on_every_core(forest, train)))


def unfitted_forest(kind: str, rows: int) -> Any:
    """An estimator of the class `kind` in `sklearn.ensemble`, set up for a table of this many `rows`."""
    from sklearn import ensemble

    # Leaves grow with the table, which keeps a saved forest to tens of megabytes.
    return getattr(ensemble, kind)(min_samples_leaf=1 + rows // 5000, random_state=0)


def fit_on_every_core(estimator: Any, train: Samples) -> Any:
    """The scikit-learn `estimator`, fitted to `train`."""
    import joblib

    # Its threads race to restore the filters of warnings, and can leave the process with none.
    with warnings.catch_warnings(), joblib.parallel_config("threading", n_jobs=-1):
        return estimator.fit(train.inputs, train.target)


def averaged_as_forest(model: Any) -> Forest:
    """The trees of `model`, a fitted `RandomForestRegressor` or `ExtraTreesRegressor`."""
    nodes, roots = _joined(model.estimators_, 1)
    return Forest(nodes, roots, model.n_features_in_, single_precision=True, averaged=True)


def fit_gbdt(train: Samples, _: Samples | None, settings: Boosting) -> TreeModel:
    """Gradient boosting fitted to `train` with these `settings`."""
    from sklearn.ensemble import GradientBoostingRegressor

    model = GradientBoostingRegressor(
        n_estimators=settings.trees,
        learning_rate=settings.learning_rate,
        max_depth=settings.depth,
        subsample=settings.subsample,
        max_leaf_nodes=settings.leaves,
        min_samples_leaf=settings.min_leaf_rows or 1,
        max_features=float(settings.column_share),
        random_state=0,
    )
    return TreeModel(gbdt_as_forest(model.fit(train.inputs, train.target)))


def gbdt_as_forest(model: Any) -> Forest:
    """The trees of `model`, a fitted `GradientBoostingRegressor`."""
    nodes, roots = _joined(model.estimators_[:, 0], model.learning_rate)
    return Forest(nodes, roots, model.n_features_in_, model.init_.constant_.item(), single_precision=True)


def fit_adaboost(train: Samples, _: Samples | None, settings: Boosting) -> TreeModel:
    """AdaBoost fitted to `train` with these `settings`."""
    from sklearn.ensemble import AdaBoostRegressor
    from sklearn.tree import DecisionTreeRegressor

    tree = DecisionTreeRegressor(max_depth=settings.depth)
    model = AdaBoostRegressor(tree, n_estimators=settings.trees, learning_rate=settings.learning_rate, random_state=0)
    return TreeModel(adaboost_as_forest(model.fit(train.inputs, train.target)))


def adaboost_as_forest(model: Any) -> Forest:
    """The trees of `model`, a fitted `AdaBoostRegressor`."""
    nodes, roots = _joined(model.estimators_, 1)
    votes = model.estimator_weights_[: len(roots)]
    return Forest(nodes, roots, model.n_features_in_, single_precision=True, votes=votes)


def _joined(estimators: Iterable[Any], scale: float) -> tuple[Array, Array]:
    trees = [estimator.tree_ for estimator in estimators]
    sizes = np.array([tree.node_count for tree in trees])
    roots = sizes.cumsum() - sizes
    nodes = np.zeros(sizes.sum(), NODE)
    for tree, root in zip(trees, roots, strict=True):
        own, is_leaf = nodes[root : root + tree.node_count], tree.children_left < 0
        own["feature"] = np.where(is_leaf, -1, tree.feature)
        own["left"], own["right"] = tree.children_left + root, tree.children_right + root
        own["value"] = np.where(is_leaf, scale * tree.value[:, 0, 0], tree.threshold)
    return nodes, roots

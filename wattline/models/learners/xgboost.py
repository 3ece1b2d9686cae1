"""XGBoost, and its trees as arrays."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from wattline.arrays import Array
from wattline.models.forest import NODE, Forest
from wattline.models.learners.contract import EARLY_STOPPING_ROUNDS, Boosting, Samples, TreeModel


def fit(train: Samples, validation: Samples | None, settings: Boosting) -> TreeModel:
    """XGBoost fitted to `train` with these `settings`. It stops early on `validation`, if there is any."""
    import xgboost

    parameters = {
        "eta": settings.learning_rate,
        "max_depth": settings.depth,
        "max_leaves": settings.leaves or 0,
        "grow_policy": "lossguide" if settings.leaves else "depthwise",
        "min_child_weight": settings.min_leaf_rows or 1,
        "subsample": settings.subsample,
        "colsample_bytree": settings.column_share,
        "alpha": settings.l1,
        "lambda": settings.l2,
        "seed": 0,
    }
    fitting = xgboost.QuantileDMatrix(**_arguments(train))
    # Not quantised, which would make scoring it take as long as fitting.
    validation_sets = [xgboost.DMatrix(**_arguments(validation))] if validation else []
    early_stopping = xgboost.callback.EarlyStopping(rounds=EARLY_STOPPING_ROUNDS, save_best=True)
    model = xgboost.train(
        parameters,
        fitting,
        settings.trees,
        evals=[(matrix, "validation") for matrix in validation_sets],
        callbacks=[early_stopping] if validation else None,
        verbose_eval=False,
    )
    native = bytes(model.save_raw("json"))
    return TreeModel(as_forest(json.loads(native), sum(train.categories)), None if train.categories else native)


def _arguments(samples: Samples) -> dict[str, Any]:
    """The zeros of one-hot columns are left out. XGBoost skips what is missing, and finds the same splits.

    Their names are left out too, since it reads them all in each round.
    """
    if not samples.categories:
        return {"data": samples.inputs, "label": samples.target, "feature_names": samples.names}
    from scipy.sparse import csr_matrix

    is_stored = samples.inputs != 0
    is_stored[:, : -sum(samples.categories)] = True
    matrix = csr_matrix((samples.inputs[is_stored], np.nonzero(is_stored)), is_stored.shape)
    return {"data": matrix, "label": samples.target}


def as_forest(saved: Mapping[str, Any], one_hot: int = 0) -> Forest:
    """The trees in `saved`, which is XGBoost's JSON model. In its last `one_hot` columns, it took 0 as missing."""
    parameters = saved["learner"]["learner_model_param"]
    trees = saved["learner"]["gradient_booster"]["model"]["trees"]
    sizes = np.array([len(tree["left_children"]) for tree in trees])
    roots = sizes.cumsum() - sizes

    def joined(field: str) -> Array:
        return np.concatenate([tree[field] for tree in trees])

    nodes = np.zeros(sizes.sum(), NODE)
    is_leaf = joined("left_children") < 0
    conditions = joined("split_conditions").astype(np.float32)
    nodes["feature"] = np.where(is_leaf, -1, joined("split_indices"))
    nodes["left"] = joined("left_children") + np.repeat(roots, sizes)
    nodes["right"] = joined("right_children") + np.repeat(roots, sizes)
    nodes["missing_left"] = joined("default_left")
    # XGBoost asks `x < t` in float32, which is `x <=` the float32 just below t.
    nodes["value"] = np.where(is_leaf, conditions, np.nextafter(conditions, np.float32(-np.inf)))
    features = int(parameters["num_feature"])
    is_one_hot = nodes["feature"] >= features - one_hot
    turned = is_one_hot & ~nodes["missing_left"]
    nodes["value"][is_one_hot] = 0.5
    nodes["left"][turned], nodes["right"][turned] = nodes["right"][turned], nodes["left"][turned]
    base = float(np.float32(parameters["base_score"].strip("[]")))
    return Forest(nodes, roots, features, base, single_precision=True)

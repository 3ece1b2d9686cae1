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
    fitting = xgboost.QuantileDMatrix(train.inputs, train.target, feature_names=train.names)
    validation_sets = (
        [xgboost.QuantileDMatrix(validation.inputs, validation.target, feature_names=validation.names, ref=fitting)]
        if validation
        else []
    )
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
    return TreeModel(as_forest(json.loads(native)), native)


def as_forest(saved: Mapping[str, Any]) -> Forest:
    """The trees in `saved`, which is XGBoost's JSON model."""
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
    base = float(np.float32(parameters["base_score"].strip("[]")))
    return Forest(nodes, roots, int(parameters["num_feature"]), base, single_precision=True)

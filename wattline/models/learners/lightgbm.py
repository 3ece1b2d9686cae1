"""LightGBM, and its trees as arrays."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from wattline.models.forest import NODE, Forest
from wattline.models.learners.contract import EARLY_STOPPING_ROUNDS, Boosting, Samples, TreeModel

_LIGHTGBM_ZERO = float(np.float32(1e-35))
"""LightGBM reads anything no larger than this as 0."""


def fit(train: Samples, validation: Samples | None, settings: Boosting) -> TreeModel:
    """LightGBM fitted to `train` with these `settings`. It stops early on `validation`, if there is any."""
    import lightgbm

    parameters = {
        "learning_rate": settings.learning_rate,
        "max_depth": settings.depth,
        "num_leaves": settings.leaves or 31,
        "min_data_in_leaf": settings.min_leaf_rows or 20,
        "bagging_fraction": settings.subsample,
        "feature_fraction": settings.column_share,
        "bagging_freq": 1,
        "lambda_l1": settings.l1,
        "lambda_l2": settings.l2,
        "seed": 0,
        "deterministic": True,
        "force_col_wise": True,
        "verbosity": -1,
    }
    model = lightgbm.train(
        parameters,
        lightgbm.Dataset(train.inputs, train.target, feature_name=train.names),
        settings.trees,
        valid_sets=[lightgbm.Dataset(validation.inputs, validation.target)] if validation else None,
        callbacks=[lightgbm.early_stopping(EARLY_STOPPING_ROUNDS, verbose=False)] if validation else None,
    )
    return TreeModel(as_forest(model.dump_model()), model.model_to_string().encode())


def as_forest(dump: Mapping[str, Any]) -> Forest:
    """The trees in `dump`, which is the result of LightGBM's `dump_model`."""
    nodes: list[tuple[int, int, int, bool, float]] = []

    def add(node: Mapping[str, Any]) -> int:
        if "leaf_value" in node:
            nodes.append((-1, 0, 0, False, node["leaf_value"]))
            return len(nodes) - 1
        if node["decision_type"] != "<=" or node["missing_type"] == "Zero":
            raise ValueError("categorical splits and zero_as_missing are not supported")
        threshold = node["threshold"]
        # Where it saw no NaN in training, LightGBM reads one as 0.
        missing_left = node["default_left"] if node["missing_type"] == "NaN" else threshold >= 0
        if abs(threshold) <= _LIGHTGBM_ZERO:
            threshold = _LIGHTGBM_ZERO if threshold >= 0 else np.nextafter(-_LIGHTGBM_ZERO, -1)
        left, right = add(node["left_child"]), add(node["right_child"])
        nodes.append((node["split_feature"], left, right, missing_left, threshold))
        return len(nodes) - 1

    roots = [add(tree["tree_structure"]) for tree in dump["tree_info"]]
    return Forest(np.array(nodes, NODE), np.array(roots), dump["max_feature_idx"] + 1)

"""The boosting libraries behind one contract. A new one is a row in `LEARNERS`."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from wattline.kernels import Array
from wattline.models.forest import NODE, Forest

_PATIENCE = 30
_LIGHTGBM_ZERO = float(np.float32(1e-35))
"""LightGBM reads anything no larger than this as 0."""


@dataclass(frozen=True)
class Boosting:
    trees: int
    learning_rate: float
    depth: int
    subsample: float
    l1: float
    l2: float
    leaves: int | None = None
    """None leaves this to the library, as does `min_leaf_rows`."""
    min_leaf_rows: int | None = None


@dataclass(frozen=True)
class Samples:
    inputs: Array
    """A row for each sample."""
    target: Array
    names: list[str]


@dataclass(frozen=True)
class Booster:
    forest: Forest
    native: bytes
    """The library's own model file."""


def _fit_lightgbm(train: Samples, watch: Samples | None, settings: Boosting) -> Booster:
    import lightgbm

    parameters = {
        "learning_rate": settings.learning_rate,
        "max_depth": settings.depth,
        "num_leaves": settings.leaves or 31,
        "min_data_in_leaf": settings.min_leaf_rows or 20,
        "bagging_fraction": settings.subsample,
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
        valid_sets=[lightgbm.Dataset(watch.inputs, watch.target)] if watch else None,
        callbacks=[lightgbm.early_stopping(_PATIENCE, verbose=False)] if watch else None,
    )
    return Booster(from_lightgbm(model.dump_model()), model.model_to_string().encode())


def from_lightgbm(dump: Mapping[str, Any]) -> Forest:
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


def _fit_xgboost(train: Samples, watch: Samples | None, settings: Boosting) -> Booster:
    import xgboost

    parameters = {
        "eta": settings.learning_rate,
        "max_depth": settings.depth,
        "max_leaves": settings.leaves or 0,
        "grow_policy": "lossguide" if settings.leaves else "depthwise",
        "min_child_weight": settings.min_leaf_rows or 1,
        "subsample": settings.subsample,
        "alpha": settings.l1,
        "lambda": settings.l2,
        "seed": 0,
    }
    fitting = xgboost.QuantileDMatrix(train.inputs, train.target, feature_names=train.names)
    watched = (
        [xgboost.QuantileDMatrix(watch.inputs, watch.target, feature_names=watch.names, ref=fitting)] if watch else []
    )
    model = xgboost.train(
        parameters,
        fitting,
        settings.trees,
        evals=[(matrix, "watch") for matrix in watched],
        callbacks=[xgboost.callback.EarlyStopping(rounds=_PATIENCE, save_best=True)] if watch else None,
        verbose_eval=False,
    )
    native = bytes(model.save_raw("json"))
    return Booster(from_xgboost(json.loads(native)), native)


def from_xgboost(saved: Mapping[str, Any]) -> Forest:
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


@dataclass(frozen=True)
class Learner:
    title: str
    suffix: str
    """Of its native model file."""
    fit: Callable[[Samples, Samples | None, Boosting], Booster]
    """Given samples to watch, it keeps only the trees that help on those."""


LEARNERS = {
    "lightgbm": Learner("LightGBM", ".txt", _fit_lightgbm),
    "xgboost": Learner("XGBoost", ".json", _fit_xgboost),
}

"""CatBoost, and its trees as arrays."""

import json
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from wattline.models.forest import NODE, Forest
from wattline.models.learners.contract import EARLY_STOPPING_ROUNDS, Boosting, Samples, TreeModel


def fit(train: Samples, validation: Samples | None, settings: Boosting) -> TreeModel:
    """CatBoost fitted to `train` with these `settings`. It stops early on `validation`, if there is any."""
    from catboost import CatBoostRegressor

    model = CatBoostRegressor(
        iterations=settings.trees,
        learning_rate=settings.learning_rate,
        depth=settings.depth,
        random_seed=0,
        verbose=False,
        allow_writing_files=False,
    )
    validating = (
        {"eval_set": (validation.inputs, validation.target), "early_stopping_rounds": EARLY_STOPPING_ROUNDS}
        if validation
        else {}
    )
    model.fit(train.inputs, train.target, **validating)
    with tempfile.TemporaryDirectory() as scratch:
        native, readable = Path(scratch, "model.cbm"), Path(scratch, "model.json")
        model.save_model(native)
        model.save_model(readable, format="json")
        return TreeModel(as_forest(json.loads(readable.read_bytes())), native.read_bytes())


def as_forest(saved: Mapping[str, Any]) -> Forest:
    """The trees in `saved`, which is CatBoost's JSON model.

    Each level of such a tree has one split, and the outcomes, first split lowest, number the leaf.
    """
    scale, (base,) = saved["scale_and_bias"]
    parts, roots, root = [], [], 0
    for tree in saved["oblivious_trees"]:
        splits = (tree["splits"] or [])[::-1]
        inner = 2 ** len(splits) - 1
        level = np.log2(np.arange(inner) + 1).astype(int)
        nodes = np.zeros(2 * inner + 1, NODE)
        nodes["feature"] = np.append(
            np.array([split["float_feature_index"] for split in splits])[level], [-1] * (inner + 1)
        )
        borders = np.array([split["border"] for split in splits], np.float32)
        nodes["value"] = np.append(borders[level], scale * np.array(tree["leaf_values"]))
        nodes["left"][:inner] = root + 2 * np.arange(inner) + 1
        nodes["right"], nodes["missing_left"] = nodes["left"] + 1, True
        parts.append(nodes)
        roots.append(root)
        root += len(nodes)
    features = len(saved["features_info"]["float_features"])
    return Forest(np.concatenate(parts), np.array(roots), features, base, single_precision=True)

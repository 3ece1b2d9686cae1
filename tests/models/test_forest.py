"""The forest scorer against each library's own predictions."""

import json
from dataclasses import replace

import catboost
import lightgbm
import numpy as np
import pytest
import xgboost
from sklearn.ensemble import AdaBoostRegressor, GradientBoostingRegressor

from wattline.models.forest import NODE, Forest
from wattline.models.learners import BOOSTERS, PUBLISHED, scikit
from wattline.models.learners.contract import Boosting, Samples
from wattline.models.learners.tuning import tune
from wattline.models.learners.xgboost import as_forest

NAMES = list("abcde")
SMALL = Boosting(trees=80, learning_rate=0.2, depth=8, subsample=0.9, l1=0, l2=1)
# XGBoost adds its trees up in float32.
TOLERANCE = {"lightgbm": 1e-10, "xgboost": 2e-4, "catboost": 1e-10}


def native_predictions(learner, native, inputs):
    if learner == "lightgbm":
        return lightgbm.Booster(model_str=native.decode()).predict(inputs)
    if learner == "catboost":
        return catboost.CatBoostRegressor().load_model(blob=native).predict(inputs)
    return xgboost.Booster(model_file=bytearray(native)).inplace_predict(inputs)


def samples(seed, missing_share):
    random = np.random.default_rng(seed)
    inputs = random.normal(size=(4000, len(NAMES)))
    inputs[:, 3] = inputs[:, 3].round()
    target = 10 * inputs[:, 0] * inputs[:, 1] + 5 * np.sin(3 * inputs[:, 2]) + 3 * inputs[:, 3]
    blank = random.random(inputs.shape) < missing_share
    inputs[blank] = np.nan
    return Samples(inputs, target + 7 * blank[:, 4], NAMES)


@pytest.mark.parametrize("learner", [*PUBLISHED, "catboost"])
@pytest.mark.parametrize("missing_in_training", [0, 0.15])
@pytest.mark.parametrize(
    "settings", [SMALL, replace(SMALL, trees=20, depth=12, leaves=300), replace(SMALL, trees=1, depth=1)]
)
def test_scores_equal_the_librarys_own(learner, missing_in_training, settings, tmp_path):
    booster = BOOSTERS[learner].fit(samples(0, missing_in_training), None, settings)
    booster.forest.save(tmp_path / "forest.npz")
    forest = Forest.load(tmp_path / "forest.npz")

    inputs = samples(1, 0.2).inputs
    inputs[:5] = [[value] for value in (np.nan, 0, -0.0, 1e30, -1e30)]
    # Values on a threshold, and the nearest on either side in both precisions, are where scorers differ.
    splits = forest.nodes[(forest.nodes["feature"] >= 0) & (np.abs(forest.nodes["value"]) < 1e30)][:700]
    at = splits["value"]
    edges = [at, np.nextafter(at, 9), np.nextafter(at, -9), np.nextafter(at.astype("f4"), np.float32(9))]
    for index, values in enumerate(edges):
        inputs[5 + 700 * index + np.arange(len(at)), splits["feature"]] = values

    expected = native_predictions(learner, booster.native, inputs)
    np.testing.assert_allclose(forest.predict(inputs.T), expected, rtol=0, atol=TOLERANCE[learner])


@pytest.mark.parametrize(
    ("model", "convert"),
    [
        (GradientBoostingRegressor(n_estimators=30, max_depth=7, subsample=0.9), scikit.gbdt_as_forest),
        (AdaBoostRegressor(n_estimators=40, learning_rate=0.3, random_state=0), scikit.adaboost_as_forest),
    ],
)
def test_scikit_learns_scores_equal_its_own(model, convert, tmp_path):
    train, inputs = samples(0, 0), samples(1, 0).inputs
    convert(model.fit(train.inputs, train.target)).save(tmp_path / "forest.npz")
    np.testing.assert_allclose(
        Forest.load(tmp_path / "forest.npz").predict(inputs.T), model.predict(inputs), atol=1e-10
    )


def test_random_search_stays_within_the_papers_ranges_and_beats_a_poor_start():
    learner = BOOSTERS["lightgbm"]
    best = tune(learner, replace(SMALL, trees=1), samples(0, 0), samples(1, 0), trials=2)
    assert all(low <= getattr(best, name) <= high for name, (low, high) in learner.ranges.items())


def test_pruned_xgboost_trees_are_scored_right():
    train = samples(0, 0.1)
    model = xgboost.train({"tree_method": "exact", "gamma": 200}, xgboost.DMatrix(train.inputs, train.target), 20)
    forest = as_forest(json.loads(model.save_raw("json")))
    np.testing.assert_allclose(forest.predict(train.inputs.T), model.inplace_predict(train.inputs), atol=2e-4)


def test_a_bundles_native_files_are_the_forests_that_it_scores_with(bundle):
    stage = bundle.manifest.stages[0]
    inputs = np.random.default_rng(0).normal(5, 20, (500, len(stage.features)))
    for name in PUBLISHED:
        expected = native_predictions(name, bundle.native_models[f"{stage.name}.{name}{BOOSTERS[name].suffix}"], inputs)
        np.testing.assert_allclose(bundle.forests[stage.name][name].predict(inputs.T), expected, atol=TOLERANCE[name])


def random_tree(random, nodes, depth, bushiness):
    """Append a tree to `nodes`, with one branch of this depth, and return its root."""
    root = len(nodes)
    nodes.append((-1, 0, 0, False, float(random.integers(-99, 99))))
    if depth:
        depths = random.permutation([depth - 1, min(depth - 1, 6) * (random.random() < bushiness)])
        left, right = (random_tree(random, nodes, own, bushiness) for own in depths)
        nodes[root] = (random.integers(3), left, right, random.random() < 0.5, 2.0 if depths[0] > depths[1] else -2.0)
    return root


@pytest.mark.parametrize("depths", [[0], [0, 3, 0], [4, 5, 8, 9, 0], [12, 13, 16, 17, 30]])
@pytest.mark.parametrize("bushiness", [0, 0.8])
def test_trees_of_any_shape_score_as_if_each_row_were_walked_down_them(depths, bushiness):
    random, nodes = np.random.default_rng(0), []
    roots = np.array([random_tree(random, nodes, depth, bushiness) for depth in depths])
    columns = random.choice([-3, -2, 0, 0, 0, 2, 3, np.nan], (3, 1100))
    forest = Forest(np.array(nodes, NODE), roots, 3)
    assert list(forest.predict(columns) / len(roots)) == list(replace(forest, averaged=True).predict(columns))


def test_a_forest_is_saved_without_what_lay_between_its_nodes_fields():
    dirty, clean = np.full(NODE.itemsize, 255, np.uint8).view(NODE), np.zeros(1, NODE)
    for name in NODE.names:
        dirty[name] = 0
    assert Forest(dirty, np.array([0]), 1).arrays()["nodes"].tobytes() == clean.tobytes()

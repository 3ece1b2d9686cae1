"""Models are saved as named arrays, which predict exactly what their library did."""

import json
import zipfile

import numpy as np
import pytest
from sklearn.ensemble import ExtraTreesRegressor, RandomForestRegressor, StackingRegressor
from sklearn.linear_model import LinearRegression
from sklearn.neighbors import KNeighborsRegressor

from wattline.models.forest import NODE, Forest
from wattline.models.learners import LEARNERS, MODEL_TYPES
from wattline.models.learners.contract import Samples, TreeModel
from wattline.models.learners.neighbours import Neighbours
from wattline.models.tabular.error_distribution import ErrorDistribution

STUMP = np.array([(0, 1, 2, True, 5.0), (-1, 0, 0, False, 10.0), (-1, 0, 0, False, 20.0)], NODE)


def samples(seed, columns=4):
    """Half of the columns are whole numbers, so that many neighbours tie, and many values lie on a threshold."""
    random = np.random.default_rng(seed)
    inputs = random.normal(size=(120, columns))
    inputs[:, ::2] = inputs[:, ::2].round() + 0.5 * seed
    return Samples(inputs, inputs[:, 0] * inputs[:, -1] + random.normal(size=120), [])


def reopened(model, folder):
    model.save(path := folder / f"model{model.suffix}")
    return MODEL_TYPES[model.kind].load(path)


FOREST, EXTRA = RandomForestRegressor(random_state=0), ExtraTreesRegressor(random_state=0)
STACK = StackingRegressor([("a", KNeighborsRegressor()), ("b", FOREST), ("c", EXTRA)], LinearRegression())


@pytest.mark.parametrize(("name", "own"), {"forest": FOREST, "extra-trees": EXTRA, "stack": STACK}.items())
def test_forests_and_the_stack_equal_scikit_learn_to_the_bit(name, own, tmp_path):
    train, inputs = samples(0), np.vstack([samples(0).inputs, samples(1).inputs])
    model = reopened(LEARNERS[name].fit(train, None, LEARNERS[name].settings), tmp_path)
    assert list(model.predict(inputs)) == list(own.fit(train.inputs, train.target).predict(inputs))


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "chebyshev"])
@pytest.mark.parametrize(("weights", "columns"), [("uniform", 1), ("distance", 4), ("uniform", 20)])
def test_neighbours_equal_scikit_learn_to_the_bit(metric, weights, columns, tmp_path):
    train, inputs = samples(0, columns), samples(1, columns).inputs
    model = reopened(LEARNERS["knn"].fit(train, None, lambda _: (7, weights, metric)), tmp_path)
    own = KNeighborsRegressor(7, weights=weights, metric=metric).fit(train.inputs, train.target)
    assert list(model.predict(inputs)) == list(own.predict(inputs))


def test_arrays_are_read_by_name_with_defaults():
    names = [*reversed(NODE.names), "added_later"]
    nodes = np.rec.fromarrays([*(STUMP[name] for name in names[:-1]), np.ones(3)], names=names)
    forest = Forest.from_arrays({"unknown": nodes, "features": np.array(1), "roots": np.array([0]), "nodes": nodes})
    assert list(forest.predict(np.array([[5, 6, np.nan]]))) == [10, 20, 10]
    knn = Neighbours.from_arrays({"target": np.arange(9.0), "inputs": np.arange(9.0)[:, None]})
    assert list(knn.predict(np.zeros((1, 1)))) == [2]


def test_a_histogram_of_errors_is_read_with_its_own_bins():
    errors = ErrorDistribution(floor=1, share=0, counts=[0, 999], span=np.arcsinh(2))
    assert errors.chance_over(np.zeros(3), np.array([0, 1, 2])) == pytest.approx([1, 0.5, 0], abs=1e-3)


@pytest.mark.parametrize(("field", "value"), [("left", 0), ("right", 3), ("feature", 1)])
def test_nodes_that_lead_nowhere_are_refused(field, value):
    nodes = STUMP.copy()
    nodes[field][0] = value
    with pytest.raises(ValueError, match="node"):
        Forest(nodes, np.array([0]), 1, averaged=True).predict(np.zeros((1, 1)))


def test_a_skops_file_of_anything_else_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "model.skops", "w") as archive:
        archive.writestr("schema.json", json.dumps({"__class__": "FunctionTransformer"}))
    with pytest.raises(ValueError, match="FunctionTransformer"):
        TreeModel.load(tmp_path / "model.skops")


def test_a_transformer_opens_with_its_shape_as_a_list_or_in_any_order(tmp_path):
    pytest.importorskip("rtdl_revisiting_models", reason="needs the extra neural")
    from safetensors.torch import save_file

    model, inputs = MODEL_TYPES["transformer"].untrained(2, (2,), 50.0, 3.0), samples(0).inputs[:3]
    for shape in ([2, [2], 50, 3], {"scale": 3, "centre": 50, "categories": [2], "numbers": 2}):
        save_file(model.module.state_dict(), tmp_path / "model", {"shape": json.dumps(shape)})
        assert list(model.load(tmp_path / "model").predict(inputs)) == list(model.predict(inputs))

"""Migrations of a learner that was saved from a table."""

import json
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

# Format 1 knew the type of its model by the suffix of its file, but for scikit-learn's objects.
_KIND_BY_SUFFIX = {".npz": "trees", ".json": "network", ".safetensors": "transformer"}
_KIND_BY_LEARNER = {"forest": "trees", "extra-trees": "trees", "stack": "stack"}
_STACK_PARTS = ("knn", "forest", "extra_trees")


def from_format_1(metadata: dict[str, Any]) -> dict[str, Any]:
    """The content of `learner.json` in format 2, which names the type of the model and the span of the histogram."""
    by_learner = _KIND_BY_LEARNER.get(metadata["learner"], "neighbours")
    errors = metadata.get("doubt")
    return metadata | {
        "kind": _KIND_BY_SUFFIX.get(Path(metadata["file"]).suffix, by_learner),
        "error_distribution": errors and errors | {"span": 4.0},
    }


def named_transformer_header(shape: list[Any] | dict[str, Any]) -> dict[str, Any]:
    """The `shape` in a transformer's file, by name. Format 1 held it as a list."""
    if isinstance(shape, dict):
        return shape
    return dict(zip(("numbers", "categories", "centre", "scale"), shape, strict=True))


def arrays_from_skops(path: Path) -> dict[str, Any]:
    """The forest, KNN or stack in the skops file at `path`, as the named arrays of format 2.

    Such a file is a zip of NumPy arrays, and a JSON tree that says which attribute each was. Only those are read.
    No object that it names is built, so it opens under any scikit-learn, and can run no code.
    """
    with zipfile.ZipFile(path) as archive:
        return _SkopsFile(archive).arrays(json.loads(archive.read("schema.json")))


class _SkopsFile:
    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive

    def arrays(self, estimator: Any) -> dict[str, Any]:
        match estimator["__class__"]:
            case "KNeighborsRegressor":
                return self._neighbours(estimator)
            case "RandomForestRegressor" | "ExtraTreesRegressor":
                return self._forest(estimator)
            case "StackingRegressor":
                return self._stack(estimator)
        raise ValueError(f"it holds a {estimator['__class__']!r:.60}, which Wattline never saved")

    def _array(self, owner: Any, name: str) -> Any:
        node = _attribute(owner, name)
        if node["__loader__"] == "JsonNode":
            return np.array(json.loads(node["content"]))
        with self._archive.open(node["file"]) as file:
            return np.load(file)

    def _neighbours(self, estimator: Any) -> dict[str, Any]:
        names = {"inputs": "_fit_X", "target": "_y", "count": "n_neighbors", "weighting": "weights"}
        return {new: self._array(estimator, old) for new, old in (names | {"metric": "effective_metric_"}).items()}

    def _forest(self, estimator: Any) -> dict[str, Any]:
        trees = [_attribute(one, "tree_") for one in _attribute(estimator, "estimators_")["content"]]
        tables = [self._array(tree, "nodes") for tree in trees]
        sizes = np.array([len(table) for table in tables])
        roots, old = sizes.cumsum() - sizes, np.concatenate(tables)
        is_leaf, leaves = old["left_child"] < 0, np.concatenate([self._array(tree, "values") for tree in trees])
        nodes = {
            "feature": np.where(is_leaf, -1, old["feature"]),
            "left": old["left_child"] + roots.repeat(sizes),
            "right": old["right_child"] + roots.repeat(sizes),
            "value": np.where(is_leaf, leaves.ravel(), old["threshold"]),
        }
        return {
            "nodes": np.rec.fromarrays(list(nodes.values()), names=list(nodes)),  # type: ignore[call-overload]
            "roots": roots,
            "features": self._array(estimator, "n_features_in_"),
            "single_precision": np.array(True),
            "averaged": np.array(True),
        }

    def _stack(self, estimator: Any) -> dict[str, Any]:
        final, parts = _attribute(estimator, "final_estimator_"), _attribute(estimator, "estimators_")["content"]
        arrays = {"intercept": self._array(final, "intercept_")}
        for name, part, weight in zip(_STACK_PARTS, parts, self._array(final, "coef_"), strict=True):
            arrays |= {f"{name}.{key}": array for key, array in (self.arrays(part) | {"weight": weight}).items()}
        return arrays


def _attribute(owner: Any, name: str) -> Any:
    """The node of one attribute of the object whose node is `owner`."""
    return owner["content"]["content"][name]

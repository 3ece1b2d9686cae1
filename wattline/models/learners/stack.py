"""The charging paper's stack: a linear regression on the predictions of KNN, a random forest and extra trees."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from wattline.arrays import Array
from wattline.models.learners import scikit
from wattline.models.learners.contract import ArrayModel, Samples, TreeModel
from wattline.models.learners.neighbours import Neighbours

_FORESTS = {"forest": "RandomForestRegressor", "extra_trees": "ExtraTreesRegressor"}
_PART_TYPES: dict[str, type[ArrayModel]] = {"knn": Neighbours, **dict.fromkeys(_FORESTS, TreeModel)}


@dataclass(frozen=True)
class Stack(ArrayModel):
    """A weighted sum of other models."""

    kind = "stack"
    parts: dict[str, ArrayModel]
    weights: dict[str, float]
    """By the name of the part."""
    intercept: float

    def predict(self, inputs: Array) -> Array:
        """A prediction for each row of `inputs`."""
        predictions = np.column_stack([self.parts[name].predict(inputs) for name in self.weights])
        return predictions @ np.array(list(self.weights.values())) + self.intercept

    def arrays(self) -> dict[str, Array]:
        """The intercept, and each part's weight and arrays under its name, such as `knn.weight`."""
        return {"intercept": np.array(self.intercept)} | {
            f"{name}.{key}": array
            for name, part in self.parts.items()
            for key, array in (part.arrays() | {"weight": np.array(self.weights[name])}).items()
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> Self:
        """The stack with these `arrays`."""
        own = {
            name: {key.removeprefix(f"{name}."): arrays[key] for key in arrays if key.startswith(f"{name}.")}
            for name in _PART_TYPES
        }
        parts = {name: kind.from_arrays(own[name]) for name, kind in _PART_TYPES.items()}
        return cls(parts, {name: own[name]["weight"].item() for name in parts}, arrays["intercept"].item())


def fit(train: Samples, _: Samples | None, __: None) -> Stack:
    """The stack fitted to `train`. Its weights come from the parts' cross-validated predictions."""
    from sklearn.ensemble import StackingRegressor
    from sklearn.linear_model import LinearRegression

    knn = Neighbours(train.inputs, train.target)
    forests = [(name, scikit.unfitted_forest(kind, len(train.target))) for name, kind in _FORESTS.items()]
    fitted = scikit.fit_on_every_core(StackingRegressor([("knn", knn.regressor), *forests], LinearRegression()), train)
    parts: dict[str, ArrayModel] = {"knn": knn}
    parts |= {name: TreeModel(scikit.averaged_as_forest(fitted.named_estimators_[name])) for name in _FORESTS}
    weights = dict(zip(parts, fitted.final_estimator_.coef_.tolist(), strict=True))
    return Stack(parts, weights, float(fitted.final_estimator_.intercept_), details={"settings": weights})

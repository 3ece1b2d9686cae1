"""Feature importance for a table's learner: SHAP, LIME, permutation and sensitivity, on rows that it never saw."""

from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

import numpy as np

from wattline.arrays import Array
from wattline.models.tabular.dataset import Dataset
from wattline.models.tabular.inputs import is_number
from wattline.models.tabular.trained import TrainedLearner
from wattline.study.shapley import shapley

_MAX_ROWS, _EXPLAINED, _BACKGROUND = 1000, 60, 8
"""Rows that are used at all, explained by SHAP, and in its baseline. Chosen to keep a report to seconds."""
_LIME_ROWS, _LIME_NEIGHBOURS = 12, 800
"""Rows that LIME explains, and its samples around each. Chosen for the same reason."""
_SHUFFLES = 3
"""Of each input, for permutation importance. Chosen for the same reason."""
_STEP_SDS = 0.1
"""The step for sensitivity, in standard deviations. Chosen to be small, yet cross some of a tree's splits."""


@dataclass
class Attribution:
    """Explains a `learner` on a sample of `test` rows."""

    learner: TrainedLearner
    test: Dataset

    def __post_init__(self) -> None:
        self._random = np.random.default_rng(0)
        self.test = self.test.take(self._random.permutation(len(self.test))[:_MAX_ROWS])
        self._names, self._inputs = self.learner.metadata.preparation.names, self.test.inputs

    def findings(self) -> dict[str, Any]:
        """Importance by each method, in the target's unit; SHAP's sample; and one row by both."""
        if not self._names:
            return {}
        (baseline, shap), lime = self._shap(), self._lime()
        ranked = sorted(self._names, key=lambda name: -np.abs(shap[name]).mean())
        shown = {name: self._inputs[name][:_EXPLAINED].tolist() for name in ranked}
        return {
            "importance": {
                "shap": {name: float(np.abs(shap[name]).mean()) for name in ranked},
                "lime": lime and {name: float(np.abs(lime[name]).mean()) for name in ranked},
                "permutation": {name: self._permutation(name) for name in ranked},
                "sensitivity": {name: self._sensitivity(name) for name in ranked if is_number(self._inputs[name])},
            },
            "sample": {name: {"value": shown[name], "shap": shap[name].tolist()} for name in ranked},
            "row": {
                "line": int(self.test.lines[0]),
                "actual": float(self.test.target[0]),
                "baseline": baseline,
                "values": {name: shown[name][0] for name in ranked},
                "shap": {name: float(shap[name][0]) for name in ranked},
                "lime": lime and {name: float(lime[name][0]) for name in ranked},
            },
        }

    def _shap(self) -> tuple[float, dict[str, Array]]:
        def predict(rows: Array) -> Array:
            columns = zip(self._names, rows.astype(np.int64).T, strict=True)
            return self.learner.predict({name: self._inputs[name][own] for name, own in columns})

        by_size = np.argsort(self.learner.predict(self._inputs))
        background = by_size[((np.arange(_BACKGROUND) + 0.5) / _BACKGROUND * len(by_size)).astype(int)]
        explained = np.arange(min(_EXPLAINED, len(by_size)))
        return shapley(predict, self._names, background, explained, 2 * len(self._names) + 100)

    def _lime(self) -> dict[str, Array] | None:
        """None without the package. It takes numbers alone, so words go as codes and blanks as medians."""
        if not find_spec("lime"):
            return None
        from lime.lime_tabular import LimeTabularExplainer

        words, columns = {}, []
        for index, values in enumerate(map(self._inputs.__getitem__, self._names)):
            if not is_number(values):
                words[index], values = np.unique(values, return_inverse=True)
            known = values[np.isfinite(values)]
            columns.append(np.nan_to_num(values, nan=np.median(known) if len(known) else 0))

        def predict(matrix: Array) -> Array:
            decoded = (words[at][own.astype(int)] if at in words else own for at, own in enumerate(matrix.T))
            return self.learner.predict(dict(zip(self._names, decoded, strict=True)))

        matrix = np.column_stack(columns).astype(float)
        explainer = LimeTabularExplainer(matrix, "regression", categorical_features=list(words), random_state=0)
        options = {"num_features": len(self._names), "num_samples": _LIME_NEIGHBOURS}
        weights = [dict(explainer.explain_instance(row, predict, **options).as_map()[1]) for row in matrix[:_LIME_ROWS]]
        return {name: np.array([one[index] for one in weights]) for index, name in enumerate(self._names)}

    def _permutation(self, name: str) -> float:
        """The rise in RMSE when this input is shuffled."""

        def rmse(values: Array) -> float:
            return float(
                np.sqrt(np.mean((self.learner.predict(self._inputs | {name: values}) - self.test.target) ** 2))
            )

        shuffled = [rmse(self._random.permutation(self._inputs[name])) for _ in range(_SHUFFLES)]
        return float(np.mean(shuffled)) - rmse(self._inputs[name])

    def _sensitivity(self, name: str) -> float:
        """How far a small step in this input moves the prediction, for each standard deviation."""
        values = self._inputs[name]
        known = values[np.isfinite(values)]
        step = _STEP_SDS * known.std() if len(known) else 0
        up, down = (self.learner.predict(self._inputs | {name: values + way * step}) for way in (1, -1))
        return float(np.abs(up - down).mean() / (2 * _STEP_SDS))

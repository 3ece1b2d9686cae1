"""The training rows of a table, described: each input against the target, and the inputs against each other."""

from typing import Any

import numpy as np
from scipy import stats

from wattline.arrays import Array
from wattline.models.learners.contract import Model
from wattline.models.learners.dense import Dense
from wattline.models.tabular.dataset import Dataset
from wattline.models.tabular.preparation import Number, Preparation, Preparing, correlation
from wattline.models.tabular.selection import inflation, information

_MAPPED_ROWS = 500
"""Chosen to keep t-SNE to seconds."""


def describe(train: Dataset, used: Preparation) -> dict[str, Any]:
    """Statistics, F-tests and correlations for every input of `train`, and how the preparation `used` treats each."""
    plain = Preparation.fitted(train.inputs, train.target, Preparing(winsorise=False))
    ratios = [Number(one.name, one.over, one.fill) for one in used.numbers if one.over]
    numbers, treated = plain.numbers + ratios, {number.title: number for number in used.numbers}
    rows, correlations = list[dict[str, Any]](), None
    if numbers:
        matrix = np.column_stack([number.values(train.inputs) for number in numbers])
        figures = zip(numbers, matrix.T, information(matrix, train.target), inflation(matrix), strict=True)
        for number, values, mutual, vif in figures:
            raw = number.raw(train.inputs)
            low, high = np.nanpercentile(raw, [25, 75])
            rows.append(
                {
                    "name": number.title,
                    "missing": int(np.isnan(raw).sum()),
                    "outliers": int((np.abs(raw - (low + high) / 2) > 2 * (high - low)).sum()),
                    "skew": float(stats.skew(values)),
                    "pearson": correlation(values, train.target),
                    "information": float(mutual),
                    "vif": float(vif),
                    "treatment": _treatment(treated.get(number.title)),
                    **f_test(values[:, None], train.target),
                }
            )
        names = [*(number.title for number in numbers), train.target_name]
        correlations = {"names": names, "values": np.corrcoef([*matrix.T, train.target]).round(3).tolist()}
    for category in plain.categories:
        missing = int((train.inputs[category.name] == "").sum())
        about = {"name": category.name, "missing": missing, "treatment": f"{len(category.words)} categories"}
        rows.append(about | f_test(category.values(train.inputs), train.target))
    overall = f_test(used.matrix(train.inputs), train.target)
    return {"input_statistics": rows, "f_test": overall, "correlations": correlations}


def _treatment(number: Number | None) -> str:
    return "dropped" if number is None else "clipped" if number.fences else "log" if number.log_unit else ""


def f_test(matrix: Array, target: Array) -> dict[str, float | None]:
    """`f` and `p` for whether a linear fit of `target` to the columns of `matrix` beats the mean. None if undefined."""
    matrix, target = matrix - matrix.mean(axis=0), target - target.mean()
    weights, _, rank, _ = np.linalg.lstsq(matrix, target, rcond=1e-10)
    left, freedom = float(np.sum((target - matrix @ weights) ** 2)), len(target) - rank - 1
    if not (rank and freedom > 0 and left > 0):
        return {"f": None, "p": None}
    ratio = float((target @ target - left) / rank / (left / freedom))
    return {"f": ratio, "p": float(stats.f.sf(ratio, rank, freedom))}


def coefficients(model: Model, preparation: Preparation) -> dict[str, float] | None:
    """A linear `model`'s coefficients, for each unit of an input of `preparation`, or of its log.

    None for any other model.
    """
    if not isinstance(model, Dense) or len(model.network.sizes) > 2 or not preparation.titles:
        return None
    others = len(preparation.titles) - len(preparation.numbers) + 1
    centres = np.array([number.centre for number in preparation.numbers] + [0] * others)
    scales = np.array([number.scale for number in preparation.numbers] + [1] * others)
    return dict(zip([*preparation.titles, "(intercept)"], model.network.unscaled(centres, scales).weights, strict=True))


def maps(train: Dataset, used: Preparation) -> dict[str, Any]:
    """A sample of `train` in two dimensions, by PCA and t-SNE: as it came, and as the preparation `used` leaves it."""
    from sklearn.decomposition import PCA
    from sklearn.manifold import TSNE

    sample = train.take(np.random.default_rng(0).permutation(len(train))[:_MAPPED_ROWS])
    as_read = Preparation.fitted(sample.inputs, sample.target, Preparing(winsorise=False, scale=False))
    views = {}
    for state, preparation in {"raw": as_read, "prepared": used}.items():
        if (matrix := preparation.matrix(sample.inputs)).shape[1] >= 2 and np.ptp(matrix, axis=0).any():
            embedding = TSNE(perplexity=min(30, len(sample) / 4), max_iter=500, random_state=0)
            views[f"pca-{state}"] = PCA(2, random_state=0).fit_transform(matrix).T.round(3).tolist()
            views[f"tsne-{state}"] = embedding.fit_transform(matrix).T.astype(float).round(3).tolist()
    return {"target": sample.target.tolist(), "views": views}

"""The plots of a comparison of learners, and of a federation."""

from typing import Any

import numpy as np

from wattline.arrays import Array
from wattline.web import explanation_figures
from wattline.web.plotting import AMBER, GREY, PALETTE, TEAL, Figure, figure, label
from wattline.web.wording import FEDERATED_TITLES

_POINTS = 2500
"""This and the number of inputs are chosen to be legible, and quick to draw."""
_MOST_INPUTS = 15
_METHODS = {
    "shap": "Mean size of the SHAP value",
    "lime": "Mean size of LIME's weight",
    "permutation": "Rise in RMSE when shuffled",
    "sensitivity": "Change for each standard deviation",
}
_TIGHT = {"l": 50, "r": 12, "t": 8, "b": 44}


def comparison(result: dict[str, Any], maps: dict[str, Any], actual: Array, predicted: Array) -> dict[str, Figure]:
    """The plots that there is data for, by name. `actual` and `predicted` are of the winner's held-out rows."""
    shown, explanation = np.random.default_rng(0).permutation(len(actual))[:_POINTS], result["explanation"]
    drawn = {
        "ranking": _ranking(result["learners"]),
        "agreement": _dots(actual[shown], predicted[shown], "Actual", "Predicted", diagonal=True),
        "residuals": _dots(predicted[shown], (actual - predicted)[shown], "Predicted", "Actual less predicted"),
        "losses": _losses(
            {one["title"]: one["losses"] for one in result["learners"] if "losses" in one}, "Epoch or round"
        ),
        "correlations": result["correlations"] and _correlations(**result["correlations"]),
        **{name: _map(points, maps["target"]) for name, points in maps["views"].items()},
    }
    if explanation:
        sample = {label(name): points for name, points in list(explanation["sample"].items())[:_MOST_INPUTS]}
        swarms = {name: (_ordinal(points["value"]), points["shap"]) for name, points in sample.items()}
        drawn |= {"beeswarm": explanation_figures.beeswarm(swarms, "SHAP value"), "row": _row(explanation["row"])}
        drawn |= _importances(explanation["importance"])
    return {name: plot for name, plot in drawn.items() if plot}


def federation(result: dict[str, Any]) -> dict[str, Figure]:
    """The plots of a federation's `result`, by name."""
    bars = [
        {"type": "bar", "name": FEDERATED_TITLES[name], "marker": {"color": colour}}
        | {"x": list(map(label, scores["by_client"])), "y": [one["rmse"] for one in scores["by_client"].values()]}
        for (name, scores), colour in zip(result["models"].items(), (GREY, TEAL, AMBER, PALETTE[2]), strict=False)
    ]
    clients = figure(bars, "", "RMSE", x={"type": "category"})
    return {"clients": clients, "losses": _losses({"": result["losses"]}, "Round")} | _importances(
        result.get("importance", {})
    )


def _importances(importance: dict[str, dict[str, float] | None]) -> dict[str, Figure]:
    return {
        method: explanation_figures.importance(
            {label(name): size for name, size in list(sizes.items())[:_MOST_INPUTS]}, _METHODS[method]
        )
        for method, sizes in importance.items()
        if sizes
    }


def _ordinal(values: list[Any]) -> list[float]:
    """Numbers to colour dots by: all alike for words, which have no order, and the median for a blank."""
    if isinstance(values[0], str) or np.isnan(values).all():
        return [0.0] * len(values)
    return np.nan_to_num(values, nan=np.nanmedian(values)).tolist()


def _ranking(learners: list[dict[str, Any]]) -> Figure:
    titles = [one["title"] for one in learners]
    bars: Figure = {"type": "bar", "orientation": "h", "name": "Mean", "marker": {"color": TEAL, "opacity": 0.35}}
    folds = [(fold["rmse"], one["title"]) for one in learners for fold in one["folds"]]
    dots = dict(zip("xy", zip(*folds, strict=True), strict=True)) | {"mode": "markers", "name": "Fold"}
    data: list[Figure] = [
        bars | {"x": [one["rmse"] for one in learners], "y": titles},
        dots | {"marker": {"color": TEAL}},
    ]
    return figure(data, "RMSE", "", y={"autorange": "reversed"})


def _dots(x: Array, y: Array, x_title: str, y_title: str, *, diagonal: bool = False) -> Figure:
    span = [float(x.min()), float(x.max())]
    line = {"x": span, "y": span if diagonal else [0, 0], "mode": "lines", "line": {"color": GREY, "width": 1}}
    dots = {"x": x.tolist(), "y": y.tolist(), "mode": "markers", "marker": {"color": TEAL, "size": 4, "opacity": 0.5}}
    return figure([line, dots], x_title, y_title, showlegend=False, margin=_TIGHT)


def _losses(curves: dict[str, list[tuple[float, float]]], step: str) -> Figure:
    lines = [
        {"y": list(values), "mode": "lines", "name": f"{title} {part}".strip(), "line": {"color": colour, "dash": dash}}
        for (title, losses), colour in zip(curves.items(), PALETTE, strict=False)
        for values, part, dash in zip(
            zip(*losses, strict=True), ("training", "validation"), ("dot", "solid"), strict=True
        )
    ]
    return figure(lines, step, "RMSE", y={"type": "log"}) if lines else {}


def _correlations(names: list[str], values: list[list[float]]) -> Figure:
    names = list(map(label, names))
    colours = {"zmin": -1, "zmax": 1, "colorscale": [[0, TEAL], [0.5, "#fff"], [1, AMBER]]}
    cells = {
        "type": "heatmap",
        "x": names,
        "y": names,
        "z": values,
        "texttemplate": "%{z:.2f}" if len(names) < 22 else "",
    }
    axis = {"type": "category", "showgrid": False}
    return figure([cells | colours], "", "", x=axis, y=axis | {"autorange": "reversed"}, margin=_TIGHT)


def _map(points: list[list[float]], target: list[float]) -> Figure:
    marker = {"size": 5, "color": target, "colorscale": [[0, TEAL], [0.5, GREY], [1, AMBER]]}
    return figure([{"x": points[0], "y": points[1], "mode": "markers", "marker": marker}], "", "", margin=_TIGHT)


def _row(row: dict[str, Any]) -> Figure:
    names = sorted(row["shap"], key=lambda name: -abs(row["shap"][name]))[:_MOST_INPUTS]
    values = (value if isinstance(value, str) else f"{value:.5g}" for value in map(row["values"].get, names))
    labels = [label(f"{name}: {value}") for name, value in zip(names, values, strict=True)]
    bars = [
        {"type": "bar", "orientation": "h", "name": method.upper(), "marker": {"color": colour}}
        | {"x": [row[method][name] for name in names], "y": labels}
        for method, colour in (("shap", TEAL), ("lime", AMBER))
        if row[method]
    ]
    return figure(bars, "Effect on the prediction", "", y={"autorange": "reversed"})

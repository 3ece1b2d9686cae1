"""The plots of an explanation."""

from typing import Any

import numpy as np
from scipy.stats import rankdata

from wattline.web.plotting import AMBER, GREY, INK, PALETTE, TEAL, Figure, figure, label, rounded
from wattline.web.wording import INPUT_TITLES, REASON_TITLES


def figures(result: dict[str, Any]) -> dict[str, Figure]:
    """The plots of an explanation's `result`, by name."""
    sizes = {INPUT_TITLES[name]: kw for name, kw in result["importance_kw"].items()}
    swarms = {INPUT_TITLES[name]: (one["value"], one["shap_kw"]) for name, one in result["sample"].items()}
    drawn = {
        "importance": importance(sizes, "Mean size of the SHAP value, kW"),
        "beeswarm": beeswarm(swarms, "SHAP value, kW"),
        "second": _second(result["second"], result["baseline_kw"]),
        **{f"dependence-{name}": _dependence(name, points) for name, points in result["sample"].items()},
    }
    compared = [trip for trip in result["trips"] if trip["reference_trips"]]
    return drawn | ({"trips": _trips(compared)} if compared else {})


def importance(sizes: dict[str, float], measure: str) -> Figure:
    """A bar for each input's size in `sizes`, on an axis titled `measure`."""
    bars: Figure = {"type": "bar", "orientation": "h", "marker": {"color": TEAL}, "texttemplate": "%{x:.3~r}"}
    bars |= {"textposition": ["none" if size < 0 else "auto" for size in sizes.values()]}  # It would cover the name.
    bars |= {"x": list(sizes.values()), "y": list(sizes)}
    return figure([bars], measure, "", y={"autorange": "reversed", "type": "category", "dtick": 1})


def beeswarm(sample: dict[str, tuple[list[float], list[float]]], measure: str) -> Figure:
    """A row of dots for each input in `sample`, from its values and their effects, on an axis titled `measure`."""
    jitter, swarms = np.random.default_rng(0), []
    for row, (name, (values, effects)) in enumerate(sample.items()):
        count = len(values)
        marker = {
            "size": 5,
            "color": rounded(rankdata(values) / count, 2),
            "colorscale": [[0, TEAL], [0.5, GREY], [1, AMBER]],
            "showscale": not row,
            "colorbar": {"tickvals": [0.05, 0.95], "ticktext": ["low", "high"], "thickness": 10, "outlinewidth": 0},
            "cmin": 0,
            "cmax": 1,
        }
        place = {"x": effects, "y": rounded(row + jitter.uniform(-0.3, 0.3, count), 2)}
        hover = {"name": name, "customdata": values, "hovertemplate": "%{customdata}: %{x}"}
        swarms.append(place | hover | {"mode": "markers", "marker": marker})
    labels = {"tickvals": list(range(len(sample))), "ticktext": list(sample)}
    return figure(swarms, measure, "", y=labels | {"autorange": "reversed", "zeroline": False}, showlegend=False)


def _dependence(name: str, points: dict[str, list[float]]) -> Figure:
    marker = {"color": TEAL, "size": 5, "opacity": 0.6}
    dots = {"x": points["value"], "y": points["shap_kw"], "mode": "markers", "marker": marker}
    return figure([dots], INPUT_TITLES[name], "SHAP value, kW", margin={"l": 50, "r": 12, "t": 8, "b": 44})


def _second(second: dict[str, Any], baseline_kw: float) -> Figure:
    names = sorted(second["shap_kw"], key=lambda name: -abs(second["shap_kw"][name]))
    steps = {
        "type": "waterfall",
        "orientation": "h",
        "y": [
            "A usual second",
            *(f"{INPUT_TITLES[name]}: {second['values'][name]:.5g}" for name in names),
            "Predicted",
        ],
        "x": [baseline_kw, *(second["shap_kw"][name] for name in names), 0],
        "measure": ["absolute", *["relative"] * len(names), "total"],
        "texttemplate": "%{delta:.1f}",
        "connector": {"line": {"color": GREY, "width": 1}},
    }
    colours = {"increasing": AMBER, "decreasing": TEAL, "totals": INK}
    steps |= {kind: {"marker": {"color": colour}} for kind, colour in colours.items()}
    return figure([steps], "kW", "", y={"autorange": "reversed", "dtick": 1})


def _trips(trips: list[dict[str, Any]]) -> Figure:
    bars = [
        {"type": "bar", "orientation": "h", "name": title, "marker": {"color": colour}}
        | {"y": [label(trip["trip_id"]) for trip in trips], "x": [trip["reasons_kwh"][name] for trip in trips]}
        for (name, title), colour in zip(REASON_TITLES.items(), PALETTE, strict=False)
    ]
    return figure(bars, "kWh more than usual", "", y={"autorange": "reversed"}, barmode="relative")

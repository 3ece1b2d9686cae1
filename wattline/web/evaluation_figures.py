"""The plots of an evaluation."""

from typing import Any

import numpy as np
import pandas as pd

from wattline.web.plotting import GREY, INK, PALETTE, TEAL, Figure, figure, rounded
from wattline.web.wording import STUDY_TITLES

_POINTS = 2500
"""This and the length of the trace are chosen to be legible, and quick to draw."""
_TRACE_ROWS = 400
_AGAINST = {"speed_kmh": "Speed, km/h", "accel_ms2": "Acceleration, m/s²", "ambient_temp_c": "Ambient, °C"}
_COLOURS = dict(zip(STUDY_TITLES, PALETTE, strict=True))
_BELOW = {"orientation": "h", "x": 0, "y": -0.22, "yanchor": "top"}


def figures(study: dict[str, Any], test: pd.DataFrame) -> dict[str, Figure]:
    """The plots that there is data for, by name, from an evaluation's `study` and its `test` readings."""
    sample = test.sample(min(len(test), _POINTS), random_state=0)
    periods = [row | {"label": f"{row['period']}<br>{row['days']} days"} for row in study["by_period"]]
    drawn = {
        "agreement": _agreement(sample, list(study["test"]["models"])),
        "histogram": _histogram(test),
        "interval": _interval(test, study["eq16"]["predicted"]["half_width_kw"]),
        **{f"residual-{name}": _residuals(bins, _AGAINST[name]) for name, bins in study["residuals"].items()},
        "periods": _errors(periods, "label", ""),
        "test-days": _errors(study["by_test_days"], "days", "Days of test data"),
        "training-size": _errors(study.get("by_training_size", []), "hours", "Hours of training data"),
        "fleet-size": _errors(study["by_fleet_size"], "vehicles", "Vehicles tested"),
    }
    return {name: plot for name, plot in drawn.items() if plot}


def _agreement(sample: pd.DataFrame, models: list[str]) -> Figure:
    measured = rounded(sample["measured_kw"].to_numpy(), 2)
    span = [min(measured), max(measured)]
    data: list[Figure] = [{"x": span, "y": span, "mode": "lines", "line": {"color": GREY, "width": 1}}]
    data += [
        {"x": measured, "y": rounded(sample[f"{name}_kw"].to_numpy(), 2), "mode": "markers", "visible": not index}
        | {"name": STUDY_TITLES[name], "marker": {"color": TEAL, "size": 4, "opacity": 0.45}}
        for index, name in enumerate(models)
    ]
    buttons = [
        {
            "label": STUDY_TITLES[name],
            "method": "restyle",
            "args": ["visible", [True, *(one == name for one in models)]],
        }
        for name in models
    ]
    menu = {"buttons": buttons, "x": 0, "xanchor": "left", "y": 1.02, "yanchor": "bottom"}
    return figure(data, "Measured, kW", "Predicted, kW", updatemenus=[menu], showlegend=False)


def _histogram(test: pd.DataFrame) -> Figure:
    residual = (test["measured_kw"] - test["predicted_kw"]).to_numpy()
    counts, edges = np.histogram(residual, 60, tuple(np.quantile(residual, [0.002, 0.998])))
    bars = {
        "type": "bar",
        "x": rounded((edges[1:] + edges[:-1]) / 2, 4),
        "y": counts.tolist(),
        "marker": {"color": TEAL},
    }
    return figure([bars], "Measured less predicted, kW", "Readings", bargap=0.05)


def _band(x: list[float], low: list[float], high: list[float], name: str) -> Figure:
    shape = {"x": x + x[::-1], "y": low + high[::-1], "fill": "toself", "fillcolor": "rgba(11,138,128,.2)"}
    return shape | {"mode": "none", "name": name, "hoverinfo": "skip"}


def _interval(test: pd.DataFrame, half_width_kw: float) -> Figure:
    own = test[test["vehicle_id"] == test["vehicle_id"].iloc[0]]
    trace = own.iloc[max(len(own) - _TRACE_ROWS, 0) // 2 :][:_TRACE_ROWS]
    x, predicted = trace["dt_s"].cumsum().tolist(), trace["predicted_kw"].to_numpy()
    band = _band(x, rounded(predicted - half_width_kw, 2), rounded(predicted + half_width_kw, 2), "Eq. 16")
    line = {"x": x, "y": rounded(trace["measured_kw"].to_numpy(), 2), "mode": "lines", "name": "Measured"}
    return figure([band, line | {"line": {"color": INK, "width": 1}}], "Seconds", "kW")


def _residuals(bins: list[dict[str, Any]], title: str) -> Figure | None:
    x, low, mean, high = ([row[name] for row in bins] for name in ("at", "low_kw", "mean_kw", "high_kw"))
    line = {"x": x, "y": mean, "mode": "lines+markers", "name": "Mean", "line": {"color": TEAL}}
    return figure([_band(x, low, high, "Middle 90%"), line], title, "Measured less predicted, kW") if bins else None


def _errors(rows: list[dict[str, Any]], along: str, title: str) -> Figure | None:
    """Each model's RMSE against `along`. One far worse than the rest starts hidden, or it would flatten them."""
    if len(rows) < 2:
        return None
    errors = {name: [row["models"][name]["rmse"] for row in rows] for name in rows[0]["models"]}
    usual = np.median([max(values) for values in errors.values()])
    lines = [
        {"x": [row[along] for row in rows], "y": values, "mode": "lines+markers", "name": STUDY_TITLES[name]}
        | {"line": {"color": _COLOURS[name]}, "visible": True if max(values) <= 2.5 * usual else "legendonly"}
        for name, values in errors.items()
    ]
    return figure(lines, title, "RMSE, kW", y={"rangemode": "tozero"}, legend=_BELOW)

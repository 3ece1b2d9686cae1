"""The report's plots, as Plotly's JSON."""

import math

import numpy as np
import pandas as pd

from wattline.study.report.findings import Findings
from wattline.web.plotting import AMBER, GREY, INK, PALETTE, RED, TEAL, VIOLET, Figure, figure, label, rounded

_LEAST_KM = 5
"""A day with less has a kWh/km that would set the scale, and say nothing."""
_PALE_TEAL = "#a5d6d1"

TRACE = figure(
    [
        {"name": name, "mode": "lines+markers", "marker": {"size": 3}, "line": {"color": colour, "width": 1.4}}
        for name, colour in (("Measured", INK), ("Predicted", AMBER))
    ],
    "Minutes into the trip",
    "kW",
    {"hoverformat": ".1f"},
    hovermode="x unified",
)
"""The plot of one trip's power, which the page fills in."""


def figures(found: Findings) -> dict[str, Figure]:
    """The plots that there is data for, by name, of what was `found`."""
    drawn = {
        "daily": _daily(found.by("service_day")),
        "temperature": _temperature(found.by("vehicle_id", "service_day")),
        "capacity": _capacity(found.batteries.dropna(subset="capacity_kwh")),
    }
    if len(sample := found.traces.sample):
        drawn |= {"map": _map(sample), "agreement": _agreement(sample)}
    return {name: plot for name, plot in drawn.items() if plot}


def _daily(days: pd.DataFrame) -> Figure | None:
    if len(days) < 2:
        return None
    x = days["service_day"].dt.strftime("%Y-%m-%d").tolist()
    estimated = days["energy_kwh"] * days["estimated_share"].fillna(0)
    data: list[Figure] = [
        {"type": "bar", "name": name, "x": x, "y": rounded(kwh), "marker": {"color": colour}}
        for name, kwh, colour in (
            ("Measured", days["energy_kwh"] - estimated, TEAL),
            ("Estimated", estimated, _PALE_TEAL),
        )
    ]
    rate = rounded(days["kwh_per_km"].where(days["trip_km"] >= _LEAST_KM), 2)
    data.append({"name": "kWh/km", "x": x, "y": rate, "yaxis": "y2", "mode": "lines+markers", "line": {"color": INK}})
    right = {"overlaying": "y", "side": "right", "rangemode": "tozero", "showgrid": False, "automargin": True}
    right |= {"title": {"text": "Trip kWh/km"}, "tickmode": "auto"}
    dates = {"tickformat": "%a %-d %b"} | ({"dtick": 86_400_000} if len(days) < 8 else {})
    return figure(data, "", "kWh used", dates, barmode="relative", yaxis2=right, hovermode="x unified")


def _temperature(days: pd.DataFrame) -> Figure | None:
    days = days[days["trip_km"] >= _LEAST_KM].dropna(subset="ambient_temp_c")
    if days.empty:
        return None
    names = [f"{label(bus)}, {day:%Y-%m-%d}" for bus, day in zip(days["vehicle_id"], days["service_day"], strict=True)]
    dots = {"x": rounded(days["ambient_temp_c"]), "y": rounded(days["kwh_per_km"], 2), "text": names}
    look = {"mode": "markers", "name": "A bus's day", "marker": {"color": TEAL, "size": 7, "opacity": 0.5}}
    bands = days.groupby(days["ambient_temp_c"] // 5)[["trip_kwh", "trip_km", "temp_c_km", "temp_km"]].sum()
    x, y = bands["temp_c_km"] / bands["temp_km"], bands["trip_kwh"] / bands["trip_km"]
    line = {"x": rounded(x), "y": rounded(y, 2), "name": "Each 5 °C", "mode": "lines+markers", "line": {"color": INK}}
    span = {"range": [float(days["ambient_temp_c"].min()) - 3, float(days["ambient_temp_c"].max()) + 3]}
    return figure([dots | look, line], "Outside, °C", "Trip kWh/km", span, y={"rangemode": "tozero"})


def _capacity(months: pd.DataFrame) -> Figure | None:
    if months["month"].nunique() < 2:
        return None
    buses = months.groupby("vehicle_id")
    is_few = len(buses) <= len(PALETTE)
    lines = [
        {"x": own["month"].tolist(), "y": rounded(own["capacity_kwh"]), "name": label(str(bus))}
        | {"mode": "lines+markers", "error_y": {"array": rounded(own["margin_kwh"]), "visible": is_few}}
        for bus, own in buses
    ]
    x = {"type": "category", "categoryorder": "category ascending"}
    return figure(lines, "", "Usable kWh", x, showlegend=is_few, colorway=PALETTE)


def _map(sample: pd.DataFrame) -> Figure | None:
    sample = sample[sample["mode"] != "standing"].dropna(subset=["latitude", "longitude", "grade"])
    if sample.empty:
        return None
    latitude, steepness = sample["latitude"], np.abs(100 * sample["grade"])
    marker = {
        "size": 6,
        "color": rounded(steepness),
        "colorscale": [[0, "#bfe3df"], [0.35, TEAL], [0.7, AMBER], [1, RED]],
        "cmin": 0,
        "cmax": max(float(np.percentile(steepness, 99)), 2),
        "colorbar": {"title": {"text": "Grade, %"}, "thickness": 12, "outlinewidth": 0},
    }
    points = {
        "x": rounded(sample["longitude"], 5),
        "y": rounded(latitude, 5),
        "mode": "markers",
        "marker": marker,
    }
    hover = {
        "customdata": rounded(100 * sample["grade"]),
        "hovertemplate": "%{customdata:+}%<extra></extra>",
    }
    true_shape = {
        "scaleanchor": "x",
        "scaleratio": 1 / max(math.cos(math.radians(np.median(latitude))), 0.01),
    }
    return figure([points | hover], "Longitude", "Latitude", y=true_shape)


def _agreement(sample: pd.DataFrame) -> Figure | None:
    usable = sample["measured_kw"].notna()
    if (unseen := usable & ~sample["is_seen"]).any():
        usable = unseen
    if not usable.any():
        return None
    span = [float(sample["measured_kw"][usable].min()), float(sample["measured_kw"][usable].max())]
    data: list[Figure] = [
        {"x": span, "y": span, "mode": "lines", "line": {"color": GREY, "width": 1}, "showlegend": False}
    ]
    for mode, colour in (("driving", TEAL), ("regenerating", VIOLET), ("standing", AMBER)):
        rows = usable & (sample["mode"] == mode)
        points = {"x": rounded(sample["measured_kw"][rows]), "y": rounded(sample["predicted_kw"][rows])}
        marker = {"color": colour, "size": 4, "opacity": 0.5}
        data.append(points | {"name": mode.capitalize(), "mode": "markers", "marker": marker})
    return figure(data, "Measured, kW", "Predicted, kW")

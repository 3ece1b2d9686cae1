"""The report's plots, as Plotly's JSON."""

import math
from typing import Any

import numpy as np

from wattline.arrays import Array
from wattline.features.rows import CHARGING, MODES, STANDING
from wattline.io.times import to_local
from wattline.schemas.batch import as_times
from wattline.schemas.flags import Flag
from wattline.schemas.segments import Segment
from wattline.sinks.replay_summary import ReplaySummary
from wattline.web.plotting import AMBER, GREY, INK, RED, TEAL, VIOLET, Figure, figure, label, rounded
from wattline.web.wording import local_time

_TRIPS_PLOTTED = 60
"""This and the minutes in view are chosen to be legible at the page's width."""
_MINUTES_IN_VIEW = 12


def figures(overview: ReplaySummary, summary: dict[str, Any]) -> dict[str, Figure]:
    """The plots that there is data for, by name, from a replay's `overview` and `summary`."""
    drawn = {
        "trace": _trace(overview),
        "trips": _trips(overview.segments("trip")[:_TRIPS_PLOTTED], overview.zone),
        "map": _map(overview.sample),
        "agreement": _agreement(overview.sample, summary["accuracy"]["data"] == "unseen"),
    }
    return {name: plot for name, plot in drawn.items() if plot}


def _trace(overview: ReplaySummary) -> Figure | None:
    lines: list[Figure] = []
    buttons: list[Figure] = []
    for number, (vehicle, trace) in enumerate(sorted(overview.traces.items())):
        order = np.argsort(trace["time"], kind="stable")
        # A blank after each gap keeps the lines from being drawn across it.
        gaps = np.flatnonzero(np.diff(trace["time"][order]) > np.timedelta64(60, "s")) + 1
        time = as_times(to_local(trace["time"][order].astype(float), overview.zone))
        time = np.insert(time, gaps, time[gaps - 1])
        common = {"x": np.datetime_as_string(time).tolist(), "mode": "lines", "visible": number == 0}
        styles: dict[str, Figure] = {
            "physics_kw": {"name": "Physics", "line": {"color": AMBER, "width": 1, "dash": "dot"}},
            "measured_kw": {"name": "Measured", "line": {"color": INK, "width": 2}},
            "predicted_kw": {"name": "Predicted", "line": {"color": TEAL, "width": 1.3}},
        }
        for column, style in styles.items():
            lines.append(common | style | {"y": rounded(np.insert(trace[column][order], gaps, np.nan))})
        view = [str(time[0]), str(min(time[0] + np.timedelta64(_MINUTES_IN_VIEW, "m"), time[-1]))]
        shown = [index // len(styles) == number for index in range(len(styles) * len(overview.traces))]
        buttons.append(
            {
                "label": label(vehicle),
                "method": "update",
                "args": [{"visible": shown}, {"xaxis.range": view}],
            }
        )
    if not lines:
        return None
    menu = {"buttons": buttons, "x": 0, "xanchor": "left", "y": 1.02, "yanchor": "bottom"}
    x = {"range": buttons[0]["args"][1]["xaxis.range"], "rangeslider": {"thickness": 0.1}}
    return figure(lines, "", "kW", x, updatemenus=[menu], hovermode="x unified")


def _trips(trips: list[Segment], zone: str) -> Figure | None:
    labels = [f"{label(trip.vehicle_id)} {local_time(trip.start, zone)[5:]}" for trip in trips]
    places = list(range(len(trips)))
    bars = [
        {"type": "bar", "name": name, "x": places, "y": [getattr(trip, column) for trip in trips]}
        | {"marker": {"color": colour}, "hovertext": labels, "hovertemplate": "%{hovertext}<br>%{y:.2f} kWh"}
        for name, column, colour in (
            ("Measured", "measured_kwh", INK),
            ("Predicted", "predicted_kwh", TEAL),
            ("Physics", "physics_kwh", AMBER),
        )
    ]
    spare = max(0.5, (6 - len(trips)) / 2)
    x = {"tickvals": places, "ticktext": labels, "range": [-spare, len(trips) - 1 + spare]}
    return figure(bars, "", "kWh", x, bargap=0.3) if trips else None


def _map(sample: dict[str, Array]) -> Figure | None:
    rows = np.isfinite(sample["latitude"] + sample["longitude"] + sample["grade"]) & (sample["mode_code"] < STANDING)
    if not rows.any():
        return None
    latitude, steepness = sample["latitude"][rows], np.abs(100 * sample["grade"][rows])
    marker = {
        "size": 6,
        "color": rounded(steepness),
        "colorscale": [[0, "#bfe3df"], [0.35, TEAL], [0.7, AMBER], [1, RED]],
        "cmin": 0,
        "cmax": max(float(np.percentile(steepness, 99)), 2),
        "colorbar": {"title": {"text": "Grade, %"}, "thickness": 12, "outlinewidth": 0},
    }
    points = {
        "x": rounded(sample["longitude"][rows], 5),
        "y": rounded(latitude, 5),
        "mode": "markers",
        "marker": marker,
    }
    hover = {
        "customdata": rounded(100 * sample["grade"][rows]),
        "hovertemplate": "%{customdata:+}%<extra></extra>",
    }
    true_shape = {
        "scaleanchor": "x",
        "scaleratio": 1 / max(math.cos(math.radians(np.median(latitude))), 0.01),
    }
    return figure([points | hover], "Longitude", "Latitude", y=true_shape)


def _agreement(sample: dict[str, Array], unseen_only: bool) -> Figure | None:
    usable = np.isfinite(sample["measured_kw"]) & (sample["mode_code"] != CHARGING)
    if unseen_only:
        usable &= sample["flag_bits"].astype(int) & Flag.seen_in_training.value == 0
    if not usable.any():
        return None
    span = [float(sample["measured_kw"][usable].min()), float(sample["measured_kw"][usable].max())]
    data: list[Figure] = [
        {"x": span, "y": span, "mode": "lines", "line": {"color": GREY, "width": 1}, "showlegend": False}
    ]
    for mode, colour in enumerate((TEAL, VIOLET, AMBER)):
        rows = usable & (sample["mode_code"] == mode)
        points = {"x": rounded(sample["measured_kw"][rows]), "y": rounded(sample["predicted_kw"][rows])}
        marker = {"color": colour, "size": 4, "opacity": 0.5}
        data.append(points | {"name": MODES[mode].capitalize(), "mode": "markers", "marker": marker})
    return figure(data, "Measured, kW", "Predicted, kW")

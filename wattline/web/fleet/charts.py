"""The page's plots. Their times are local, and they neither zoom nor pan, so that a swipe scrolls."""

import math
from collections.abc import Iterable, Sequence
from itertools import pairwise
from statistics import median
from typing import Any

from wattline.io.times import as_stamp, clock_at, from_stamp
from wattline.scheduling.site import STEP_S
from wattline.schemas.schedule import BusSchedule
from wattline.web.fleet.view import Activity, Bus, periods
from wattline.web.plotting import AMBER, GREY, INK, RED, TEAL, Figure, figure, label

Points = Sequence[tuple[float, float | None]]
"""Unix times, each with a value or None."""
_SOC_GAP_S, _POWER_GAP_STEPS = 7200, 4
"""No line is drawn across a longer silence. They are chosen as a long trip, and a few of the feed's usual steps."""


def _local(at: float, zone: str) -> str:
    return as_stamp(clock_at(at, zone))[:-1]


def _line(name: str, points: Points, zone: str, colour: str, gap_s: float = math.inf, **line: Any) -> Figure:
    times: list[str] = []
    values: list[float | None] = []
    for (at, value), before in zip(points, [None, *points], strict=False):
        cells = [None] * bool(before and at - before[0] > gap_s)
        values += [*cells, None if value is None or math.isnan(value) else round(value, 1)]
        times += [_local(at, zone)] * (len(cells) + 1)
    return {"name": name, "x": times, "y": values, "mode": "lines", "line": {"color": colour, "width": 2} | line}


def _chart(
    traces: Iterable[Figure], title: str, x: Figure | None = None, y: Figure | None = None, **more: Any
) -> Figure | None:
    shown = [trace for trace in traces if any(value is not None for value in trace["y"])]
    fixed = {"fixedrange": True}
    legend = {"orientation": "h", "x": 0, "y": 1.02, "yanchor": "bottom"}
    look = {"dragmode": False, "showlegend": True, "legend": legend, "margin": {"l": 48, "r": 12, "t": 30, "b": 36}}
    return (
        figure(shown, "", title, fixed | {"type": "date"} | (x or {}), fixed | (y or {}), **look | more)
        if shown
        else None
    )


def power_chart(
    times: Sequence[float], measured_kw: Iterable[Any], predicted_kw: Iterable[Any], zone: str
) -> Figure | None:
    """`measured_kw` and `predicted_kw` at the Unix `times`, shown in `zone`; or None if there is neither."""
    gap_s = _POWER_GAP_STEPS * median([later - at for at, later in pairwise(times)] or [0])
    lines = ("Measured", measured_kw, INK, 1.6), ("Predicted", predicted_kw, TEAL, 1)
    return _chart(
        (
            _line(name, list(zip(times, kw, strict=True)), zone, colour, gap_s, width=width)
            for name, kw, colour, width in lines
        ),
        "kW",
    )


def soc_chart(
    bus: Bus, stored: Points, activities: list[Activity], day: tuple[float, float], reserve_pct: float, zone: str
) -> Figure | None:
    """A bus's charge through a day, against its forecast; or None if nothing is known of it.

    Args:
        bus: Gives the readings since the page started, and the forecast.
        stored: Readings from a history.
        activities: The day's, whose first and last readings are shown too.
        day: Its Unix start and end.
        reserve_pct: Drawn as a line.
        zone: The time zone.
    """

    def within(points: Iterable[tuple[float, float | None]]) -> Points:
        return sorted(
            (at, pct) for at, pct in points if day[0] <= at < day[1] and pct is not None and not math.isnan(pct)
        )

    ends = [point for one in activities for point in ((one.start, one.soc_start_pct), (one.end, one.soc_end_pct))]
    measured = within([*stored, *ends, *zip(bus.soc.times, bus.soc.first, strict=True)])
    dots = {"mode": "lines+markers", "marker": {"size": 3 if stored else 5}}
    traces = [
        _line("Measured", measured, zone, INK, _SOC_GAP_S) | dots,
        _line("Estimated", within(zip(bus.soc.times, bus.soc.second, strict=True)), zone, GREY) | {"mode": "markers"},
    ]
    if (first := bus.first_forecast) and day[0] <= first[0] < day[1]:
        traces.append(_line("Earlier forecast", [first[:2], first[2:]], zone, GREY, dash="dot"))
    if (request := bus.request) and request.telemetry_as_of and day[0] <= from_stamp(request.issued) < day[1]:
        start, arrival = (from_stamp(request.telemetry_as_of), request.soc_pct), from_stamp(request.expected_arrival)
        if request.state == "in_service":
            traces.append(_line("Forecast", [start, (arrival, request.arrival_soc_pct)], zone, TEAL, dash="dash"))
            traces.append(
                _line("At worst", [start, (arrival, request.arrival_soc_lower_pct)], zone, AMBER, dash="dash")
            )
        if request.next_departure:
            target = _line(
                "Must leave with", [(from_stamp(request.next_departure), request.min_target_soc_pct)], zone, TEAL
            )
            traces.append(target | {"mode": "markers", "marker": {"symbol": "diamond", "size": 10, "color": TEAL}})
    return _chart(traces, "Charge, %", y={"range": [0, 102]}, **_level("Reserve", reserve_pct))


def _level(name: str, value: float) -> Figure:
    place = {"xref": "paper", "x0": 0, "x1": 1, "y0": value, "y1": value}
    text = {"text": name, "textposition": "start", "yanchor": "bottom", "font": {"color": RED}}
    return {"shapes": [{"type": "line", **place, "line": {"color": RED, "width": 1, "dash": "dot"}, "label": text}]}


def load_chart(
    planned_kw: dict[int, float], measured_kw: dict[int, float], limit_kw: float | None, now: float, zone: str
) -> Figure | None:
    """A depot's `planned_kw` and `measured_kw` by step, against its `limit_kw`, with `now` marked, in `zone`."""

    def steps(kw: dict[int, float], until: float) -> Points:
        return [(at, value) for start, value in kw.items() for at in (start, min(start + STEP_S, max(until, start)))]

    traces = [
        _line("Planned", steps(planned_kw, math.inf), zone, TEAL, width=1) | {"fill": "tozeroy"},
        _line("Measured at the buses", steps(measured_kw, now), zone, INK, STEP_S),
    ]
    top_kw = 1.15 * max(1, limit_kw or 0, *planned_kw.values(), *measured_kw.values())
    shapes = [_now(now, zone), *(_level(f"Site limit, {limit_kw:,.0f} kW", limit_kw)["shapes"] if limit_kw else ())]
    return _chart(traces, "kW from the grid", y={"range": [0, top_kw]}, shapes=shapes)


def timeline(schedules: list[BusSchedule], now: float, zone: str) -> Figure | None:
    """A bar for the stay of each of the `schedules`, darker where it draws more, with `now` marked, in `zone`."""

    def bars(name: str, spans: list[tuple[int, float, float]], marker: Figure) -> Figure:
        sizes = {
            "base": [_local(start, zone) for _, start, _ in spans],
            "x": [1000 * (end - start) for _, start, end in spans],
        }
        return {
            "type": "bar",
            "orientation": "h",
            "name": name,
            "y": [row for row, *_ in spans],
            "marker": marker,
        } | sizes

    stays = [
        (row, max(from_stamp(one.arrival), now), max(from_stamp(one.departure), now))
        for row, one in enumerate(schedules)
    ]
    spells = [(row, *period) for row, one in enumerate(schedules) for period in periods(one)]
    kw = [spell[3] for spell in spells]
    most_kw = max([1, *kw])
    shades = {
        "color": "#06695f",
        "opacity": [round(0.25 + 0.75 * one / most_kw, 2) for one in kw],
        "line": {"width": 0},
    }
    traces = [
        bars("In the depot", stays, {"color": "#dde3e8"}) | {"hoverinfo": "skip"},
        bars("Charging; darker is more", [spell[:3] for spell in spells], shades)
        | {"customdata": kw, "hovertemplate": "%{customdata:.0f} kW<extra></extra>"},
    ]
    names = {"tickvals": list(range(len(schedules))), "ticktext": [label(one.vehicle_id[-20:]) for one in schedules]}
    rows = names | {"autorange": "reversed", "showgrid": False, "zeroline": False}
    return _chart(traces, "", y=rows, barmode="overlay", shapes=[_now(now, zone)], height=90 + 22 * len(schedules))


def _now(now: float, zone: str) -> Figure:
    at = _local(now // 60 * 60, zone)
    place = {"yref": "paper", "y0": 0, "y1": 1, "x0": at, "x1": at}
    return {"type": "line", **place, "line": {"color": INK, "width": 1, "dash": "dot"}}

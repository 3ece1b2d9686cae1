"""The page that shows each depot's planned load beside the alternatives."""

from collections.abc import Mapping
from typing import Any

from wattline.io.times import to_local
from wattline.scheduling.plan import DepotPlan
from wattline.scheduling.site import STEP_S
from wattline.web.page import render
from wattline.web.plotting import AMBER, GREY, RED, TEAL, VIOLET, Figure, figure, rounded
from wattline.web.wording import plan_titles

_COLOURS = {"on_arrival": GREY, "hindsight": AMBER, "planned": TEAL}


def schedule_page(plans: Mapping[str | None, Mapping[str, DepotPlan]], summary: dict[str, Any], subject: str) -> str:
    """Return the HTML for these `plans`, by depot and name, and their `summary`, which were made from `subject`."""
    titles = plan_titles(summary["method"])
    plots = {f"load-{number}": _load(own, titles) for number, own in enumerate(plans.values(), 1)}
    return render("schedule.html", plots, summary["timezone"], subject=subject, summary=summary, titles=titles)


def _load(plans: Mapping[str, DepotPlan], titles: Mapping[str, str]) -> Figure:
    site, steps = plans["planned"].site, plans["planned"].steps
    times = (1000 * to_local(steps * float(STEP_S), site.zone)).tolist()

    def line(name: str, values: list[float], colour: str, **look: Any) -> Figure:
        return {
            "name": name,
            "x": times,
            "y": values,
            "mode": "lines",
            "line": {"shape": "hv", "color": colour, **look},
        }

    data = [
        line(titles[name], rounded(plans[name].load_kw), colour) for name, colour in _COLOURS.items() if name in titles
    ]
    if limit_kw := site.supply.site_limit_kw:
        data.append(line("Site limit", [limit_kw] * len(times), RED, dash="dash"))
    if len(set(prices := rounded(site.price_per_kwh(steps), 4))) > 1:
        data.append(line("Price", prices, VIOLET, width=1, dash="dot") | {"yaxis": "y2"})
    price_axis = {
        "overlaying": "y",
        "side": "right",
        "showgrid": False,
        "automargin": True,
        "title": {"text": "Per kWh"},
    }
    return figure(data, site.zone, "kW from the grid", {"type": "date"}, {"rangemode": "tozero"}, yaxis2=price_axis)

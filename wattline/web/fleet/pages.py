"""The page's views, as HTML. Every value is escaped, so no vehicle's name can become markup."""

import asyncio
import math
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from datetime import date, datetime
from functools import lru_cache
from typing import Any
from urllib.parse import urlencode
from zoneinfo import ZoneInfo

import jinja2
import msgspec
import numpy as np
from aiohttp import web

from wattline.charging.duties import moment_at
from wattline.history.layout import day_of
from wattline.io.times import DAY_S, from_stamp
from wattline.sinks.notifications.notices import Notice
from wattline.web.fleet import charts, triage
from wattline.web.fleet.past import Past, StoredDay
from wattline.web.fleet.triage import Triage
from wattline.web.fleet.view import BEHIND_S, KEPT_SEGMENTS, ROAD_STEPS_PER_DEGREE, FleetView, periods
from wattline.web.wording import number

_MOST_ROWS, _MOST_DOTS = 150, 1000
"""In a list and on the map. Chosen to keep an answer small. The most urgent come first, and a search finds the rest."""
_REREAD_S = 30
"""What was read from disk serves for this long, though a browser asks every two seconds."""
_MAP_SIZE = 1000

Query = Mapping[str, str]


class Pages:
    """Renders each view from the parameters of its address.

    Args:
        view: The fleet.
        condition: Says which part of the system has stopped, or else `live`, `connecting` or `saved`.
        past: Where earlier days and trips' power are read, if anywhere.
    """

    def __init__(self, view: FleetView, condition: Callable[[], str], past: Past | None) -> None:
        self._view, self._condition, self._past = view, condition, past
        self._read = lru_cache(32)(lambda _, method, *arguments: getattr(past, method)(*arguments))
        self._templates = jinja2.Environment(
            loader=jinja2.PackageLoader(__package__), autoescape=True, undefined=jinja2.StrictUndefined
        )
        self._templates.filters |= {"number": number, "json": lambda value: msgspec.json.encode(value).decode()}
        self._templates.globals |= {"link": link, "triage": triage, "ceil": math.ceil, "most_rows": _MOST_ROWS}

    async def fleet(self, query: Query) -> str:
        """What needs doing, and the buses. `q` in the `query` narrows those, and with `open` leads to the first."""
        judged, wanted = Triage(self._view), query.get("q", "")
        found = triage.matching(rows := judged.rows(), wanted)
        if "open" in query:
            raise web.HTTPFound(link("bus", id=found[0].vehicle_id) if wanted and found else link("./", q=wanted))
        failing = {
            part: sorted(
                ((row, block) for row in rows for block in getattr(row, part)), key=lambda one: one[1].departure
            )
            for part in ("today", "later")
        }
        values = {"notices": judged.notices, "counts": triage.counts(rows), "total": len(rows)}
        return self._render("fleet", wanted=wanted, rows=found, **failing, **values)

    async def bus(self, query: Query) -> str:
        """The bus `id` in the `query`, on its `day`, with the power of the trip or charge that begins at `start`."""
        view, vehicle, zone = self._view, query.get("id", ""), self._view.zone
        if (bus := view.buses.get(vehicle)) is None:
            raise web.HTTPNotFound(text=self._render("missing", wanted=vehicle), content_type="text/html")
        today = day_of(view.now(), zone)
        try:
            day = date.fromisoformat(query["day"]) if query.get("day") else today
            first, last = (moment_at((day - date(1970, 1, 1)).days, at, zone) for at in (0, DAY_S))
        except (ValueError, OverflowError):
            raise web.HTTPBadRequest(text="Write the day as 2024-01-31.") from None
        stored, held = await self._stored("day", vehicle, day) or StoredDay(), bus.activities()
        known = {(one.start, one.category): one for one in (*stored.activities, *held)}
        activities = [one for _, one in sorted(known.items()) if one.start < last and one.end > first]
        days = sorted({today, *stored.days, *(day_of(one.start, zone) for one in held)})
        chosen = next((one for one in activities if str(one.start) == query.get("start")), None)
        if chosen:
            power = await self._stored("power", vehicle, chosen.start, chosen.end)
        else:
            power = (
                charts.power_chart(bus.power.times, bus.power.first, bus.power.second, zone) if day == today else None
            )
        return self._render(
            "bus",
            row=Triage(view).row(vehicle, bus),
            schedule=bus.schedule,
            past_notices=_cleared(sorted(view.notices.get(vehicle, ()), key=lambda one: one.time)),
            day=day,
            is_today=day == today,
            earlier=max((one for one in days if one < day), default=None),
            later=min((one for one in days if one > day), default=None),
            activities=activities,
            is_cut=view.is_live and not self._past and len(held) == KEPT_SEGMENTS and held[0].start > first,
            has_past=self._past is not None,
            chosen=chosen,
            power=power,
            soc=charts.soc_chart(
                bus, stored.soc_pct, activities, (first, last), view.settings.charging.reserve_pct, zone
            ),
        )

    async def depot(self, query: Query) -> str:
        """The plan and the load of the depot `name` in the `query`, or of the first."""
        view, now, judged = self._view, self._view.now(), Triage(self._view)
        by_depot = defaultdict(list)
        for bus in view.buses.values():
            if bus.schedule:
                by_depot[bus.schedule.depot].append(bus.schedule)
        names = sorted(name or "" for name in {*by_depot, *view.loads})
        name = (query["name"] if query.get("name") in names else next(iter(names), "")) or None
        latest = max(by_depot[name], key=lambda one: one.issued, default=None)
        staying = [one for one in by_depot[name] if from_stamp(one.departure) > now and (one.needed_kwh or one.periods)]
        staying.sort(key=lambda one: (not one.shortfall_kwh, one.departure, one.vehicle_id))
        load, limit_kw = (
            view.loads[name],
            latest.site_limit_kw if latest else view.settings.schedule.supply(name).site_limit_kw,
        )
        planned_kw = load.planned_kw((period for one in by_depot[name] for period in periods(one)), now)
        return self._render(
            "depot",
            names=names,
            name=name,
            latest=latest,
            plan_age_s=latest and now - from_stamp(latest.issued),
            schedules=staying,
            rows={
                one.vehicle_id: judged.row(one.vehicle_id, view.buses[one.vehicle_id]) for one in staying[:_MOST_ROWS]
            },
            load=charts.load_chart(planned_kw, load.measured_kw(now), limit_kw, now, view.zone),
            timeline=charts.timeline(staying[:_MOST_ROWS], now, view.zone),
        )

    async def map(self, _: Query) -> str:
        """The buses' last positions, over the roads that they have used."""
        view = self._view
        placed = [(row, position) for row in Triage(view).rows() if (position := view.buses[row.vehicle_id].position)]
        if not placed:
            return self._render("map", dots=[], placed=0)
        dots = np.array([position for _, position in placed[:_MOST_DOTS]])
        points = np.vstack([dots, np.reshape(list(view.roads), (-1, 2)) / ROAD_STEPS_PER_DEGREE])
        points = points[:, ::-1] * [math.cos(math.radians(np.median(points[:, 0]))), -1]
        # A few wild fixes must not shrink the town to a dot.
        low, high = np.quantile(points, [0.002, 0.998], axis=0)
        scale = _MAP_SIZE / max(*(high - low), 0.005)
        places = ((points - low) * scale).round().astype(int).tolist()
        roads = "".join(f"M{x} {y}h0" for x, y in sorted({(x, y) for x, y in places[len(dots) :]}))
        shown = [(row, *place) for (row, _), place in zip(placed[:_MOST_DOTS], places, strict=False)]
        return self._render(
            "map", dots=shown[::-1], placed=len(placed), roads=roads, size=((high - low) * scale).round()
        )

    async def _stored(self, method: str, *arguments: Any) -> Any:
        return self._past and await asyncio.to_thread(self._read, time.time() // _REREAD_S, method, *arguments)

    def _render(self, template: str, **values: Any) -> str:
        view, now, zone = self._view, self._view.now(), ZoneInfo(self._view.zone)
        present = datetime.fromtimestamp(now, zone)

        def when(at: str | float, day: date | None = None) -> str:
            """The time of day, with the weekday or the date unless it is on `day`, which is today by default."""
            local = datetime.fromtimestamp(from_stamp(at) if isinstance(at, str) else at, zone)
            days = (local.date() - (day or present.date())).days
            return local.strftime("%H:%M" if not days else "%a\xa0%H:%M" if abs(days) <= 2 else "%d\xa0%b\xa0%H:%M")

        condition, behind_s = self._condition(), time.time() - now
        is_out = any(bus.request and bus.request.state == "in_service" for bus in view.buses.values())
        if condition == "live" and behind_s > BEHIND_S:
            condition = "behind"
        elif condition == "feed_down" and view.buses and not is_out:
            condition = "quiet"
        shared = {"view": view, "present": present, "when": when, "condition": condition, "behind_s": behind_s}
        return self._templates.get_template(f"{template}.html").render(
            {"wanted": "", "tab": template} | shared | values
        )


def link(path: str, **query: Any) -> str:
    """The relative address of the view at `path`, with this `query`."""
    return f"{path}?{urlencode(query)}"


def _cleared(notices: list[Notice]) -> list[tuple[Notice, str]]:
    """Each that was raised and is over, with when it ended, the latest first."""
    raised, found = {}, []
    for notice in notices:
        if notice.is_raised:
            raised[notice.key] = notice
        elif notice.key in raised:
            found.append((raised.pop(notice.key), notice.time))
    return found[::-1]

"""Writing the report's three files."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, time
from pathlib import Path
from typing import Any

import pandas as pd

from wattline.io.csv_files import write_csv
from wattline.schemas.days import Day
from wattline.schemas.fields import UNTRAINED
from wattline.study.report.days import add_up
from wattline.study.report.findings import Findings
from wattline.web.page import render
from wattline.web.report.columns import Table, as_cells
from wattline.web.report.figures import TRACE, figures
from wattline.web.report.tables import MOST_ROWS, tables
from wattline.web.report.workbook import write_workbook
from wattline.web.wording import MODEL_TITLES

FILES = PAGE, WORKBOOK, DAYS = "report.html", "fleet.xlsx", "days.csv"
_LAST_PLACEHOLDER_YEAR = 2000
"""Readers put files that have no year, or no date, in this year or before it. No bus's telemetry is so old."""
_TIME_FORMATS = {"day": "%Y-%m-%d %a", "time": "%Y-%m-%d %H:%M"}
_TERMS = (
    "A service day begins at 03:00. What spans two days is shared between them by time.",
    "km and kWh used cover everything: trips, short moves, driving inside gaps and idling. Regeneration is taken off.",
    "Estimated is what no meter showed: gaps, filled from the odometer and SOC, and times when the meter was blank.",
    "Measured and Predicted kWh cover the same reported seconds of a trip, and leave out its gaps.",
)


def write_report(folder: Path, found: Findings) -> pd.DataFrame:
    """Write `FILES` in `folder` from what was `found`, and return the rows of `days.csv`."""
    days = found.by("vehicle_id", "service_day")[list(Day.__struct_fields__)]
    written = days.assign(service_day=days["service_day"].dt.strftime("%Y-%m-%d")).round(dict.fromkeys(days, 4))
    write_csv(folder / DAYS, written.columns, written.itertuples(index=False))

    period, all_tables, notices = found.period, tables(found), list(_notices(found))
    about = f"{found.source.name}: {period.first} to {period.last}. Times are in {period.zone}."
    made = datetime.combine(period.last, time())  # So that the same data gives the same file.
    with ThreadPoolExecutor(1) as pool:  # The plots wait for DuckDB, and the workbook for the interpreter.
        plots = pool.submit(figures, found)
        write_workbook(folder / WORKBOOK, all_tables.values(), [about, *notices, *_TERMS], made)

    del all_tables["bus-days"]
    totals, before = (next(add_up(parts, []).itertuples(), None) for parts in (found.parts, found.parts_before))
    page = render(
        "report.html",
        plots.result(),
        period.zone,
        subject=found.source.name,
        found=found,
        summary=found.source.summary,
        totals=totals,
        before=before,
        notices=notices,
        terms=_TERMS,
        tables={name: _for_page(table) for name, table in all_tables.items() if len(table.rows)},
        trace_figure=TRACE,
        titles=MODEL_TITLES,
    )
    (folder / PAGE).write_text(page, encoding="utf-8")
    return days


def _for_page(table: Table) -> dict[str, Any]:
    cells = []
    for (_, values), column in zip(table.rows.items(), table.columns, strict=True):
        cells.append(
            as_cells(values.dt.strftime(_TIME_FORMATS[column.kind]) if column.kind in _TIME_FORMATS else values)
        )
    return {"title": table.title, "columns": table.columns, "cells": list(map(_packed, cells))}


def _packed(cells: list[Any]) -> Any:
    """Texts that repeat, such as buses and flags, are given once and then by number."""
    codes = {cell: code for code, cell in enumerate(dict.fromkeys(cells))}
    if 2 * len(codes) > len(cells) or not any(isinstance(cell, str) for cell in codes):
        return cells
    return {"texts": list(codes), "codes": [codes[cell] for cell in cells]}


def _notices(found: Findings) -> Iterator[str]:
    """What a reader must know before any figure."""
    trips, period = found.trips, found.period
    if found.parts.empty:
        yield "No bus reported on these days."
    if failing := sum(map(len, found.requests["failing_blocks"])):
        yield f"{failing:,} coming block(s) cannot be finished with the reserve in hand. See Charging requests."
    if len(trips) and trips["measured_kwh"].isna().all():
        yield "No power was measured. All energy here is predicted or taken from SOC, and drift was not judged."
    if trips["flags"].str.contains(UNTRAINED).any():
        yield "There was no trained model, so predictions are those of a typical 12 m bus."
    if period.first.year <= _LAST_PLACEHOLDER_YEAR:
        yield f"The recordings give no year, so {period.first.year} and the days of the week are made up."
    if period.zone == "UTC" and not found.fleet.timezone:
        yield "Times and service days are in UTC. For local ones, set fleet.timezone."
    if 0 < (count := found.parts_before["service_day"].nunique()) < period.days:
        yield f"The period before has data on only {count} of its {period.days} days, so compare rates and not totals."
    if len(trips) > MOST_ROWS:
        yield f"Of {len(trips):,} trips, the latest {MOST_ROWS:,} are listed. Report on fewer days to see the others."

"""Trips' measured and predicted power, thinned to what a page can hold. The limits are chosen for the page's size."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from wattline.study.report.source import Source

_MOST_SECONDS = 8_000_000
"""Of trips that are read: a day of 120 buses, or a month of four."""
_MOST_POINTS = 150_000
"""About 2 MB."""
_MOST_NAMED = 20
_SAMPLE_ROWS, _SAMPLED_SECONDS = 6000, 1_500_000
_OVERSAMPLING = 4
"""The hashes that are sorted would give this many times the sample, at a reading a second."""
_MEANS = """SELECT trip_id, floor(epoch(time) / {step_s}) * {step_s} AS time_s,
    sum(measured_kw * dt_s) / sum(dt_s) FILTER (measured_kw IS NOT NULL) AS measured_kw,
    sum(predicted_kw * dt_s) / sum(dt_s) AS predicted_kw
    FROM power WHERE {rows} GROUP BY ALL"""


@dataclass
class Traces:
    """The power of some trips, and a sample of readings from the same time."""

    step_s: int
    """Each point is a mean over this long."""
    by_trip: dict[str, list[list[float]]]
    """For each trip's id: seconds since its start, measured kW and predicted kW."""
    sample: pd.DataFrame


def read_traces(source: Source, trips: pd.DataFrame, named: list[str]) -> Traces:
    """From `source`, the power of all `trips`, or if they are too many, of the latest and of the first few `named`."""
    if trips.empty:
        return Traces(1, {}, pd.DataFrame())
    latest = trips.sort_values("start_s", ascending=False)
    seconds = 3600 * latest["hours"].cumsum()
    latest = latest.iloc[: max((seconds <= _MOST_SECONDS).sum(), 1)]
    step_s = math.ceil(seconds.iloc[len(latest) - 1] / _MOST_POINTS)
    span = source.between(latest["start"].min(), latest["end"].max())
    found = [source.sql(_MEANS.format(step_s=step_s, rows=span), [])]
    earlier = trips[trips["trip_id"].isin(named[:_MOST_NAMED]) & ~trips["trip_id"].isin(latest["trip_id"])]
    for trip in earlier.itertuples():
        query = _MEANS.format(step_s=step_s, rows=f"{source.between(trip.start, trip.end)} AND vehicle_id = ?")
        found.append(source.sql(query, [trip.vehicle_id]))
    points = pd.concat(found, ignore_index=True)
    points["trip_id"] = _follow_merges(source, points["trip_id"])
    starts = pd.concat([latest, earlier]).set_index("trip_id")["start_s"]
    points = points.assign(after_s=(points["time_s"] - points["trip_id"].map(starts)).clip(lower=0))
    points = points.dropna(subset="after_s").sort_values(["trip_id", "after_s"])
    after_s = points["after_s"].to_numpy(int)
    kw = points[["measured_kw", "predicted_kw"]].to_numpy(float, na_value=np.nan).round(1)
    by_trip = {
        str(trip): [after_s[rows].tolist(), *kw[rows].T.tolist()]
        for trip, rows in points.groupby("trip_id").indices.items()
    }
    return Traces(step_s, by_trip, _sample(source, span, latest))


def _follow_merges(source: Source, trip_ids: pd.Series) -> pd.Series:
    """Rows of power keep the id that they were published with."""
    query = "SELECT trip_id, superseded_by FROM (FROM trips UNION ALL BY NAME FROM stops) WHERE superseded_by NOT NULL"
    merged = dict(source.sql(query, []).to_numpy().tolist())
    for _ in merged:
        if not (moved := trip_ids.isin(merged)).any():
            break
        trip_ids = trip_ids.mask(moved, trip_ids.map(merged))
    return trip_ids


def _sample(source: Source, span: str, trips: pd.DataFrame) -> pd.DataFrame:
    """Of as many buses as can be read quickly, and by a hash, so that the same data gives the same page."""
    seconds = 3600 * trips.groupby("vehicle_id")["hours"].sum().cumsum()
    last = max((seconds <= _SAMPLED_SECONDS).sum() - 1, 0)
    query = f"""SELECT latitude, longitude, grade, measured_kw, predicted_kw, mode,
        contains(flags, 'seen_in_training') AS is_seen FROM power WHERE {span} AND mode <> 'charging'
        AND vehicle_id <= ? AND hash(time, vehicle_id) <= ? ORDER BY hash(time, vehicle_id) LIMIT {_SAMPLE_ROWS}"""
    # Sorting only the lowest hashes is three times as quick. They are too few only for a slow feed, which is small.
    for share in (min(_OVERSAMPLING * _SAMPLE_ROWS / max(seconds.iloc[last], 1), 1), 1):
        sample = source.sql(query, [seconds.index[last], 2.0**64 * share])
        if len(sample) == _SAMPLE_ROWS or share == 1:
            break
    return sample

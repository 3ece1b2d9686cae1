"""Format 1 kept a gap's estimate only as a sum in its segment. Format 2 keeps an interval for each gap."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

_Table = dict[str, Any]
_Row = dict[str, float]
_CHARGING = 2
_HORIZON_S = 86_400
"""Format 1's default for how long a hole was kept."""


def add_intervals(tables: dict[str, _Table]) -> None:
    """Give the `tables` of a checkpoint their intervals, so that late data still replaces the stored estimates."""
    clocks, holes, ledgers, segments = (_rows(tables[name]) for name in ("clocks", "holes", "ledgers", "segments"))
    for hole in holes:
        hole["expires"] = hole["end"] + _HORIZON_S if np.isfinite(hole["start"]) else np.inf
    nodes: list[_Row] = [{}]
    for clock, ledger in zip(clocks, ledgers, strict=False):
        gaps = [
            {name: holes[node][name] for name in ("start", "end", "expires")} | {"is_gap": True}
            for node in _chain(holes, clock["holes.first"])
            if np.isfinite(holes[node]["start"])
        ]
        own = [node for name in ("segments", "estimates") for node in _chain(segments, ledger[f"{name}.first"])]
        for node in own:
            _share_out(segments[node], node, gaps)
        intervals = sorted(gaps, key=lambda gap: gap["start"]) + ([_last_readings(ledger)] if ledger["current"] else [])
        for index, interval in enumerate(intervals):
            number = len(nodes)
            nodes.append(
                interval | {"prev": number - 1 if index else 0, "next": (number + 1) * (interval is not intervals[-1])}
            )
        ledger["intervals.first"], ledger["intervals.last"] = (
            (len(nodes) - len(intervals), len(nodes) - 1) if intervals else (0, 0)
        )
        ledger["nodes"] = len(own) + len(intervals)
    nodes[0]["prev"] = len(nodes) - 1
    for name, rows in {"holes": holes, "ledgers": ledgers, "segments": segments, "intervals": nodes}.items():
        tables[name] = _table(rows, tables.get(name, {"columns": {}})["columns"])


def _share_out(segment: _Row, node: int, gaps: list[_Row]) -> None:
    """Book a segment's estimate to the gaps in it, by their length."""
    km, kwh, is_charge = segment["totals.estimated_km"], segment["totals.estimated_kwh"], segment["kind"] == _CHARGING
    if not (km or kwh):
        return
    segment["totals.charging_kwh" if is_charge else "totals.traction_kwh"] -= kwh
    inside = [gap for gap in gaps if gap["start"] < segment["end"] and gap["end"] > segment["start"]]
    stands_for_gap = not segment["totals.covered_s"]
    if stands_for_gap and not inside:
        gaps.append(gap := {"start": segment["start"], "end": segment["end"], "expires": 0, "is_gap": True})
        inside = [gap]
    if stands_for_gap:
        inside = [max(inside, key=lambda gap: gap["end"] - gap["start"])]
        inside[0]["rows.charging" if is_charge else "rows.trip"] = node
    seconds, part = sum(gap["end"] - gap["start"] for gap in inside), "charge" if is_charge else "use"
    for gap in inside:
        share = (gap["end"] - gap["start"]) / seconds
        booked = {"km": km, "kwh": kwh, "seconds": segment["totals.estimated_s"]}
        gap |= {f"booked.{part}.{name}": share * amount for name, amount in booked.items()} | {f"owners.{part}": node}
        if is_charge:
            gap["charge_kwh"] = share * kwh
        else:
            gap |= (
                {"corrections.odometer": share * km, "kwh_per_km": kwh / km}
                if km
                else {"corrections.counter": share * kwh}
            )


def _last_readings(ledger: _Row) -> _Row:
    """An interval of no length, from whose anchors the next gap is estimated."""
    interval = {"start": ledger["as_of"], "end": ledger["as_of"], "is_cut": True, "owners.use": ledger["current"]}
    for meter, value, step in (("odometer", ledger["odometer"], 0.1), ("soc", -ledger["soc"], 1)):
        anchor = {
            "reading": value,
            "reading_variance": step**2 / 12,
            "offset": 0,
            "offset_variance": 0,
            "offset_bias": 0,
        }
        interval |= {f"anchors.{meter}.{name}": part for name, part in anchor.items() if np.isfinite(value)}
    return interval


def _chain(nodes: list[_Row], first: float) -> Iterator[int]:
    while first:
        yield int(first)
        first = nodes[int(first)]["next"]


def _rows(table: _Table) -> list[_Row]:
    columns = table["columns"]
    layout = {"names": list(columns), "itemsize": table["row_bytes"]}
    layout |= {
        "formats": [one["dtype"] for one in columns.values()],
        "offsets": [one["offset"] for one in columns.values()],
    }
    return [dict(zip(columns, row, strict=True)) for row in np.frombuffer(table["data"], layout).tolist()]  # type: ignore[call-overload]


def _table(rows: list[_Row], old_columns: dict[str, Any]) -> _Table:
    """New columns are stored as floats, which reading by name converts."""
    names = list(dict.fromkeys([*old_columns, *(name for row in rows for name in row)]))
    columns = defaultdict(lambda: {"dtype": "<f8"}, old_columns)
    dtype: Any = np.dtype([(name, columns[name]["dtype"]) for name in names])
    cells = [tuple(row.get(name, np.nan if name.startswith("anchors") else 0) for name in names) for row in rows]
    described = {name: columns[name] | {"offset": dtype.fields[name][1]} for name in names}
    return {"columns": described, "row_bytes": dtype.itemsize, "data": np.array(cells, dtype).tobytes()}

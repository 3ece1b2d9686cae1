"""How the report's tables head and round their columns."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd


class Column(NamedTuple):
    """A column's heading, and what it holds."""

    heading: str
    kind: str = "number"
    """Or `share`, `change`, `text`, `sentence`, `trip`, `day` or `time`."""
    digits: int = 0


COLUMNS = {
    "vehicle_id": Column("Bus", "text"),
    "type": Column("Type", "text"),
    "depot": Column("Depot", "text"),
    "route_id": Column("Route", "text"),
    "service_day": Column("Service day", "day"),
    "month": Column("Month", "text"),
    "category": Column("Activity", "text"),
    "buses": Column("Buses"),
    "spans": Column("Count"),
    "distance_km": Column("km", digits=1),
    "estimated_km_share": Column("km in gaps", "share"),
    "energy_kwh": Column("kWh used", digits=1),
    "estimated_share": Column("kWh estimated", "share"),
    "uncertainty_kwh": Column("± kWh", digits=1),
    "trips": Column("Trips"),
    "trip_km": Column("Trip km", digits=1),
    "trip_kwh": Column("Trip kWh", digits=1),
    "trip_estimated_share": Column("Trip kWh estimated", "share"),
    "kwh_per_km": Column("Trip kWh/km", digits=2),
    "kwh_per_km_before": Column("Period before", digits=2),
    "change_share": Column("Change", "change", 1),
    "usual_kwh_per_km": Column("Usual", digits=2),
    "excess_kwh": Column("Excess kWh", digits=1),
    "why": Column("Why", "sentence"),
    "regenerated_kwh": Column("Regenerated kWh", digits=1),
    "regenerated_share": Column("Of traction", "share"),
    "standstill_kwh": Column("At stops, kWh", digits=1),
    "standstill_share": Column("Of trip kWh", "share"),
    "idle_h": Column("Idle hours", digits=1),
    "idle_kwh": Column("Idle kWh", digits=1),
    "auxiliary_kw": Column("Idle kW", digits=1),
    "auxiliary_kwh": Column("Auxiliary kWh", digits=1),
    "auxiliary_share": Column("Of measured kWh", "share"),
    "ambient_temp_c": Column("°C", digits=1),
    "charges": Column("Charges"),
    "charged_kwh": Column("kWh charged", digits=1),
    "estimated_charged_share": Column("Charge estimated", "share"),
    "trip_id": Column("Trip", "trip"),
    "start": Column("Start", "time"),
    "minutes": Column("Minutes"),
    "measured_kwh": Column("Measured kWh", digits=2),
    "predicted_kwh": Column("Predicted kWh", digits=2),
    "soc_start_pct": Column("SOC before, %"),
    "soc_end_pct": Column("SOC after, %"),
    "flags": Column("Flags", "text"),
    "time": Column("Raised", "time"),
    "cleared": Column("Cleared", "time"),
    "kind": Column("Kind", "text"),
    "severity": Column("Severity", "text"),
    "message": Column("What to do", "sentence"),
    "size_kw": Column("kW", digits=1),
    "size_pct": Column("% of power"),
    "likely_cause": Column("Likely cause", "sentence"),
    "capacity_kwh": Column("Usable kWh", digits=1),
    "margin_kwh": Column("± kWh", digits=1),
    "cycles": Column("Cycles measured", digits=1),
    "nameplate_kwh": Column("Nameplate kWh"),
    "nameplate_share": Column("Of nameplate", "share", 1),
    "charging_capacity_kwh": Column("kWh to fill", digits=1),
    "charging_margin_kwh": Column("± to fill", digits=1),
    "cell_spread_mv": Column("Cell spread, mV"),
    "worst_cell_spread_mv": Column("Worst hour, mV"),
    "cell_spread_k": Column("Cell spread, K", digits=1),
    "worst_cell_spread_k": Column("Worst hour, K", digits=1),
    "issued": Column("As of", "time"),
    "soc_pct": Column("SOC, %"),
    "arrival_soc_lower_pct": Column("On arrival, at worst, %"),
    "min_target_soc_pct": Column("Target, %"),
    "battery_kwh": Column("Needs, kWh"),
    "next_departure": Column("Leaves", "time"),
    "failing_blocks": Column("Blocks that fail", "sentence"),
}


@dataclass
class Table:
    """One table of the page, which is also a sheet of the workbook."""

    title: str
    rows: pd.DataFrame
    """Each column is named in `COLUMNS`. Times are local, with no zone."""

    @classmethod
    def of(cls, title: str, rows: pd.DataFrame, names: str, zone: str) -> "Table":
        """The columns of `rows` with these `names`, with times in `zone`. One with no value is left out."""
        kept = {}
        for name in names.split():
            values, column = rows[name], COLUMNS[name]
            if column.kind == "time" and len(values):
                values = values.dt.tz_convert(zone).dt.tz_localize(None)
            elif column.kind in ("number", "share", "change"):
                values = values.astype(float).round(column.digits + 2 * (column.kind != "number")) + 0.0
            if rows.empty or values.notna().any() or name == "cleared":
                kept[name] = values
        return cls(title, pd.DataFrame(kept))

    @property
    def columns(self) -> list[Column]:
        """How each of its columns is shown."""
        return [COLUMNS[name] for name in self.rows]


def as_cells(values: pd.Series) -> list[Any]:
    """`values` as a list, with None for the unknown."""
    return values.astype(object).where(values.notna(), None).tolist()

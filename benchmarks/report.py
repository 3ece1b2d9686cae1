"""A month's report for 120 buses, against the month before, and battery health (simulated data)."""

from datetime import date, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

import wattline
from benchmarks.timing import WATTLINE, measured
from wattline.history.files import writing
from wattline.history.tables import Appender
from wattline.producers.simulator import CAPACITY_KWH, ZONE, Simulation
from wattline.producers.writing import records_table

BUSES, DAYS, PER_SECOND_DAYS = 120, 60, 2
SETTINGS = wattline.Settings(fleet={"timezone": ZONE})


def at_1_hz(records):
    return records_table(records[::5]).to_pandas()


def copied(rows, bus, day):
    for place, field in enumerate(rows.schema):
        if field.name in ("vehicle_id", "trip_id"):
            names = pc.binary_join_element_wise(f"{bus:03}-{day}" if place else f"{bus:03}", rows[field.name], "-")
            rows = rows.set_column(place, field, names)
        elif pa.types.is_timestamp(field.type):
            rows = rows.set_column(place, field, pc.add(rows[field.name], pa.scalar(timedelta(day), pa.duration("ms"))))
    return rows


def month(folder):
    """One bus's day of 16 hours, copied. Only the last days keep their seconds, as under a retention."""
    day = at_1_hz(Simulation(buses=1, hours=16).bus_day(1, 1))
    wattline.replay(day, wattline.Bundle.untrained(), into=folder / "one", config=SETTINGS)
    one = wattline.History(folder / "one")
    with writing(folder / "fleet", ZONE, "replay") as writer:
        for table, days in {"trips": DAYS, "stops": DAYS, "power": PER_SECOND_DAYS, "records": PER_SECOND_DAYS}.items():
            rows = one.arrow(table)
            with Appender(writer, table) as appender:
                for day in range(DAYS - days, DAYS):
                    for bus in range(BUSES):
                        appender.add(copied(rows, bus, day))
        writer.commit()
    first = one.days()[0] + timedelta(DAYS // 2)
    cost = measured(*WATTLINE, "report", folder / "fleet", "--from", str(first), "--out", folder / "report")
    trips, size = pd.read_csv(folder / "report/days.csv").trips.sum(), (folder / "report/report.html").stat().st_size
    print(f"{BUSES} buses, {DAYS // 2} days, {trips:,} trips: {cost}, and a page of {size / 1e6:.1f} MB")


def fade(folder):
    """The fade is planted by making SOC fall faster, in whole points."""
    days = []
    for number, health in enumerate((1, 0.97, 0.94, 0.9), 1):
        for records in Simulation(buses=1, days=5, hours=4, seed=number, first_day=date(2024, number, 8)):
            day = at_1_hz(records)
            days.append(day.assign(soc_pct=np.round(92 - (92 - day.soc_pct) / health), health=health))
    records = pd.concat(days)
    wattline.replay(records.drop(columns="health"), wattline.Bundle.untrained(), folder / "fade", config=SETTINGS)
    found = pd.read_excel(folder / "fade/fleet.xlsx", "Battery health", engine="calamine")
    for health, kwh, margin in zip(records.health.unique(), found["Usable kWh"], found["± kWh"], strict=True):
        share = kwh / found["Usable kWh"][0]
        print(
            f"Planted {health:.0%} of {CAPACITY_KWH:.0f} kWh: {kwh:.1f} ± {margin:.1f}, {share:.1%} of the first month"
        )


def main():
    with TemporaryDirectory() as folder:
        month(Path(folder))
        fade(Path(folder))

"""Trip energy on thinned real recordings, against the sum at their full rate."""

import json
import sys
from itertools import product

import numpy as np
import pandas as pd

import wattline
from benchmarks import recordings

STEPS_S, PHASES = (10, 20, 30), 5
TRIP_S = 2400
CAPACITY_KWH = 240
"""Of the battery that SOC is worked out for. It is not the 300 kWh that Wattline assumes."""


def at_1_hz(frame, columns):
    """Each second's mean, with a value that was sent on change held until the next."""
    seconds = frame.groupby(np.floor(frame.time))[columns].mean()
    return seconds.rename_axis("time").reset_index()


def bus(frame):
    """With whole-percent SOC from its power, and a new route every 40 minutes to make trips of that length."""
    frame = at_1_hz(frame, [name for name in ("speed_kmh", "power_kw", "odometer_km") if name in frame])
    used_pct = frame.power_kw.fillna(0).cumsum() / 36 / CAPACITY_KWH
    route = ((frame.time - frame.time[0]) // TRIP_S).astype(int).astype(str)
    return frame.assign(soc_pct=np.floor(95.4 - used_pct + used_pct.min()), route_id=route)


def car(*spans):
    return at_1_hz(recordings.as_frame(recordings.i3(*spans)), ["speed_kmh", "power_kw", "soc_pct"]).round(
        {"soc_pct": 1}
    )


def viriciti():
    files = {"current": "amps", "voltage": "volts", "speed": "speed_kmh", "odometer": "odometer_km"}
    signals = {}
    for name, column in files.items():
        rows = pd.DataFrame(json.loads((recordings.folder() / "viriciti" / f"{name}.json").read_text()))
        signals[column] = rows.groupby(rows.time // 1000).value.last()
    frame = pd.DataFrame(signals)
    frame = frame.reindex(range(frame.index[frame.amps.abs() > 0][0], frame.index[-1]), method="ffill").ffill()
    return frame.assign(power_kw=-frame.amps * frame.volts / 1000).rename_axis("time").reset_index()


def trips(frame, variant, capacity_kwh):
    """Every trip of ten minutes or more, at each step and phase, with its true energy."""
    feeds = {
        f"{step}-{phase}": frame[phase * step // PHASES :: step] for step, phase in product(STEPS_S, range(PHASES))
    }
    records = pd.concat(feed.assign(vehicle_id=name) for name, feed in feeds.items())
    vehicles = {name: {"capacity_kwh": capacity_kwh} for name in feeds} if variant == "SOC, capacity given" else {}
    found = wattline.replay(
        records.drop(columns="soc_pct" if variant == "no SOC" else []),
        wattline.Bundle.untrained(),
        config=wattline.Settings(fleet={"vehicles": vehicles}),
    ).trips
    start, end = ((found[name] - pd.Timestamp(0, tz="UTC")).dt.total_seconds() for name in ("start", "end"))
    total = np.append(0, frame.power_kw.fillna(0).cumsum() / 3600)
    found["true_kwh"] = total[frame.time.searchsorted(end)] - total[frame.time.searchsorted(start)]
    found["step_s"] = found.vehicle_id.str.split("-").str[0].astype(int)
    return found[(end - start >= 600) & (found.coverage > 0.9)]


def scut_month(path):
    """Distance against the odometer, and what is left over of the energy charged, used and stored."""
    frame, result = recordings.as_frame([path]), wattline.replay(path, wattline.Bundle.untrained())
    segments = pd.concat([result.trips, result.stops])
    first, last = frame.query("odometer_km < 1e6").iloc[[0, -1]].itertuples()
    stored_kwh = (last.soc_pct - first.soc_pct) / 100 * result.charging.capacity_kwh[0]
    used_kwh = segments.query("kind != 'charging'").energy_kwh.sum()
    distance = segments.distance_km.sum() / (last.odometer_km - first.odometer_km) - 1
    print(
        f"  {path.stem}: distance {distance:+.2%}; balance {(-segments.energy_kwh.sum() - stored_kwh) / used_kwh:+.1%}"
    )


def main(which="test"):
    july, october = (bus(recordings.as_frame([path])) for path in recordings.missions())
    cases = {"ZTBus July": (july, CAPACITY_KWH), "i3 A01-A16": (car(("A01", "A16")), None)}
    if which == "test":
        cases = {
            "ZTBus October": (october, CAPACITY_KWH),
            "ViriCiti": (bus(viriciti()), CAPACITY_KWH),
            "i3, the rest": (car(("A17", "B28")), None),
        }
    print("Error of trip energy, as a share of the mean trip: plain sum, best estimate, and how often within its bound")
    for (name, (frame, capacity_kwh)), variant in product(cases.items(), ("SOC", "SOC, capacity given", "no SOC")):
        if variant == "SOC, capacity given" and not capacity_kwh:
            continue  # What a point of the i3's displayed SOC stands for is not published.
        cells = []
        for step_s, own in trips(frame, variant, capacity_kwh).groupby("step_s"):
            plain, best = ((own[column] - own.true_kwh).abs() for column in ("measured_kwh", "energy_kwh"))
            shares = (errors.mean() / own.true_kwh.mean() for errors in (plain, best))
            cells.append(
                "{} s: {:5.1%} {:5.1%} {:4.0%} ({})".format(
                    step_s, *shares, (best <= own.uncertainty_kwh).mean(), len(own)
                )
            )
        print(f"  {name:14} {variant:20}", " | ".join(cells), flush=True)
    for path in recordings.scut().values() if which == "test" else ():
        scut_month(path)


if __name__ == "__main__":
    main(*sys.argv[1:])

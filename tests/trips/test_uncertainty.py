"""However a simulated day is thinned, dropped, delayed, repeated, reordered and glitched, its totals stay in bounds."""

import random
from itertools import pairwise

import pytest
from drives import as_dicts, replay, run
from pytest import approx

import wattline

SIGNALS = ["vehicle_id", "time", "speed_kmh", "power_kw", "soc_pct", "odometer_km", "charging"]
EDGE_S = 240
MARGIN = 1.5
"""The uncertainty is a 95% bound, and these tests must hold every time."""


@pytest.fixture(scope="module")
def day():
    """Three hours of service and a charge, at 1 Hz, with whole-percent SOC and an odometer in tenths."""
    frame = wattline.simulate(buses=1, hours=3, seed=3).query("pack_voltage_v < 1000")
    frame = frame.assign(power_kw=frame.pack_voltage_v * frame.pack_current_a / 1000, time=frame.time // 1)
    seconds = frame.groupby("time", as_index=False).agg(dict.fromkeys(SIGNALS, "last") | {"power_kw": "mean"})
    return as_dicts(seconds[SIGNALS].round({"soc_pct": 0, "odometer_km": 1}))


def damaged(day, dice):
    """The records that are sent, in their order of arrival, and those that are lost."""
    records = day[:: dice.choice([1, 2, 10, 20, 30])]
    edge = len(records) * EDGE_S // len(day)
    cuts = [edge, *sorted(dice.sample(range(edge + 1, len(records) - edge), 10)), len(records) - edge]
    sent, held, lost = records[:edge], [], []
    for piece in (records[begin:end] for begin, end in pairwise(cuts)):
        match dice.choice(["sent", "lost", "held", "twice", "jumbled", "glitched"]):
            case "lost":
                lost += piece
            case "held":
                held.append(piece[:: dice.choice([1, -1])])
            case "twice":
                sent += piece + piece
            case "jumbled":
                sent += sorted(piece, key=lambda record: record["time"] + dice.uniform(0, 5))
            case "glitched":
                at = dice.randrange(len(piece))
                glitch = dice.choice(
                    [{"soc_pct": 0}, {"soc_pct": 7}, {"odometer_km": 9e5}, {"time": piece[at]["time"] + 1e8}]
                )
                sent += [*piece[:at], piece[at] | glitch, *piece[at + 1 :]]
            case _:
                sent += piece
        if held and dice.random() < 0.4:
            sent += held.pop(dice.randrange(len(held)))
    return sent + records[-edge:] + [record for piece in held for record in piece], lost


def check(segments, day, last):
    """Return the error of the day's net energy, and its bound."""
    true = [record for record in day if record["time"] <= last]
    error_kwh = sum(one["energy_kwh"] for one in segments) - sum(record["power_kw"] for record in true) / 3600
    bound_kwh = sum(one["uncertainty_kwh"] for one in segments)
    assert abs(error_kwh) <= MARGIN * bound_kwh
    assert sum(one["kind"] == "charging" for one in segments) <= 2
    driven_km = true[-1]["odometer_km"] - true[0]["odometer_km"]
    assert sum(one["distance_km"] for one in segments) == approx(driven_km, rel=0.01)
    return abs(error_kwh), bound_kwh


@pytest.mark.parametrize("seed", [*range(40), 27796])
def test_the_engines_totals_stay_within_their_uncertainty_and_more_data_makes_them_no_worse(day, seed):
    sent, lost = damaged(day, dice := random.Random(seed))
    last = max(record["time"] for record in sent if record["time"] <= day[-1]["time"])
    error_kwh, bound_kwh = check(run(sent).segments, day, last)
    better_kwh, _ = check(run(sent + lost[: dice.randint(0, len(lost))]).segments, day, last)
    assert better_kwh <= error_kwh + MARGIN * bound_kwh


@pytest.mark.parametrize("seed", range(8))
def test_so_do_a_replays(day, seed):
    sent, _ = damaged(day, random.Random(seed))
    result = replay(sent)
    last = max(record["time"] for record in sent if record["time"] <= day[-1]["time"])
    check(result.trips.to_dict("records") + result.stops.to_dict("records"), day, last)

"""What must hold for any feed, however dirty."""

import random
from itertools import pairwise
from unittest.mock import ANY

import cramjam
import msgspec
import numpy as np
import pytest
from drives import T0, Run, as_dicts, run
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from wattline.engine.vehicles import Engine
from wattline.errors import WattlineError
from wattline.jobs.backlog import Backlog

TABLES = ("power", "trips", "stops")
QUICK_TRIPS = {"trips": {"standstill_s": 20, "gap_s": 60}}
seeds = st.integers(0, 2**32)


@pytest.fixture(scope="module")
def days(fleet):
    return [as_dicts(rows) for _, rows in fleet.groupby("vehicle_id")]


def dirty_feed(day, dice):
    """Part of a day at some rate, with outages, re-sent data, duplicates, disorder and wild clocks."""
    start = dice.randrange(len(day) - 6000)
    records, held = [], []
    part = day[start : start + 6000 : dice.choice([2, 5, 5, 50])]
    for begin, end in pairwise([0, *sorted(dice.sample(range(len(part)), 12)), len(part)]):
        piece = part[begin:end]
        match dice.choice(["sent", "sent", "lost", "held", "held", "twice", "jumbled", "wild", "partial"]):
            case "held":
                held.append(piece[:: dice.choice([1, 1, -1])])
            case "sent":
                records += piece
            case "twice":
                records += piece + piece
            case "jumbled":
                records += sorted(piece, key=lambda record: record["time"] + dice.uniform(0, 12))
            case "wild":
                records += [*piece, part[0] | {"time": part[0]["time"] + dice.choice([-1e7, 50, 4000, 1e7])}]
            case "partial":
                dropped = dice.sample(sorted(part[0].keys() - {"time", "vehicle_id"}), 8)
                records += [{name: one[name] for name in one if name not in dropped} for one in piece]
        if held and dice.random() < 0.4:
            records += held.pop(dice.randrange(len(held)))
    return records + [record for piece in held for record in piece]


def interleave(feeds, dice):
    turns = [index for index, feed in enumerate(feeds) for _ in feed]
    dice.shuffle(turns)
    queues = [iter(feed) for feed in feeds]
    return [next(queues[turn]) for turn in turns]


def batches(records, dice):
    cuts = sorted(dice.choices(range(len(records) + 1), k=25))
    return [records[begin:end] for begin, end in pairwise([0, *cuts, len(records)])]


def by_vehicle(result):
    assert result.rows("power") and "malformed" not in result.reasons
    tables = {name: sorted(result.rows(name), key=lambda row: row["vehicle_id"]) for name in TABLES}
    backlog = Backlog()
    for output in result.outputs:
        backlog.write(output)
    return tables, list(backlog.in_time_order()), sorted(result.reasons)


@given(seeds)
def test_results_do_not_depend_on_batch_boundaries(days, bundle, seed):
    dice = random.Random(seed)
    records = interleave([dirty_feed(day, dice) for day in days], dice)
    split = Run(bundle, **QUICK_TRIPS)
    for batch in batches(records, dice):
        split.feed(batch)
    assert by_vehicle(split.finish()) == by_vehicle(run(records, bundle, **QUICK_TRIPS))


@given(seeds)
def test_results_do_not_depend_on_interleaving(days, bundle, seed):
    dice = random.Random(seed)
    feeds = [dirty_feed(day, dice) for day in days]
    one, other = (run(interleave(feeds, dice), bundle, **QUICK_TRIPS) for _ in range(2))
    assert by_vehicle(one) == by_vehicle(other)


@given(seeds)
def test_results_do_not_depend_on_a_save_and_restore(days, bundle, seed):
    dice = random.Random(seed)
    steady, restored = Run(bundle, **QUICK_TRIPS), Run(bundle, **QUICK_TRIPS)
    for number, batch in enumerate(batches(interleave([dirty_feed(day, dice) for day in days], dice), dice)):
        ticks = [100 * number, 100 * number + dice.choice([1, 1, 70])]
        steady.feed(batch).tick(*ticks)
        saved = restored.feed(batch).tick(*ticks).engine.save()
        restored.engine = Engine(restored.router, restored.settings)
        restored.engine.restore(saved)
    assert by_vehicle(restored.finish()) == by_vehicle(steady.finish())


@given(seeds)
def test_every_record_and_every_second_is_accounted_for_once(days, seed):
    records = dirty_feed(days[0], random.Random(seed))
    result = run(records, **QUICK_TRIPS)
    quality, power = result.engine.quality, result.rows("power")
    assert quality.used + quality.duplicates + len(result.reasons) == len(records)

    ends = np.array([row["time"][:-1] for row in power], "M8[s]").astype(int) + 1
    spans = sorted(zip(ends - [row["dt_s"] for row in power], ends, strict=True))
    assert all(earlier[1] <= later[0] for earlier, later in pairwise(spans))

    segments = {segment["trip_id"]: segment for segment in result.latest("trips", "stops")}
    assert all(segment["closed"] for segment in segments.values())
    sums = {key: np.zeros(2) for key in segments}
    for row in power:
        key = row["trip_id"]
        while segments[key]["superseded_by"]:
            key = segments[key]["superseded_by"]
        sums[key] += np.array([row["measured_kw"] or 0, row["predicted_kw"]]) * row["dt_s"] / 3600
    for key, segment in segments.items():
        assert [segment["measured_kwh"] or 0, segment["predicted_kwh"]] == approx(sums[key], abs=1e-7)


@given(seeds)
def test_revisions_of_each_segment_only_rise(days, seed):
    latest = {}
    for row in run(dirty_feed(days[0], random.Random(seed)), **QUICK_TRIPS).rows("trips", "stops"):
        assert row["revision"] > latest.get(row["trip_id"], 0)
        latest[row["trip_id"]] = row["revision"]


@given(seeds)
def test_pauses_do_not_change_final_trips(days, bundle, seed):
    dice = random.Random(seed)
    start = dice.randrange(20_000)
    records, paused = days[0][start : start + 6000 : 5], Run(bundle, **QUICK_TRIPS)
    for number, batch in enumerate(batches(records, dice)):
        paused.feed(batch).tick(100 * number, 100 * number + 70)
    steady = run(records, bundle, **QUICK_TRIPS)
    # The two seconds before a pause are predicted with no look ahead.
    assert paused.finish().segments == [
        one | {"revision": ANY} | {name: approx(one[name], abs=0.05) for name in ("predicted_kwh", "auxiliary_kwh")}
        for one in steady.segments
    ]


def test_predictions_go_on_after_a_clock_that_leapt_ahead(days, bundle):
    records = days[0][5000:17_000:5]
    leapt = [one | {"time": one["time"] + 400 * 86_400} for one in records[600:1200]]
    rows, clean = (run(feed, bundle).rows("power")[-600:] for feed in (records[:600] + leapt + records[1200:], records))
    for name in ("adapted_kw", "upper_kw"):
        assert [row[name] for row in rows] == approx([row[name] for row in clean], abs=5)


def test_state_does_not_grow_with_time_on_the_road(days):
    result, sizes = Run(alignment={"backfill_s": 2 * 86_400, "horizon_s": 86_400}), []
    day = days[0][::5]
    for number in range(12):
        result.feed([record | {"time": T0 + 86_400 * number + index} for index, record in enumerate(day)])
        sizes.append(sum(len(table.store().data) for table in result.engine.state.values()))
    assert len(result.trips) > 12
    assert sizes[-1] == sizes[6]


def test_state_from_a_newer_version_is_refused():
    with pytest.raises(WattlineError, match="format 99"):
        Run().engine.restore(bytes(cramjam.zstd.compress(msgspec.msgpack.encode({"format": 99}))))

"""Energy and distance on slow, gappy, late and wrongly clocked feeds, against sums worked out by hand."""

import random

import pytest
from drives import T0, Run, leg, replay, run, stand
from pytest import approx

HOUR, DAY = 3600, 86_400


def steady(start, seconds, *, capacity_kwh=300, meters_every=1, driven=lambda time: time, **signals):
    """30 km/h and 36 kW, with an odometer in tenths and SOC in tenths. `driven` gives the time on the road."""

    def meter(value):
        return lambda time: round(value(driven(time)), 1) if time % meters_every == 0 else None

    meters = {
        "odometer_km": meter(lambda time: 1000 + time / 120),
        "soc_pct": meter(lambda time: 95 - time / capacity_kwh),
    }
    return leg(start, seconds, **{"speed_kmh": 30.0, **meters} | signals)


def totals(result):
    used = [segment for segment in result.segments if segment["kind"] != "charging"]
    return sum(one["distance_km"] for one in used), sum(one["energy_kwh"] for one in used)


def charges(result):
    return [-one["charging_kwh"] for one in result.segments if one["kind"] == "charging"]


def flags(result):
    return {flag for row in result.rows("power", "trips") for flag in row["flags"].split()}


@pytest.mark.parametrize("count", [0, 1, 3, 10])
def test_a_few_late_seconds_do_not_withdraw_an_outages_estimate(count):
    late = random.Random(count).sample(steady(1800, 2 * HOUR), count)
    result = run(steady(0, 1800) + steady(9000, 900) + late + steady(9900, 900))
    assert totals(result) == approx((90, 108), rel=0.005) and not charges(result)


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("share", [1, 0.5])
def test_a_backlog_replaces_just_what_it_covers(order, share):
    def part(start, seconds):
        return steady(start, seconds, meters_every=60)

    result = run(part(0, 1800) + part(9001, 15) + part(1800, 7201 * share)[::order] + part(9016, 1784))
    assert totals(result) == approx((90, 108), rel=0.005)
    assert result.measured_kwh == approx(36 + 72 * share, abs=0.02)
    assert len(result.latest("trips")) <= 10
    if share == 1:
        [trip] = result.trips
        assert (trip["estimated_kwh"], trip["coverage"], "estimated" in trip["flags"]) == (0, 1, False)


@pytest.mark.parametrize(
    ("every", "lost", "signals"),
    [
        (300, 40, {"meters_every": 60}),
        (600, 200, {"odometer_km": None}),
        (600, 200, {"odometer_km": None, "soc_pct": None}),
    ],
)
def test_short_gaps_are_estimated_once(every, lost, signals):
    records = [one for one in steady(0, 4 * HOUR, **signals) if not 100 <= (one["time"] - T0) % every < 100 + lost]
    assert totals(run(records)) == approx((120, 144), rel=0.005)


@pytest.mark.parametrize("step", [60, 120, 300])
def test_a_feed_may_be_as_slow_as_a_report_in_five_minutes(step):
    result = Run()
    for record in leg(0, HOUR + step, step=step, speed_kmh=30.0):
        result.feed([record]).tick(record["time"], record["time"] + step - 1)
        assert not any(trip["closed"] for trip in result.trips[: record["time"] > T0 + step])
    [trip] = result.finish().trips
    assert (trip["distance_km"], trip["energy_kwh"], trip["coverage"]) == approx((30, 36, 1), rel=1e-3)


def test_a_charge_inside_a_gap_is_valued_by_the_capacity_that_was_learnt():
    before = steady(0, 2 * HOUR, step=20, capacity_kwh=150)
    after = steady(4 * HOUR, 1200, step=20, capacity_kwh=150, driven=lambda time: time - 2 * HOUR - 20)
    result = run(before + [one | {"soc_pct": one["soc_pct"] + 40} for one in after])
    assert charges(result) == [approx(60, rel=0.01)]


def test_estimated_energy_is_split_as_measured_energy_is():
    records = steady(0, 3 * HOUR, power_kw=lambda time: -36.0 if time % 4 == 0 else 60.0)
    for trip in run(records[:HOUR] + records[2 * HOUR :]).trips:
        assert trip["regeneration_kwh"] / trip["traction_kwh"] == approx(-0.2, abs=0.01)


def test_signals_that_are_sent_on_change_are_held():
    def changes(records):
        pairs = zip([{}, *records], records, strict=False)
        return [
            {name: new[name] for name in new if name == "vehicle_id" or new[name] != old.get(name)}
            for old, new in pairs
        ]

    dice, signals = random.Random(0), {"power_kw": None, "pack_voltage_v": lambda time: 600 + time % 2}
    driving = {"speed_kmh": lambda _: 30 + dice.randrange(3), "pack_current_a": lambda _: 59 + dice.randrange(3)}
    charge = stand(300, 600, pack_current_a=lambda time: -300 - time // 100 % 2, **signals)
    records = leg(0, 300, **signals, **driving) + charge + leg(900, 300, **signals, **driving)
    for name in ("end", "distance_km", "energy_kwh"):
        sent, whole = ([one[name] for one in run(feed).segments] for feed in (changes(records), records))
        assert sent == approx(whole, abs=0.03)
    assert charges(run(changes(records))) == [approx(30, abs=0.1)]


def test_a_charge_is_one_session_through_pauses_and_dropouts():
    def plugged(start, seconds, kw, soc_pct):
        return stand(
            start, seconds, step=10, power_kw=-kw, soc_pct=lambda time: round(soc_pct + kw * (time - start) / 10_800)
        )

    night = plugged(600, 1800, 60, 30) + plugged(2400, 900, 0, 40) + plugged(3300, 1800, 60, 40)
    result = run(leg(0, 600, step=10, soc_pct=30) + night + plugged(8700, 1800, 60, 70) + leg(10_500, 600, step=10))
    assert [segment["kind"] for segment in result.segments] == ["trip", "charging", "trip"]
    assert charges(result) == [approx(150, rel=0.02)]
    assert len(charges(run(plugged(0, 600, 60, 30) + leg(600, 60, step=10) + plugged(660, 600, 60, 33)))) == 2


@pytest.mark.parametrize("wrong", [0, 100, 20])
@pytest.mark.parametrize("where", [0, 900, 1799, 1800, 3599])
def test_one_wrong_soc_makes_no_charge_and_no_request(wrong, where):
    records = steady(0, 1800) + steady(5400, 1800, driven=lambda time: time - HOUR)
    records[where]["soc_pct"] = wrong
    result = run(records)
    assert totals(result) == approx((30, 36), rel=0.005) and not charges(result)
    assert result.stage()[1][-1].soc_pct == approx(83, abs=0.2)


def test_a_soc_of_0_is_not_believed_however_long_it_lasts():
    records = steady(0, 1800) + steady(1800, 1800, soc_pct=0)
    [request] = replay(records).charging.itertuples()
    assert (request.soc_pct, request.soc_source) == (approx(83, abs=2), "counted")


@pytest.mark.parametrize("signals", [{}, {"odometer_km": None}])
@pytest.mark.parametrize("leap_s", [8 * HOUR, 400 * DAY])
def test_a_clock_that_leaps_ahead_and_returns_is_followed_back(signals, leap_s):
    records = steady(0, 5 * HOUR, step=5, **signals)
    leapt = [one | {"time": one["time"] + leap_s} for one in records[360:372]]
    result = run(records[:360] + leapt + records[372:])
    [last] = [batch.summaries[-1] for batch in result.outputs if batch.summaries][-1:]
    assert (last.soc_pct, last.time) == (35, T0 + 5 * HOUR - 4)
    assert totals(result) == approx((150, 180), rel=0.005) and not charges(result)
    assert sum("late" in row["flags"] for row in result.rows("power")) < 200


def test_a_clock_that_is_set_back_is_named_as_the_cause():
    records = steady(0, 4 * HOUR)
    result = run([one | {"time": one["time"] + HOUR} for one in records[: 2 * HOUR]] + records[2 * HOUR :])
    assert set(result.reasons) == {"clock_set_back"} and len(result.reasons) > 3500


def test_a_terminal_that_starts_in_the_year_2000_makes_no_trip_there():
    records = steady(0, 600)
    result = run([one | {"time": one["time"] - 24 * 365 * DAY * (300 <= at < 360)} for at, one in enumerate(records)])
    assert (len(result.trips), result.reasons, totals(result)) == (1, ["wild_time"] * 60, approx((5, 6), rel=0.02))


@pytest.mark.parametrize("frozen_kmh", [0.0, 90.0])
def test_a_frozen_speed_gives_way_to_the_odometer(frozen_kmh):
    records = steady(0, 600, speed_kmh=lambda time: 29 + time % 3) + steady(600, 3 * HOUR - 600, speed_kmh=frozen_kmh)
    result = replay(records)
    assert result.trips.distance_km.sum() == approx(90, rel=0.005) and result.sessions.empty
    assert "frozen_speed" in result.trips["flags"].iloc[-1]
    assert result.charging.capacity_kwh[0] == approx(300, rel=0.1)


def test_a_slipping_wheel_is_passed_over():
    speeds = [14, 14, 14, 21, 39, 39, 24, 25, 26, 26]
    rows = run(leg(0, len(speeds), speed_kmh=speeds.__getitem__)).rows("power")
    assert [row["speed_kmh"] for row in rows] == [14, 14, 14, 21, 22, 23, 24, 25, 26, 26]


def test_a_reversed_current_is_flagged_and_teaches_nothing_until_it_is_put_right():
    result = Run().feed(steady(0, 2 * HOUR, power_kw=-36.0))
    status = result.outputs[-1].summaries[-1]
    assert ("wrong_sign" in flags(result), status.suspect) == (True, "wrong_sign")
    assert result.stage()[1][-1].capacity_source == "assumed"
    assert not result.feed(steady(2 * HOUR, 3 * HOUR)).outputs[-1].summaries[-1].suspect


def test_a_wrong_unit_is_flagged():
    assert "wrong_unit" in flags(run(steady(0, HOUR, speed_kmh=lambda time: (29 + time % 3) / 3.6)))


@pytest.mark.parametrize("apart_s", [0, 0.5])
def test_two_buses_with_one_id_are_flagged(apart_s):
    other = [one | {"time": one["time"] + apart_s, "odometer_km": one["odometer_km"] + 5e4} for one in steady(0, 600)]
    assert "shared_id" in flags(run([one for pair in zip(steady(0, 600), other, strict=True) for one in pair]))
    assert "shared_id" not in flags(run(steady(0, 300) + other[300:301] + steady(301, 299)))


@pytest.mark.parametrize("days", [2, 400])
def test_an_older_recording_is_used_at_any_age_and_only_once(days):
    older = steady(0, 1200) + stand(1200, 900, power_kw=-60.0) + steady(2100, 600, driven=lambda time: time - 900)
    newer = steady(days * DAY, 600, driven=lambda time: 9000 + time % DAY)
    result = run(newer + older + older)
    for name in ("trip_id", "distance_km", "energy_kwh"):
        assert [one[name] for one in result.segments[:-1]] == approx(
            [one[name] for one in run(older).segments], abs=0.01
        )
    assert result.engine.quality.duplicates == len(older)


def test_nothing_counts_twice_after_a_bus_was_evicted():
    result = Run().feed(steady(0, HOUR)).tick(0, 100, 8 * DAY)
    saved, result.engine = result.engine.save(), Run().engine
    result.engine.restore(saved)
    assert totals(result.feed(steady(1800, 1800)).finish()) == approx((30, 36), rel=0.005)


def test_shunting_and_unobserved_spans_are_not_counted_as_trips():
    shunt = steady(0, 30) + stand(30, 600, odometer_km=1000.2)
    result = replay(
        shunt
        + steady(630, 1200, driven=lambda time: time - 600)
        + steady(13 * DAY, 1200, driven=lambda time: time - 13 * DAY + 6000)
    )
    found = {
        name: (result.summary[name]["count"], result.summary[name]["distance_km"])
        for name in ("trips", "shunting", "unobserved")
    }
    assert found == {
        "trips": (2, approx(20, abs=0.1)),
        "shunting": (1, approx(0.25, abs=0.06)),
        "unobserved": (1, approx(39.75, abs=0.1)),
    }

"""The scheduler on requests: in a loop with buses that do and do not follow it, and on Apache Kafka."""

import jsonschema
import msgspec
import pytest
from cluster import wait_until
from depot_requests import CAPACITY_KWH, EFFICIENCY, request
from pytest import approx

from wattline.config import Settings
from wattline.io.times import as_stamp, from_stamp
from wattline.scheduling import programme
from wattline.scheduling.scheduler import Scheduler
from wattline.scheduling.site import Site
from wattline.schemas.registry import json_schemas

NOW, HOUR = 1_704_672_000, 3600


def new_scheduler(**rules):
    settings = Settings(schedule=rules)
    return Scheduler(settings, lambda depot: Site(settings.schedule.supply(depot)))


def run(scheduler, draws, minutes, departure=NOW + 4 * HOUR):
    """Each bus starts at 30%, and turns the kW that it is offered into those that it draws. Yields the rows by bus."""
    soc_pct = dict.fromkeys(draws, 30.0)
    for now in range(NOW, NOW + 60 * minutes, 300):
        for bus in draws:
            scheduler.take(request(bus, now, int(soc_pct[bus]), departure, arrival=NOW))
        rows = {row.vehicle_id: row for row in scheduler.plan(now)}
        for bus, row in rows.items():
            soc_pct[bus] += draws[bus](kw_now(row)) / 12 * EFFICIENCY * 100 / CAPACITY_KWH
        yield rows


def kw_now(row):
    return row.kw if row.start == row.issued else 0


def test_buses_that_follow_the_plan_are_ready_with_no_finding():
    plans = list(run(new_scheduler(), {"a": float, "b": float}, 230))
    assert {row.flags for rows in plans for row in rows.values()} == {""}
    assert plans[-1]["a"].needed_kwh < 4 and plans[-1]["a"].period_peak_kw == approx(2 * 150 / 0.93 / 3.75, rel=0.15)


def test_a_dead_chargers_power_goes_to_the_others_until_it_is_tried_again():
    scheduler = new_scheduler(site_limit_kw=60)
    plans = list(run(scheduler, {"dead": lambda kw: 0, "sound": float}, 230))
    found = next(index for index, rows in enumerate(plans) if "not_drawing" in rows["dead"].flags)
    assert all(kw_now(rows["dead"]) == 0 for rows in plans[found : found + 9])
    assert plans[found]["dead"].periods and plans[-1]["sound"].needed_kwh < 6
    assert scheduler.buses["dead"].charge_plan(plans[-1]["dead"]).valid_until == from_stamp(plans[-1]["dead"].issued)


@pytest.mark.parametrize(("came_s", "flags"), [(0, "not_drawing"), (1900, "")], ids=["it stayed", "it came back"])
def test_what_the_meter_found_outlasts_a_restart(came_s, flags):
    *_, before = run(new_scheduler(), {"dead": lambda kw: 0}, 30)
    assert before["dead"].flags == "not_drawing"
    scheduler = new_scheduler()
    scheduler.restore(before["dead"])
    scheduler.take(request("dead", NOW + 2000, 30, NOW + 4 * HOUR, arrival=NOW + came_s))
    [after] = scheduler.plan(NOW + 2000)
    assert (after.flags, after.start) == (flags, before["dead"].start if flags else after.issued)


@pytest.mark.parametrize("upset", ["none", "restarts", "sleeps"])
def test_a_bus_with_a_standing_alert_gets_nothing_from_the_first_plan_until_its_next_try(upset):
    scheduler, rows, offered_kw = new_scheduler(), [], []
    for step, now in enumerate(range(NOW, NOW + HOUR, 300)):
        if upset == "restarts":
            scheduler = new_scheduler()
            for row in rows:
                scheduler.restore(row)
        is_asleep = upset == "sleeps" and step % 2
        fields = {"state": "at_depot", "flags": "not_charging parked"} if is_asleep else {"flags": "not_charging"}
        scheduler.take(request("a", now, 30, NOW + 2 * HOUR, arrival=NOW, **fields))
        rows = scheduler.plan(now)
        assert "not_drawing" in rows[0].flags
        offered_kw.append(kw_now(rows[0]))
    assert offered_kw[:10] == approx([0] * 9 + [100])


def test_an_alert_stops_a_buss_power_at_once_and_its_clearing_gives_it_back():
    scheduler, seen = new_scheduler(), []
    for minute, flags in enumerate(["", "not_charging", ""]):
        scheduler.take(request("a", NOW + 60 * minute, 30, NOW + 4 * HOUR, flags=flags))
        [row] = scheduler.plan(NOW + 60 * minute)
        seen.append((kw_now(row) > 0, row.flags))
    assert seen == [(True, ""), (False, "not_drawing"), (True, "")]


def test_a_charger_that_ignores_its_profile_is_planned_around():
    *_, rows = run(new_scheduler(site_limit_kw=120), {"wild": lambda kw: 100, "sound": float}, 50, NOW + 9 * HOUR)
    assert "over_plan" in rows["wild"].flags and rows["wild"].metered_kw == approx(100, abs=20)
    assert kw_now(rows["sound"]) <= 120 - rows["wild"].metered_kw + 0.01 and rows["wild"].period_peak_kw > 90


def test_room_is_kept_for_a_bus_that_is_coming_and_none_is_given_to_one_unplugged_or_withdrawn():
    scheduler = new_scheduler(site_limit_kw=100, margin_s=0)
    scheduler.take(request("here", NOW, 30, NOW + 4 * HOUR))
    scheduler.take(request("coming", NOW, 30, NOW + 4 * HOUR, state="in_service", arrival=NOW + 2 * HOUR))
    scheduler.take(request("unplugged", NOW, 30, NOW + 2 * HOUR, state="at_depot"))
    scheduler.take(request("gone", NOW, 30, NOW + 4 * HOUR).withdrawn())
    assert not scheduler.take(request("bad", NOW, 30, None, expected_arrival="soon"))
    here, coming, unplugged, gone = scheduler.plan(NOW)
    assert (here.shortfall_kwh, coming.shortfall_kwh) == (0, 0) and coming.start >= as_stamp(NOW + 2 * HOUR)
    assert (kw_now(unplugged), unplugged.flags) == (0, "unplugged will_miss_target")
    assert (gone.periods, gone.flags) == ([], "withdrawn")


def test_a_silent_bus_is_charged_once_and_an_expired_request_to_the_maximum():
    scheduler = new_scheduler()
    scheduler.take(request("a", NOW, 30, NOW + 6 * HOUR, state="at_depot", flags="parked"))
    given_kwh = sum(kw_now(*scheduler.plan(now)) / 4 for now in range(NOW, NOW + 6 * HOUR, 900))
    assert given_kwh == approx(0.7 * CAPACITY_KWH / EFFICIENCY, abs=0.1)


def test_a_failed_solve_keeps_the_last_plan(monkeypatch):
    scheduler = new_scheduler()
    [rows] = run(scheduler, {"a": float, "b": float}, 5)
    monkeypatch.setattr(programme, "_TIME_LIMIT_S", 1e-12)
    assert scheduler.plan(NOW + 60) == [] and scheduler.buses["a"].schedule == rows["a"] and scheduler.failures


def test_live_it_follows_requests_and_keeps_the_peak_through_a_kill(site, tmp_path):
    def publish(minutes, soc_pct):
        one = request("a", NOW + 60 * minutes, soc_pct, NOW + 2 * HOUR)
        site.send([(b"a", msgspec.json.encode(one))], role="charging")
        wait_until(lambda: [row for row in site.values("schedule") if row["issued"] >= one.issued], "a plan")
        return site.values("schedule")[-1]

    site.send([(b"x", b"not a request")], role="charging")
    first = site.run("schedule", "--out", tmp_path / "plan")
    first.wait_for("Planning from")  # The data's clock runs from when a request is written.
    row = publish(0, 30)
    jsonschema.validate(row, json_schemas()["schedule"])
    assert row["kw"] == approx(150 / 0.93 / 1.75, abs=0.5)
    peak_kw = publish(30, 44)["period_peak_kw"]
    assert peak_kw == approx(row["kw"], abs=0.5)
    wait_until(lambda: site.values("summaries") and (tmp_path / "plan" / "ocpp16.jsonl").exists(), "the profiles")
    assert site.values("summaries")[0]["type"] == "ChargePlan"
    first.kill()
    site.run("schedule")
    row = publish(35, 46)
    assert row["period_peak_kw"] == peak_kw

"""Through each failure, the topics hold the embedded replay's trips, and each second exactly once.

`make failures` runs the long form.
"""

import json
import random
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pandas as pd
import pytest
from cluster import NEVER_SILENT, STEADY, Site, wait_until
from drives import as_dicts, replay, same_requests, same_segments

import wattline
from wattline.kafka.fetches import CONTROL_HEADER


@pytest.fixture(scope="module")
def long(request):
    return request.config.getoption("--long")


@pytest.fixture(scope="module")
def day(long):
    """1 Hz records of a fleet, in time order."""
    faults = [wattline.Fault("current_bias", bus=2)]
    records = wattline.simulate(buses=16 if long else 6, hours=3 if long else 1.1, seed=5, faults=faults)
    return records[::5].sort_values("time", kind="stable")


@pytest.fixture(scope="module")
def expected(day, model):
    return replay(day, model)


@contextmanager
def feeding(site, day, per_s=700):
    """Send the day while the block runs, with a third kept back to trickle for minutes, and the rest afterwards.

    The buses sign off at the end. A silence would end the look-ahead wherever it fell, and so move a few predictions.
    """
    records, producer, hurry = as_dicts(day), site.producer(), threading.Event()
    site.environment |= NEVER_SILENT

    def feed():
        sent = 0
        while sent < len(records) and not hurry.wait(0.1):
            count = min(max((2 * len(records) // 3 - sent) // 50, 2), per_s // 10)
            site.send(records[sent : sent + count], producer)
            sent += count
        site.send(records[sent:], producer)
        for bus in day.vehicle_id.unique():
            value = json.dumps({"sign_off": bus}).encode()
            producer.send(site.kafka.topic("telemetry"), value, bus.encode(), [(CONTROL_HEADER, b"")]).get()

    with ThreadPoolExecutor() as pool:
        sending = pool.submit(feed)
        try:
            yield
        finally:
            hurry.set()
        sending.result()


def assert_exact(site, expected):
    wait_until(lambda: same_segments(site.latest("trips", "stops"), expected), "the replay's trips")
    revisions = {}
    for segment in site.values("trips") + site.values("stops"):
        assert segment["revision"] == revisions.get(segment["trip_id"], 0) + 1
        revisions[segment["trip_id"]] = segment["revision"]
    columns = ["vehicle_id", "trip_id", "predicted_kw", "adapted_kw"]
    published, replayed = (
        frame.sort_values(["vehicle_id", "time"])[columns].to_numpy().tolist()
        for frame in (pd.DataFrame(site.values("power")), expected.power)
    )
    assert published == replayed

    wait_until(lambda: same_requests(site.values("charging"), expected), "the replay's charging requests")
    for vehicle in expected.charging.vehicle_id:
        own = [request["revision"] for request in site.values("charging") if request["vehicle_id"] == vehicle]
        assert own == list(range(1, len(own) + 1))

    def meter_alarms():
        return [(alarm["vehicle_id"], alarm["event"]) for alarm in site.values("drift") if alarm["kind"] == "gain"]

    assert wait_until(meter_alarms, "the alarm") == [("bus-02", "raised")]


def working(worker):
    wait_until(lambda: worker.metric('wattline_published_total{topic="power"}'), "the worker to publish")
    return worker


def test_kill_9_at_random_moments(site, model, day, expected, long):
    dice = random.Random(1)
    with feeding(site, day):
        for kill in range(20 if long else 4):
            # Checkpoints in every transaction, or so seldom that recovery has much to run again.
            worker = site.worker(model, WATTLINE_WORKER__CHECKPOINT_EVERY_S=("0.01", "2", "60")[kill % 3])
            if kill % 4 == 3:
                worker.wait_for("Assigned partitions")
                time.sleep(dice.uniform(0, 0.4))
            else:
                working(worker)
                time.sleep(dice.uniform(0, 2.5))
            worker.kill()
    site.worker(model)
    assert_exact(site, expected)


def test_workers_join_and_leave_under_load(site, model, day, expected, long):
    with feeding(site, day):
        workers = [working(site.worker(model))]
        for _ in range(4 if long else 1):
            workers += [site.worker(model), site.worker(model)]
            for newcomer in workers[1:]:
                working(newcomer)
            workers.pop(0).terminate()
            time.sleep(1)
            workers.pop(0).kill()
    assert_exact(site, expected)


def test_a_frozen_worker_wakes_after_another_took_over(site, model, day, expected, long):
    with feeding(site, day):
        workers = [working(site.worker(model, WATTLINE_WORKER__CHECKPOINT_EVERY_S="0.01"))]
        for _ in range(4 if long else 1):
            workers[-1].send_signal(signal.SIGSTOP)
            for other in workers[:-1]:
                other.kill()
            workers.append(working(site.worker(model, **STEADY)))
            time.sleep(1)
            workers[-2].send_signal(signal.SIGCONT)
            time.sleep(4)
            assert workers[-2].poll() is None
            assert workers[-1].metric("wattline_recoveries_total") == 0, "the frozen worker fenced the rightful owner"
        for worker in workers:
            worker.kill()
        working(site.worker(model))
    assert_exact(site, expected)


def test_the_broker_restarts_in_mid_stream(own_broker, tmp_path, model, day, expected, long):
    with Site(own_broker.address, tmp_path) as site:
        with feeding(site, day):
            worker = working(site.worker(model))
            for _ in range(3 if long else 1):
                time.sleep(1)
                own_broker.__exit__()
                wait_until(lambda: worker.get("/health")[0] == 503, "the health check to notice")
                own_broker.__enter__()
                wait_until(lambda: worker.get("/health")[0] == 200, "the worker to recover")
        assert_exact(site, expected)


def test_sigterm_ends_a_worker_whose_broker_is_away(own_broker, tmp_path, model, day):
    with Site(own_broker.address, tmp_path) as site:
        site.send(as_dicts(day[:1000]))
        worker = working(site.worker(model))
        own_broker.__exit__()
        try:
            time.sleep(2)
            worker.terminate()
            assert worker.wait(30) == 0
            assert len(worker.log.splitlines()) < 300
        finally:
            own_broker.__enter__()


def test_the_producer_is_killed_and_run_again_from_the_start(site, model, day, expected, tmp_path, long):
    day.to_parquet(tmp_path / "day.parquet")
    worker = site.worker(model, **NEVER_SILENT, **STEADY)
    worker.wait_for("(?s)(Serving.*){5}")
    for attempt in range(1, 4 if long else 2):
        producer = site.run("produce", tmp_path / "day.parquet", "--speed", "200")
        wait_until(lambda at=attempt: worker.metric('wattline_records_total{outcome="used"}') > 4000 * at, "records")
        assert producer.poll() is None
        producer.kill()
    assert site.run("produce", tmp_path / "day.parquet", "--speed", "max").wait() == 0
    assert_exact(site, expected)
    assert worker.metric('wattline_records_total{outcome="duplicate"}') > 3000


def test_duplicates_disorder_and_junk_are_mixed_in(site, model, day, expected):
    dice, messages, junk = random.Random(2), [], 0
    for record in sorted(as_dicts(day), key=lambda record: record["time"] + dice.uniform(0, 5)):
        messages += [record] * dice.choice([1, 1, 1, 2])
        if dice.random() < 0.002:
            junk += 1
            messages.append((record["vehicle_id"].encode(), dice.choice([b"{", dice.randbytes(50), b"9" * 500_000])))
    site.send(messages)
    site.worker(model)
    assert_exact(site, expected)
    assert len(site.values("rejected")) == junk

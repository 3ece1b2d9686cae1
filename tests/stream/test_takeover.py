"""One worker takes over from another in mid-trip, on Apache Kafka."""

import io
import json
import subprocess
import sys
import tarfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pandas as pd
import pytest
from cluster import NEVER_SILENT, STEADY, wait_until
from drives import ROOT, as_dicts, leg, replay, same_requests, same_segments
from kafka import KafkaProducer
from kafka.errors import KafkaError
from pytest import approx

RELEASES = ["230f457"]
SELDOM = {"WATTLINE_WORKER__CHECKPOINT_EVERY_S": "1e9"} | NEVER_SILENT


def published(site, rows):
    wait_until(lambda: len(site.messages("power")) >= rows, f"{rows} rows of power")


def offsets(site):
    """The last record of the partition that has got furthest."""
    records = [json.loads(message.value) for message in site.messages("state") if message.key == b"progress"]
    return max(reversed(records), key=lambda record: record["published"])


def assert_trips_are_sums_of_rows(site, seconds):
    published(site, seconds)
    wait_until(lambda: all(one["closed"] for one in site.latest("trips", "stops").values()), "the trips to close")
    power = pd.DataFrame(site.values("power"))
    assert len(power) == power.time.nunique() == seconds
    power["energy_kw"] = power.measured_kw.astype(float).fillna(power.adapted_kw)
    for trip_id, trip in site.latest("trips", "stops").items():
        rows = power[power.trip_id == trip_id]
        for name in ("predicted", "physics", "energy"):
            assert trip[f"{name}_kwh"] == approx((rows[f"{name}_kw"] * rows.dt_s).sum() / 3600, abs=1e-7)
    assert set(power.trip_id) == site.latest("trips", "stops").keys()


@pytest.fixture(scope="module", params=RELEASES)
def release(request, tmp_path_factory):
    """The command that runs a released version, from the repository's history."""
    folder = tmp_path_factory.mktemp("release")
    archive = subprocess.run(["git", "archive", request.param, "wattline"], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"the repository's history does not reach commit {request.param}")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    return [sys.executable, "-c", f"import sys; sys.path.insert(0, {str(folder)!r}); import wattline.__main__"]


@pytest.mark.parametrize("ending", ["terminate", "kill"])
def test_todays_worker_takes_over_from_a_released_one(site, release, unseen, ending):
    model, records = ROOT / "tests" / "stored" / "format-1" / "bundle", as_dicts(unseen[:9000:5])
    old = site.spawn(*release, "worker", "--model", model, **NEVER_SILENT)
    site.send(records[:600])
    wait_until(lambda: site.messages("power") and offsets(site)["checkpointed"] >= 600, "a checkpoint")
    site.send(records[600:1000])
    published(site, 990)
    getattr(old, ending)()
    old.wait(30)
    assert offsets(site)["format"] == 1 and not any(trip["closed"] for trip in site.values("trips"))

    site.send(records[1000:])
    site.worker(model)
    expected = replay(records, model)
    # The released worker took distance from speed alone, and learnt capacity only from whole trips.
    wait_until(lambda: same_segments(site.latest("trips", "stops"), expected, km=0.1), "the replay's trips")
    assert_trips_are_sums_of_rows(site, len(records))
    fields = "soc_pct", "energy_used_kwh"
    wait_until(lambda: same_requests(site.values("charging"), expected, fields), "the replay's request")
    assert [one["revision"] for one in site.values("charging")] == list(range(1, len(site.values("charging")) + 1))
    assert not site.values("rejected")


def test_trips_are_the_sums_of_their_rows_under_another_bundle_and_other_settings(site, model):
    def drive(start, seconds):
        """With a stop of two minutes in every five, and a meter that is blank for a while."""
        records = leg(start, seconds, speed_kmh=lambda time: 36.0 * (time % 300 < 180))
        return [one | {"power_kw": None} if one["time"] % 300 < 40 else one for one in records]

    first = site.worker(model, **SELDOM)
    first.wait_for("(?s)(Serving.*){5}")
    wait_until(lambda: len({one.partition for one in site.messages("state")}) == 4, "the first checkpoints")
    site.send(drive(0, 900))
    published(site, 890)
    first.kill()
    assert offsets(site)["checkpointed"] < offsets(site)["published"] - 800

    site.run("worker", WATTLINE_TRIPS__STANDSTILL_S="30", WATTLINE_ALIGNMENT__DISORDER_S="60")
    site.send(drive(900, 600))
    assert_trips_are_sums_of_rows(site, 1500)
    assert len({row["model"] for row in site.values("power")}) == 2
    assert len(site.latest("trips")) == 3


def test_a_rebalance_writes_a_checkpoint(site, model):
    site.environment |= STEADY
    first = site.worker(model, **SELDOM)
    first.wait_for("(?s)(Serving.*){5}")
    wait_until(lambda: len({one.partition for one in site.messages("state")}) == 4, "the first checkpoints")
    site.send(leg(0, 500))
    published(site, 490)
    assert offsets(site)["checkpointed"] < 400
    site.worker(model, **SELDOM).wait_for("Assigned partitions")
    records = [json.loads(message.value) for message in site.messages("state") if message.key == b"progress"]
    assert any(record["format"] == 2 and record["checkpointed"] >= 500 for record in records)
    assert first.metric("wattline_recoveries_total") == 0


def test_a_partition_that_keeps_failing_does_not_stall_the_others(site, model):
    """Partition 0 is fenced over and over, as a second deployment with the same prefix would do."""
    enough, producer = threading.Event(), site.producer()

    def fence():
        while not enough.is_set():
            options = {"bootstrap_servers": site.kafka.broker, "transactional_id": f"{site.kafka.prefix}-telemetry-0"}
            with closing(KafkaProducer(**options)) as rival, suppress(KafkaError):
                rival.init_transactions()
            enough.wait(0.1)

    def send(partition, records):
        for record in records:
            key, value = record["vehicle_id"].encode(), json.dumps(record | {"padding": "x" * 20_000}).encode()
            producer.send(site.kafka.topic("telemetry"), value, key, partition=partition)
        producer.flush()

    def closed():
        return {one["vehicle_id"]: one["measured_kwh"] for one in site.latest("trips").values() if one["closed"]}

    worker = site.worker(model)
    worker.wait_for("(?s)(Serving.*){5}")
    with ThreadPoolExecutor() as pool:
        pool.submit(fence)
        try:
            worker.wait_for("starts again")
            send(0, leg(0, 2000, vehicle="stuck"))
            send(1, leg(0, 100, vehicle="free"))
            wait_until(lambda: closed().get("free") == approx(1), "the other partition's trip")
            assert closed().get("stuck") != approx(20)
        finally:
            enough.set()
    wait_until(lambda: closed().get("stuck") == approx(20), "the failing partition to catch up")

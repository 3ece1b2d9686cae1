"""The producer and the worker, on Apache Kafka."""

import json
import shutil
import signal
import time
from contextlib import closing

import jsonschema
import pandas as pd
import pytest
from cluster import STEADY, accepts, wait_until
from drives import leg, replay, same_segments
from kafka import KafkaAdminClient
from pytest import approx

import wattline
from wattline.schemas.registry import json_schemas


def closed_trip(site, kwh):
    def found():
        return [
            trip for trip in site.latest("trips").values() if trip["closed"] and trip["measured_kwh"] == approx(kwh)
        ]

    return wait_until(found, f"a closed trip of {kwh} kWh")[0]


def test_a_real_mission_gives_the_embedded_replays_trips(site, missions, ztbus_model):
    """With the default settings."""
    site.environment = {name: value for name, value in site.environment.items() if "KAFKA" in name}
    site.worker(ztbus_model)
    assert site.run("produce", missions[1], "--speed", "max").wait() == 0
    expected = wattline.replay(missions[1], ztbus_model)
    wait_until(lambda: same_segments(site.latest("trips", "stops"), expected), "the replay's trips")

    power = pd.DataFrame(site.values("power"))
    assert list(power.columns) == list(expected.power.columns)
    for column in ("measured_kw", "predicted_kw", "adapted_kw", "trip_id"):
        assert list(power[column]) == list(expected.power[column])
    wait_until(lambda: approx(78.02, abs=0.005) in [one["energy_used_kwh"] for one in site.values("charging")], "SOC")
    for role in ("power", "trips", "stops", "charging"):
        jsonschema.validate(site.values(role)[-1], json_schemas()[role])


def test_produce_sends_one_keyed_record_a_second_at_the_pace_asked_for(site, tmp_path):
    records = leg(0, 40, step=0.2, vehicle="a") + leg(0, 40, step=0.2, vehicle="b") + leg(9000, 2, vehicle="b")
    (tmp_path / "bus.csv").write_text(pd.DataFrame(records).to_csv(index=False) + "a,soon,1,1\n")
    assert site.run("produce", tmp_path / "bus.csv", "--speed", "10").exit_status() == 0
    sent = [message for message in site.messages("telemetry") if message.key == b"a" and not message.headers]
    assert [json.loads(message.value) for message in sent] == leg(0, 40, vehicle="a")
    assert sent[-1].timestamp - sent[0].timestamp >= 1500  # Of 3900 ms, less the first one's wait to connect.
    assert [rejection["reason"] for rejection in site.values("rejected")] == ["bad_time"]


def test_a_corrupt_message_is_rejected_and_a_silent_bus_has_its_trip_closed(site, model):
    worker = site.worker(model, **STEADY)
    unkeyed, tombstone = (None, json.dumps(leg(500, 1)[0]).encode()), (b"bus", None)
    site.send([*leg(0, 100), (b"bus", b"{oops"), (b"bus", b"0" * 200_000), unkeyed, tombstone, *leg(100, 100)])
    closed_trip(site, 2)
    wait_until(lambda: worker.metric("wattline_rejected_total") == len(site.values("rejected")) == 4, "the rejections")
    rejected = site.values("rejected")
    assert sorted(rejection["reason"] for rejection in rejected) == [
        "malformed",
        "malformed",
        "no_key",
        "oversized",
    ]
    [corrupt] = [rejection for rejection in rejected if rejection["record"] == "{oops"]
    jsonschema.validate(corrupt, json_schemas()["rejected"])
    [original] = [message for message in site.messages("telemetry") if message.value == b"{oops"]
    assert (corrupt["source"], corrupt["position"]) == (
        f"{original.topic}[{original.partition}]",
        original.offset,
    )

    assert worker.get("/health")[0] == 200
    assert worker.metric('wattline_rejected_total{reason="malformed"}') == 2
    assert worker.metric('wattline_records_total{outcome="used"}') == 200
    assert "http://127.0.0.1:" in worker.log
    assert not accepts(6066)


def test_sigterm_checkpoints_and_late_data_revises_the_trip_afterwards(site, model):
    first = site.worker(model, WATTLINE_WORKER__CHECKPOINT_EVERY_S="3600")
    site.send(leg(0, 100) + leg(300, 100) + leg(5 * 3600, 50))
    before = closed_trip(site, 2)
    first.terminate()
    assert first.wait(20) == 0
    progress = [json.loads(message.value) for message in site.messages("state") if message.key == b"progress"]
    assert max(one["checkpointed"] for one in progress) >= 250

    site.worker(model)
    site.send(leg(100, 200) + leg(-30 * 3600, 1))
    assert closed_trip(site, 4)["trip_id"] == before["trip_id"]
    assert [one["reason"] for one in wait_until(lambda: site.values("rejected"), "a rejection")] == ["wild_time"]


def test_a_new_bundle_is_taken_up_and_a_damaged_one_is_not(site, model, bundle, tmp_path):
    folder = shutil.copytree(model, tmp_path / "model")
    worker = site.worker(folder)
    site.send(leg(0, 100))
    closed_trip(site, 1)
    (folder / "manifest.json").write_text("{")
    worker.wait_for("Keeping the models in use")
    shutil.rmtree(folder)
    wattline.Bundle.untrained().save(folder)
    worker.wait_for("Now scoring with untrained")
    site.send(leg(100, 100))
    closed_trip(site, 2)
    assert [row["model"] for row in site.values("power")] == [bundle.id] * 100 + ["untrained"] * 100


def test_topics_can_be_named_and_sized(site, model):
    site.kafka = site.kafka.model_copy(update={"partitions": 1, "topics": {"trips": f"{site.kafka.prefix}-own"}})
    worker = site.worker(model, WATTLINE_KAFKA__PARTITIONS="1", WATTLINE_KAFKA__TOPICS__TRIPS=site.kafka.topic("trips"))
    worker.wait_for(r"Assigned partitions: \S+summaries\[0\], \S+telemetry\[0\]\n")
    site.send(leg(0, 100))
    assert closed_trip(site, 1)["predicted_kwh"] == replay(leg(0, 100), model).trips.predicted_kwh[0]


@pytest.mark.parametrize("also", [[], ["state"]])
def test_a_changed_partition_count_is_refused(site, model, also):
    first = site.worker(model)
    site.send(leg(0, 100))
    closed_trip(site, 1)
    first.send_signal(signal.SIGINT)
    assert first.wait(20) == 0
    with closing(KafkaAdminClient(bootstrap_servers=site.kafka.broker)) as admin:
        admin.create_partitions({site.kafka.topic(role): 9 for role in ["telemetry", *also]})
    second = site.worker(model)
    assert second.exit_status() == 2
    assert "has 9 partitions" in second.log and "Traceback" not in second.log


def test_state_from_a_newer_version_is_refused(site, model):
    site.producer().send(site.kafka.topic("state"), b'{"format": 99}', b"progress", partition=0).get(30)
    worker = site.worker(model)
    assert worker.exit_status() == 2
    assert "format 99" in worker.log


def test_a_recreated_topic_is_noticed_by_a_running_worker_and_by_the_next(site, model):
    first = site.worker(model)
    site.send(leg(0, 100))
    closed_trip(site, 1)
    with closing(KafkaAdminClient(bootstrap_servers=site.kafka.broker)) as admin:
        admin.delete_topics([site.kafka.topic("telemetry")])
    assert first.exit_status() == 2
    site.send(leg(100, 500))
    second = site.worker(model)
    assert second.exit_status() == 2
    assert "deleted and made again" in first.log and "deleted and made again" in second.log


def test_input_from_aborted_transactions_is_not_counted(site, model):
    upstream = site.producer(transactional_id=f"{site.kafka.prefix}-upstream")
    upstream.init_transactions()
    site.worker(model).wait_for("Serving")
    for start in range(0, 300, 50):
        upstream.begin_transaction()
        site.send(leg(start, 50, power_kw=999.0), upstream)
        upstream.abort_transaction()
        upstream.begin_transaction()
        site.send(leg(start, 50), upstream)
        upstream.commit_transaction()
        time.sleep(0.2)
    assert closed_trip(site, 3)["coverage"] == 1


def test_produce_fails_with_the_cure_if_the_worker_cannot_use_a_backfill(site, model, tmp_path):
    def produce(records):
        pd.DataFrame(records).to_csv(tmp_path / "bus.csv", index=False)
        process = site.run("produce", tmp_path / "bus.csv", "--speed", "max")
        return process.exit_status(), process.log

    site.worker(model, WATTLINE_WORKER__CHECKPOINT_EVERY_S="1e9", **STEADY).wait_for("Serving")
    assert produce(leg(0, 100) + leg(200, 100) + leg(9 * 86_400, 100))[0] == 0
    assert produce(leg(-50 * 86_400, 700))[0] == 0
    assert approx(7) in [trip["measured_kwh"] for trip in site.latest("trips").values()]
    status, log = produce(leg(100, 100))
    assert status == 2 and "refused 100 of 100 seconds as too_late" in log and "wattline replay" in log

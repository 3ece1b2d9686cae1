"""The bridges' queue, into Apache Kafka: no one sender stalls it, or floods the topic of rejections."""

import threading

import pytest
from aiokafka.errors import TopicAuthorizationFailedError
from cluster import wait_until
from drives import T0

from wattline import Settings
from wattline.kafka.connection import NotAuthorisedError, admin_client
from wattline.kafka.producer import Producer
from wattline.producers.bridges import send_queue
from wattline.producers.bridges.send_queue import SendQueue
from wattline.producers.bridges.throttling import MAX_LISTED, RejectionThrottle
from wattline.schemas.rejections import Rejection


def readings(vehicle, count, **signals):
    return [{"vehicle_id": vehicle, "time": T0 + second, **signals} for second in range(count)]


def junk(source):
    return Rejection(reason="malformed", detail="junk", source=source, position=1)


def test_what_kafka_will_never_take_is_rejected_and_the_rest_arrives(site):
    topic = {"num_partitions": 1, "replication_factor": 1, "configs": {"max.message.bytes": "1500"}}
    with admin_client(site.kafka) as admin:
        admin.create_topics({site.kafka.topic("telemetry"): topic})
    # Past the broker's limit alone, past the client's own, and past the broker's only when packed.
    refused = readings("long", 1, route_id="r" * 2000) + readings("huge", 1, route_id="r" * 2_000_000)
    with SendQueue(Settings(kafka=site.kafka)) as queue:
        queue.submit(refused + readings("bus", 60, soc_pct=50)).result(30)
    assert sorted(site.records(), key=lambda record: record["time"]) == readings("bus", 60, soc_pct=50)
    rejected = sorted((one["vehicle_id"], one["reason"]) for one in site.values("rejected"))
    assert rejected == [("huge", "oversized"), ("long", "oversized")]


def test_a_flood_of_rejections_is_counted_and_hides_no_other_senders(site, monkeypatch):
    monkeypatch.setattr(send_queue, "PERIOD_S", 0.5)
    with SendQueue(Settings(kafka=site.kafka)) as queue:
        queue.submit([junk("noisy")] * 50_000 + [junk("quiet")])
        wait_until(lambda: len(site.values("rejected")) == 102, "the count")
    details = [(one["source"], one["detail"].split()[0]) for one in site.values("rejected")]
    assert sorted(details) == [("noisy", "49900"), *[("noisy", "junk")] * 100, ("quiet", "junk")]


def test_a_sender_that_keeps_changing_its_name_is_throttled_too():
    throttle = RejectionThrottle()
    assert sum(throttle.admit(junk(str(number))) for number in range(MAX_LISTED + 500)) == MAX_LISTED
    assert [(one.source, one.detail.split()[0]) for one in throttle.end_period()] == [("other sources", "500")]
    assert throttle.admit(junk("0")) and not throttle.end_period()


def test_refused_access_ends_the_bridge_with_nothing_acknowledged(site, monkeypatch):
    def refuse(*_, **__):
        raise TopicAuthorizationFailedError

    monkeypatch.setattr(Producer, "send", refuse)
    failed = threading.Event()
    with pytest.raises(NotAuthorisedError), SendQueue(Settings(kafka=site.kafka), on_failure=failed.set) as queue:
        done = queue.submit(readings("bus", 1))
        assert failed.wait(60)
    assert not done.done()

"""Topics on Apache Kafka: made as the registry says, and corrected or refused where something else made them."""

from contextlib import closing

import pytest
from cluster import STEADY, Broker, Site, wait_until
from drives import leg
from kafka import KafkaAdminClient, KafkaConsumer
from kafka.admin import ConfigResource

from wattline import WattlineError
from wattline.kafka import topics
from wattline.kafka.topic_checks import prepare_topics


@pytest.fixture
def admin(site):
    with closing(KafkaAdminClient(bootstrap_servers=site.kafka.broker)) as admin:
        yield admin


def setting(admin, site, role, name):
    topic = site.kafka.topic(role)
    return admin.describe_configs([ConfigResource("TOPIC", topic)], config_filter="all")["topic"][topic][name]["value"]


def create(admin, site, role, partitions=4, **configs):
    admin.create_topics({site.kafka.topic(role): {"num_partitions": partitions, "replication_factor": 1, **configs}})
    wait_until(lambda: site.kafka.topic(role) in admin.list_topics(), "the topic")


def test_topics_that_a_consumer_caused_to_be_made_get_their_guarantees(site, admin, model):
    names = [site.kafka.topic(role) for role in topics.required_settings()]
    with closing(KafkaConsumer(*names, bootstrap_servers=site.kafka.broker)) as consumer:
        wait_until(lambda: consumer.poll(100) or set(names) <= set(admin.list_topics()), "Kafka to make them")
    assert setting(admin, site, "state", "cleanup.policy") == "delete"
    site.worker(model).wait_for("Serving")
    for role in ("state", "fleet_state", "trips", "stops", "charging"):
        assert setting(admin, site, role, "cleanup.policy") == "compact"
    assert setting(admin, site, "drift", "retention.ms") == "-1"

    # The summaries have four partitions now, and those of every bus must still reach the one fleet stage.
    buses = {f"bus-{number}" for number in range(12)}
    site.send([record for bus in buses for record in leg(0, 60, vehicle=bus)])
    wait_until(lambda: {request["vehicle_id"] for request in site.values("charging")} == buses, "every request")


@pytest.mark.parametrize(
    ("role", "configs", "cure"),
    [
        ("state", {"cleanup.policy": "compact,delete"}, "cleanup.policy=compact"),
        ("power", {"cleanup.policy": "compact"}, "cleanup.policy=delete"),
        ("drift", {"retention.ms": "1000"}, "retention.ms=-1"),
    ],
)
def test_a_setting_that_somebody_chose_is_refused_with_the_command_that_corrects_it(site, admin, role, configs, cure):
    create(admin, site, role, configs=configs)
    with pytest.raises(WattlineError, match=f"--alter --topic {site.kafka.topic(role)} --add-config {cure}$"):
        prepare_topics(site.kafka)
    assert {name: setting(admin, site, role, name) for name in configs} == configs


def test_an_empty_state_topic_grows_to_match_the_telemetry(site, admin):
    create(admin, site, "state", partitions=1)
    prepare_topics(site.kafka)
    wait_until(lambda: site.create_topics()["state"].partitions == 4, "the new partitions")


def test_topics_are_made_without_tuning_that_the_cluster_refuses(site, admin, monkeypatch):
    monkeypatch.setattr(topics, "_STATE_TUNING", {"segment.bytes": "1"})
    prepare_topics(site.kafka)
    assert setting(admin, site, "state", "cleanup.policy") == "compact"


def test_a_mistyped_role_is_refused(site):
    with pytest.raises(WattlineError, match="Did you mean 'trips'"):
        topics.ensure_topics(site.kafka.model_copy(update={"topics": {"trip": "ours"}}), [])


def test_a_first_start_on_a_new_cluster_logs_no_error(tmp_path, model):
    with Broker(tmp_path) as broker, Site(broker.address, tmp_path) as site:
        worker = site.worker(model, **STEADY)
        worker.wait_for("(?s)(Serving.*){5}")
        site.send(leg(0, 100))
        wait_until(lambda: site.values("charging"), "a request")
        worker.terminate()
        assert worker.wait(30) == 0
        assert "ERROR" not in worker.log and "WARNING" not in worker.log

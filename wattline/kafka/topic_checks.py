"""Checking topics that something else made, as Kafka itself does when a consumer asks for one that is missing."""

import logging
from collections.abc import Mapping
from typing import Any

from kafka import TopicPartition
from kafka.admin import ConfigResource, OffsetSpec

from wattline.config import Kafka
from wattline.errors import WattlineError
from wattline.kafka.connection import NotAuthorisedError, admin_client
from wattline.kafka.topics import STATE_OF, Topic, ensure_topics, required_settings

log = logging.getLogger(__name__)


def prepare_topics(kafka: Kafka) -> dict[str, Topic]:
    """Make every topic fit for a worker, and describe them by role.

    A setting that a topic only inherits from the cluster is corrected. One that somebody set on the topic, or that
    this login may not change, raises a `WattlineError` with the command that corrects it.
    """
    required = required_settings()
    topics = ensure_topics(kafka, required)
    with admin_client(kafka) as admin:
        resources = [ConfigResource("TOPIC", kafka.topic(role)) for role in required]
        described = admin.describe_configs(resources, config_filter="all")["topic"]
        for role, wanted in required.items():
            _correct_settings(admin, kafka, kafka.topic(role), described[kafka.topic(role)], wanted)
        telemetry, state = topics["telemetry"], topics["state"]
        if state.partitions < telemetry.partitions:
            if not _is_empty(admin, kafka.topic("state"), state.partitions):
                check_unchanged(kafka, telemetry, telemetry._replace(partitions=state.partitions))
            admin.create_partitions({kafka.topic("state"): telemetry.partitions})
            topics["state"] = state._replace(partitions=telemetry.partitions)
    return topics


def check_access(kafka: Kafka) -> None:
    """Raise `NotAuthorisedError` if a worker may not use a topic. In a transaction, aiokafka does not say so."""
    with admin_client(kafka) as admin:
        allowed = {topic["name"]: topic.get("authorized_operations") for topic in admin.describe_topics()}
    for role in required_settings():
        needed = {"WRITE", "READ"} if role in (*STATE_OF, *STATE_OF.values(), "power") else {"WRITE"}
        # Some clusters do not say what is allowed.
        if needed - set(allowed.get(kafka.topic(role)) or needed):
            raise NotAuthorisedError(kafka, f"a topic, {kafka.topic(role)}")


def check_unchanged(kafka: Kafka, now: Topic, before: Topic, role: str = "telemetry") -> None:
    """Raise `WattlineError` if the input topic of this `role` is not `now` the one that its state was made from."""
    topic, state = kafka.topic(role), kafka.topic(STATE_OF[role])
    if now.partitions != before.partitions:
        raise WattlineError(
            f"{topic} has {now.partitions} partitions, but {state} was made for {before.partitions}, so "
            "vehicles would be parted from their state. Move producers and workers to a new kafka.prefix."
        )
    if now.id != before.id:
        raise WattlineError(
            f"{topic} was deleted and made again, so the offsets in {state} mean nothing. Delete that too."
        )


def _correct_settings(admin: Any, kafka: Kafka, name: str, found: dict[str, Any], wanted: Mapping[str, str]) -> None:
    if not found:
        log.warning("%s: this login may not see its settings. They must include %s.", name, _spelt(wanted))
        return
    wrong = {setting: value for setting, value in wanted.items() if found[setting]["value"] != value}
    if not wrong:
        return
    if all(found[setting]["config_source"] != "DYNAMIC_TOPIC_CONFIG" for setting in wrong):
        change = ConfigResource("TOPIC", name, wrong)
        if admin.alter_configs([change], raise_on_unknown=False)["topic"][name] == "OK":
            log.info("%s was made with the cluster's defaults, and now has %s", name, _spelt(wrong))
            return
    raise WattlineError(
        f"{name} has {_spelt({setting: found[setting]['value'] for setting in wrong})}, which breaks its guarantees. "
        f"Run: kafka-configs.sh --bootstrap-server {kafka.broker} --alter --topic {name} --add-config {_spelt(wrong)}"
    )


def _spelt(settings: Mapping[str, str]) -> str:
    return ",".join(f"{setting}={value}" for setting, value in settings.items())


def _is_empty(admin: Any, name: str, partitions: int) -> bool:
    ends = admin.list_partition_offsets(
        {TopicPartition(name, number): OffsetSpec.LATEST for number in range(partitions)}
    )
    return not any(end.offset for end in ends.values())

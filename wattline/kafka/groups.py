"""Asking the cluster about the workers' consumer group."""

import time

from kafka.errors import KafkaError

from wattline.config import Kafka
from wattline.kafka.connection import TIMEOUT_S, admin_client


def wait_for_coordinators(kafka: Kafka) -> None:
    """A new cluster sets up its coordinators when first asked for them, and aiokafka would log the wait as an error."""
    deadline = time.monotonic() + 3 * TIMEOUT_S
    with admin_client(kafka) as admin:
        for describe, name in (
            (admin.describe_groups, kafka.prefix),
            (admin.describe_transactions, transactional_id(kafka, "telemetry", 0)),
        ):
            while time.monotonic() < deadline:
                try:
                    describe([name])
                except KafkaError as error:
                    if error.retriable:
                        time.sleep(0.1)
                        continue
                break


def transactional_id(kafka: Kafka, role: str, partition: int) -> str:
    """The id under which whoever owns this partition of the input topic of this `role` writes."""
    return f"{kafka.prefix}-{role}-{partition}"


def is_assigned(kafka: Kafka, client_id: str, topic: str, partition: int) -> bool:
    """Whether the group's coordinator now gives this partition of `topic` to the member with this `client_id`."""
    with admin_client(kafka) as admin:
        group = admin.describe_groups([kafka.prefix])[kafka.prefix]
    return any(
        entry["topic"] == topic and partition in entry["partitions"]
        for member in group["members"]
        if member["client_id"] == client_id and member["member_assignment"]
        for entry in member["member_assignment"]["assigned_partitions"]
    )

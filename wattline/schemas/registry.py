"""The registry of outputs. Topics, files, DataFrames and JSON Schemas are all made from it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import msgspec

from wattline.schemas.alerts import Alert
from wattline.schemas.days import Day
from wattline.schemas.drift import Drift
from wattline.schemas.power import Power
from wattline.schemas.rejections import Rejection
from wattline.schemas.requests import Request
from wattline.schemas.schedule import BusSchedule
from wattline.schemas.segments import Segment, Session

COMPACTED = {"cleanup.policy": "compact"}
NEVER_EXPIRES = {"cleanup.policy": "delete", "retention.ms": "-1"}
KEEPS_EVERY_MESSAGE = {"cleanup.policy": "delete"}


@dataclass(frozen=True)
class Output:
    """One kind of published row, and where it goes."""

    name: str
    """Of its topic, after the prefix, and of its DataFrame."""
    row_type: type[msgspec.Struct]
    file: str
    """In a replay's folder. It ends in .parquet, .csv or .jsonl."""
    key: str = "vehicle_id"
    """The field that keys its messages."""
    topic: Mapping[str, str] | None = field(default_factory=KEEPS_EVERY_MESSAGE.copy)
    """The Kafka settings that its guarantees rest on, or None if it has no topic."""
    order: tuple[str, ...] = ("vehicle_id",)
    """The fields that a file of last revisions is sorted by."""
    is_from_engine: bool = True
    """If not, a consumer of the other outputs makes it, and a replay has no file or DataFrame of it."""

    @property
    def is_revised(self) -> bool:
        """Whether a row replaces the earlier ones with its key."""
        return self.topic == COMPACTED


OUTPUTS = {
    output.name: output
    for output in (
        Output("power", Power, "power.parquet"),
        Output("trips", Segment, "trips.csv", "trip_id", COMPACTED, ("vehicle_id", "start")),
        Output("stops", Segment, "stops.csv", "trip_id", COMPACTED, ("vehicle_id", "start")),
        Output("sessions", Session, "sessions.csv", "session_id", topic=None),
        # An alarm is raised once, and may stay in force for months.
        Output("drift", Drift, "drift.jsonl", topic=NEVER_EXPIRES),
        Output("alerts", Alert, "alerts.jsonl", topic=NEVER_EXPIRES),
        Output("charging", Request, "charging.jsonl", topic=COMPACTED),
        Output("rejected", Rejection, "rejected.jsonl"),
        Output("schedule", BusSchedule, "schedule.jsonl", topic=COMPACTED, is_from_engine=False),
    )
}


def engine_outputs() -> dict[str, Output]:
    """The outputs that a replay gives, by name."""
    return {name: output for name, output in OUTPUTS.items() if output.is_from_engine}


def json_schemas() -> dict[str, dict[str, Any]]:
    """The JSON Schema of each output's rows, by its name, and of the report's `days`."""
    types = {name: output.row_type for name, output in OUTPUTS.items()} | {"days": Day}
    return {name: msgspec.json.schema(row_type) for name, row_type in types.items()}

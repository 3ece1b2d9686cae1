"""The one form that alerts and drift alarms take on their way to people."""

from msgspec.structs import asdict, replace

from wattline.schemas.alerts import Alert
from wattline.schemas.drift import Drift


class Notice(Alert, kw_only=True, gc=False):
    """An alert, a drift alarm, or something that the notifier saw for itself."""

    source: str = "alerts"
    """The output that it came from, or "watchdog"."""

    @property
    def key(self) -> str:
        """Names its condition. The notices with one key are raised and cleared by turns."""
        return f"{self.source}/{self.kind}/{self.vehicle_id or ''}"

    @property
    def is_raised(self) -> bool:
        """Whether the condition has begun, and not ended."""
        return self.event == "raised"

    def is_same_event(self, other: "Notice") -> bool:
        """Whether `other`, which has the same key, is this event read again."""
        return (self.time, self.event) == (other.time, other.event)


def as_notice(row: Alert | Drift, depot: str | None) -> Notice:
    """The notice for a `row` of either output. `depot` is its bus's, for a row that names none.

    >>> alarm = Drift("bus-7", "2024-01-15T06:00:00Z", "vehicle", "drag", "raised", 4.2, 11, "a dragging brake", "m")
    >>> as_notice(alarm, None).message
    'Power in service differs from the model by +4.2 kW (+11%). Likely cause: a dragging brake.'
    """
    if isinstance(row, Alert):
        return replace(Notice(**asdict(row)), depot=row.depot or depot)
    sentences = []
    if row.size_kw is not None and row.size_pct is not None:
        sentences.append(f"Power in service differs from the model by {row.size_kw:+.1f} kW ({row.size_pct:+.0f}%).")
    if row.likely_cause:
        sentences.append(f"Likely cause: {row.likely_cause.rstrip('.')}.")
    return Notice(
        source="drift",
        vehicle_id=row.vehicle_id,
        time=row.time,
        kind=f"drift_{row.kind}",
        event=row.event,
        severity="warning",
        depot=depot,
        message=" ".join(sentences),
    )

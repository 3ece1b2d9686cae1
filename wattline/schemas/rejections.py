"""A refused record."""

import msgspec


class Rejection(msgspec.Struct, kw_only=True):
    """A record that was not used, where it came from, and why."""

    reason: str
    """A short code to count by."""
    detail: str
    source: str
    """A file, or a topic and partition."""
    position: int
    """The line, row or offset."""
    vehicle_id: str | None = None
    record: str | None = None
    """The start of what was refused."""

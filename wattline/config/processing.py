"""The `[alignment]`, `[trips]`, `[worker]` and `[history]` settings: how records are processed and kept."""

from typing import Annotated

from pydantic import Field

from wattline.config.section import Count, Positive, Section


class Alignment(Section):
    """The `[alignment]` settings: how records are ordered and resampled to one a second."""

    disorder_s: Annotated[float, Field(ge=0, le=3600)] = 5
    """Records this far out of order are put back in order."""
    max_step_s: Positive = 330
    """A longer step between records is a gap, however slow the feed. It admits five minutes, with some jitter."""
    horizon_s: Annotated[float, Field(ge=3600, allow_inf_nan=False)] = 7 * 86_400
    """For this long, late records still fill a gap shorter than `trips.gap_s`. GB/T 32960 terminals keep 7 days."""
    backfill_s: Annotated[float, Field(ge=3600, allow_inf_nan=False)] = 31 * 86_400
    """Likewise for a longer gap. The time before a bus's first record can be filled at any age."""


class Trips(Section):
    """The `[trips]` settings: when a trip or a stop ends, and how often it is published."""

    standstill_s: Positive = 300
    """A standstill this long ends a trip."""
    gap_s: Positive = 600
    """A longer gap in the data ends a trip or a stop."""
    report_every_s: Positive = 60
    """Running totals are published after this much data."""
    silence_s: Positive = 60
    """A bus that sends nothing for this long, by the wall clock, has its trip closed."""


class Worker(Section):
    """The `[worker]` settings: a stream worker's HTTP address, timers and limits."""

    http_host: str = "127.0.0.1"
    http_port: Annotated[int, Field(ge=0, le=65535)] | None = None
    """For /metrics and /health. Defaults to 9464, or any free port when that is taken."""
    commit_every_s: Annotated[float, Field(ge=0.001, le=2)] = 0.08
    """How long live records gather before their results are published."""
    checkpoint_every_s: Positive = 20
    tick_every_s: Positive = 5
    session_timeout_s: Positive = 6
    """How long a dead worker keeps its partitions. Brokers accept no less than 6 by default."""
    evict_after_s: Positive = 7 * 86_400
    """A bus that is silent for this long is forgotten."""
    max_message_bytes: Count = 65_536


class Retention(Section):
    """The `[history]` settings: what a history keeps."""

    per_second_days: Count | None = None
    """Keep only this many of the latest days of `records` and `power`. By default, nothing is deleted."""

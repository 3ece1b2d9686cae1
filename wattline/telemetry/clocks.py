"""The state in which a vehicle's records are ordered, and the rules that say how much time each record covers."""

import numpy as np

from wattline.arrays import Array
from wattline.state.kernels import Row, helper
from wattline.state.rows import Field, RowType
from wattline.state.tables import lists
from wattline.telemetry.signals import NAMES, WIDTH

AHEAD_S = 4
"""How far a second looks ahead at the speed. It is within the default wait for disorder."""
MAX_IRREGULAR_STEP_S = 35.0
"""A longer step counts as a feed's pace only once it recurs. It admits a report every 30 s, with some jitter."""
LEAP_S = 86_400.0
"""A time this far from a vehicle's others is more often a wrong clock than a long silence."""
_STEPS_TO_BRIDGE = 3.5
"""Two reports in a row may be lost without making a gap."""

SAMPLE = (
    Field("start"),
    Field("origin", axes=[["source", "position"]]),
    Field("values", default=np.nan, axes=[NAMES]),
    Field("merged", "i8"),
)
"""A record that waits to be reduced to a second. `merged` counts the records with its time that it stands for."""
HOLE = (Field("start end expires"),)
"""Time that no record has covered. Late records fill it until the vehicle's clock passes `expires`."""
WITNESSES = ("odometer_km", "soc_pct", "speed_kmh", "latitude", "longitude")
"""The signals that can show a record's time, or its vehicle id, to be wrong."""

CLOCK = RowType(
    lists("live"),  # samples that wait for their second to be complete
    lists("late"),  # samples inside holes
    lists("holes"),
    Field("waiting waiting_late", "i8"),
    Field("arrivals", "i8"),
    Field("leaps", "i8"),  # arrivals in a row that lie a leap ahead
    Field("last_arrival confirmed released", default=-np.inf),
    Field("late_since last_late last_late_arrival late_step_s cadence_s"),
    Field("allowed_lateness_s"),  # how far behind this vehicle's slowest source has lately been
    Field("has_power has_motion", "?"),
    Field("steps_s late_steps_s", axes=[["last", "before_last"]]),
    Field("read_at", default=-np.inf, axes=[NAMES]),  # the last live second that had each signal
    Field("forgotten_until", default=-np.inf),  # before this, holes may have expired unfilled
    # What the latest arrival said, and what the latest live second did.
    Field("arrived latest", default=np.nan, axes=[WITNESSES]),
    Field("arrived_at", default=-np.inf, axes=[WITNESSES]),
    Field("soc_before_gap", default=np.nan),
    Field("conflicts conflict_at contradictions"),
    Field("ahead", axes=[["start", "end"]]),  # time that a wrong clock has already used
)
SECOND = np.dtype(
    [
        ("slot", "i8"),
        ("late", "?"),
        ("shared_id", "?"),
        *((name, "f8") for name in ("time", "dt", "cadence_s", "gap_start", "gap_expires")),
        ("speeds_ahead_kmh", "f8", AHEAD_S),
        ("values", "f8", WIDTH),
    ],
    align=True,
)
"""It covers the `dt` seconds that end at `time + 1`. From `gap_start` until then, nothing was heard."""
REFUSAL = np.dtype([("slot", "i8"), ("reason", "i8"), ("time", "f8"), ("origin", "f8", 2), ("values", "f8", WIDTH)])
TOO_LATE, WILD, BEHIND, SET_BACK = range(4)
RUN = RowType(
    Field("disorder_s max_step_s horizon_s backfill_s gap_s"),
    Field("slot seconds refusals used late duplicates", "i8"),
)
"""The rules of one call, the vehicle in hand, and the call's tallies."""


@helper
def next_cadence(cadence_s: float, step_s: float, longest_s: float) -> float:
    """A fading maximum of the steps of up to `longest_s` between readings, where 0 means not yet known."""
    return max(step_s, 0.8 * cadence_s) if 0 < step_s <= longest_s else cadence_s


@helper
def usual_hold_s(cadence_s: float) -> float:
    """How long a reading stands in for the next. At 1 Hz that is no time at all."""
    return 1.5 * (cadence_s - 1)


@helper
def recurring_step_s(steps_s: Array, step_s: float) -> float:
    """Note a step in `steps_s`. Return the least of the last three if they are alike, and otherwise 0."""
    least, most = min(step_s, steps_s[0], steps_s[1]), max(step_s, steps_s[0], steps_s[1])
    steps_s[0], steps_s[1] = step_s, steps_s[0]
    return least if most <= 1.5 * least else 0.0


@helper
def is_covered(clock: Row, step_s: float, run: Row) -> bool:
    """Whether a live record stands for all the `step_s` since the one before, or else follows a gap."""
    if step_s > max(run.max_step_s, 1):
        return False
    is_slow = clock.cadence_s > MAX_IRREGULAR_STEP_S
    return clock.cadence_s == 0 or (
        step_s <= _STEPS_TO_BRIDGE * clock.cadence_s and (is_slow or step_s <= MAX_IRREGULAR_STEP_S)
    )


@helper
def note_step(clock: Row, step_s: float, run: Row) -> None:
    """Learn the feed's pace from the time between two readings of a signal."""
    longest_s = 1.5 * clock.cadence_s if clock.cadence_s > MAX_IRREGULAR_STEP_S else MAX_IRREGULAR_STEP_S
    if np.isfinite(step_s) and (recurring_step_s(clock.steps_s, step_s) or not clock.cadence_s):
        longest_s = np.inf
    clock.cadence_s = next_cadence(clock.cadence_s, step_s, min(longest_s, run.max_step_s))


@helper
def refuse(refusals: Array, reason: int, time: float, origin: Array, values: Array, run: Row) -> None:
    """Add a record of the vehicle in hand to `refusals`."""
    refusal = refusals[run.refusals]
    run.refusals += 1
    refusal.slot, refusal.reason, refusal.time = run.slot, reason, time
    refusal.origin[0], refusal.origin[1] = origin[0], origin[1]
    for column in range(WIDTH):
        refusal.values[column] = values[column]

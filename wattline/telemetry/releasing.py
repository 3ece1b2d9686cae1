"""Kernels that reduce a vehicle's waiting samples to seconds, and keep the list of the time that none has covered."""

import numpy as np

from wattline.arrays import Array
from wattline.state.kernels import Row, helper
from wattline.state.tables import FIRST, LAST, insert_after, last_at_or_before, unlink
from wattline.telemetry.clocks import (
    AHEAD_S,
    LEAP_S,
    WILD,
    is_covered,
    note_step,
    recurring_step_s,
    refuse,
    usual_hold_s,
)
from wattline.telemetry.conflicts import has_shared_id, note_latest
from wattline.telemetry.signals import AVERAGED, COLUMN, CURRENT, POWER, VOLTAGE, WIDTH

_SPEED = COLUMN["speed_kmh"]
RECORDS_TO_BELIEVE = 10
"""How many must agree on a time that is a leap away, either way."""
LONE_S = 900
"""A record this far from the rest is not believed alone. It is three steps of the slowest feed."""
_SLOW_STEP_S = 5.0
"""A backlog with shorter steps than this may be a fast one whose other records are still to come."""
_LATENESS_FADES_IN_S = 4 * 3600.0
"""So that a wait which one hiccup caused is mostly gone by the end of a shift."""


@helper
def _refuse_sample(samples: Array, chain: Array, node: int, refusals: Array, run: Row) -> None:
    sample = samples[node]
    refuse(refusals, WILD, sample.start, sample.origin[:], sample.values[:], run)
    run.duplicates += sample.merged - 1
    unlink(samples, chain, node)


@helper
def refuse_waiting(clock: Row, samples: Array, node: int, refusals: Array, run: Row) -> None:
    """Refuse the live sample at `node` for its wild time."""
    _refuse_sample(samples, clock.live, node, refusals, run)
    clock.waiting -= 1


@helper
def _is_stray(clock: Row, samples: Array, hole: Row, run: Row) -> bool:
    """Whether the first late sample is one of a few that lie long ago, and far from everything that is known."""
    node = clock.late[FIRST]
    time = samples[node].start
    if clock.released - time <= LEAP_S or min(time - hole.start, hole.end - time) <= LONE_S:
        return False
    for _ in range(RECORDS_TO_BELIEVE - 1):
        following = samples[node].next
        if not following or samples[following].start - samples[node].start > LEAP_S:
            return True
        node = following
    return False


@helper
def _mean_or_last(samples: Array, node: int, count: int, column: int) -> float:
    total, readings = 0.0, 0
    for _ in range(count):
        value = samples[node].values[column]
        if not np.isnan(value):
            total, readings = (total + value, readings + 1) if AVERAGED[column] else (value, 1)
        node = samples[node].next
    return total / readings if readings else np.nan


@helper
def _reduce_first_second(clock: Row, samples: Array, chain: Array, second: Row, run: Row) -> int:
    """Take the samples of a list's first second into one row, and return how many there were."""
    first = last = chain[FIRST]
    second.slot, second.time = run.slot, np.floor(samples[first].start)
    second.shared_id = has_shared_id(clock, second.time)
    run.seconds += 1
    count = 1
    while samples[last].next and samples[samples[last].next].start < second.time + 1:
        last = samples[last].next
        count += 1

    if count == 1:  # The usual case. A sum starts from 0, which turns -0 into 0.
        for column in range(WIDTH):
            value = samples[first].values[column]
            second.values[column] = 0.0 + value if AVERAGED[column] else value
    else:
        for column in range(WIDTH):
            second.values[column] = _mean_or_last(samples, first, count, column)

    # Voltage sags when current peaks, so their product must be taken before their means.
    volts, watts, readings = second.values[VOLTAGE], 0.0, 0
    for _ in range(count):
        sample = samples[chain[FIRST]]
        if not np.isnan(sample.values[VOLTAGE]):
            volts = sample.values[VOLTAGE]
        if not np.isnan(sample.values[CURRENT]):
            watts, readings = watts + volts * sample.values[CURRENT], readings + 1
        run.used += sample.merged
        unlink(samples, chain, chain[FIRST])
    if readings and np.isnan(second.values[POWER]):
        second.values[POWER] = watts / readings / 1000
    _look_ahead(samples, chain[FIRST], second)
    return count


@helper
def _look_ahead(samples: Array, node: int, second: Row) -> None:
    """The mean speed in each of the next seconds: NaN for one with no reading, and infinity with no record at all."""
    for ahead in range(AHEAD_S):
        total, readings, speed = 0.0, 0, np.inf
        while node and samples[node].start < second.time + ahead + 2:
            value, speed, node = samples[node].values[_SPEED], np.nan, samples[node].next
            if not np.isnan(value):
                total, readings = total + value, readings + 1
        second.speeds_ahead_kmh[ahead] = total / readings if readings else speed


@helper
def late_cadence_s(clock: Row, run: Row) -> float:
    """The pace of a backlog, which may be slower than that of the live feed."""
    return max(clock.cadence_s, clock.late_step_s if _SLOW_STEP_S <= clock.late_step_s <= run.max_step_s else 1.0)


@helper
def release_late(
    clock: Row, samples: Array, holes: Array, seconds: Array, refusals: Array, until: float, run: Row
) -> None:
    """Reduce the late samples before the second `until`, in order of time, and take what they cover from the holes."""
    while clock.late[FIRST] and np.floor(samples[clock.late[FIRST]].start) < until:
        node = last_at_or_before(holes, clock.holes, samples[clock.late[FIRST]].start)
        second, hole, used = seconds[run.seconds], holes[node], run.used
        if _is_stray(clock, samples, hole, run):
            _refuse_sample(samples, clock.late, clock.late[FIRST], refusals, run)
            clock.waiting_late -= 1
            continue
        clock.waiting_late -= _reduce_first_second(clock, samples, clock.late, second, run)
        run.late += run.used - used
        clock.late_step_s = recurring_step_s(clock.late_steps_s, abs(second.time - clock.last_late))
        clock.last_late, second.late, second.cadence_s = second.time, True, late_cadence_s(clock, run)
        room_s = second.time + 1 - hole.start
        second.dt = room_s if room_s - 1 <= usual_hold_s(second.cadence_s) and room_s <= run.max_step_s else 1.0

        # Only the time before a vehicle's first record stays open for ever.
        expires = min(hole.expires, clock.released + run.backfill_s)
        if second.time + 1 < hole.end:
            rest = holes[insert_after(holes, clock.holes, node)]
            rest.start, rest.end, rest.expires = second.time + 1, hole.end, expires
        second.gap_start, second.gap_expires = hole.start, expires
        hole.end = second.time + 1 - second.dt
        if hole.end <= hole.start:
            unlink(holes, clock.holes, node)


@helper
def release_live(clock: Row, samples: Array, holes: Array, seconds: Array, refusals: Array, run: Row) -> None:
    """Reduce the first second of the live samples, and move the vehicle's clock to it."""
    node = clock.live[FIRST]
    time, following = samples[node].start, samples[node].next
    if following and min(time - clock.released, samples[following].start - time) > LEAP_S:
        refuse_waiting(clock, samples, node, refusals, run)
        return
    if clock.late[FIRST] and time - clock.late_since > run.disorder_s + 1:
        release_late(clock, samples, holes, seconds, refusals, np.inf, run)

    second = seconds[run.seconds]
    clock.waiting -= _reduce_first_second(clock, samples, clock.live, second, run)
    step_s = second.time - clock.released
    second.late, second.dt = False, step_s if is_covered(clock, step_s, run) else 1.0
    second.gap_start = second.gap_expires = clock.released + 1
    if second.dt < step_s:
        _forget_holes(clock, holes)
        hole = holes[insert_after(holes, clock.holes, clock.holes[LAST])]
        hole.start, hole.end = clock.released + 1, second.time
        hole.expires = second.time + (run.backfill_s if step_s > run.gap_s else run.horizon_s)
        second.gap_expires = hole.expires = np.inf if np.isinf(step_s) else hole.expires
    note_latest(clock, second.values[:], step_s > run.gap_s)

    # By each signal's own step: the seconds between the messages of one burst say nothing of the next burst.
    previous_reading = -np.inf
    for column in range(WIDTH):
        if not np.isnan(second.values[column]):
            previous_reading = max(previous_reading, clock.read_at[column])
            clock.read_at[column] = second.time
    note_step(clock, second.time - previous_reading, run)
    clock.allowed_lateness_s *= 1 - second.dt / _LATENESS_FADES_IN_S
    clock.released, second.cadence_s = second.time, clock.cadence_s


@helper
def _forget_holes(clock: Row, holes: Array) -> None:
    node = 0 if clock.late[FIRST] else clock.holes[FIRST]  # A late sample's hole must outlast its wait.
    while node:
        hole, following = holes[node], holes[node].next
        if hole.expires < clock.released:
            clock.forgotten_until = max(clock.forgotten_until, hole.end)
            unlink(holes, clock.holes, node)
        node = following

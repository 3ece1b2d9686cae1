"""Kernels that put each vehicle's records in order.

A record waits until two later arrivals agree that its second is more than the disorder bound in the past, so that no
single timestamp can move a vehicle's clock. Time that no record covered is kept as a list of holes. A record behind
the clock is one of these:

- late: it falls in a hole, and is used;
- from a source that trails the vehicle's others: it is refused, and the vehicle's next seconds wait longer;
- made after the latest, as its odometer shows: the clock had leapt ahead, and goes back;
- a duplicate.

Every decision is made in arrival order from the vehicle's own state, so batching cannot change it.
"""

import numpy as np

from wattline.arrays import Array
from wattline.state.kernels import Row, helper, kernel
from wattline.state.prefetching import FAR, prefetch, prefetch_start, upcoming
from wattline.state.tables import FIRST, LAST, insert_after, last_at_or_before, unlink
from wattline.telemetry.clocks import BEHIND, LEAP_S, SET_BACK, TOO_LATE, WILD, refuse, usual_hold_s
from wattline.telemetry.conflicts import is_of_today, is_really_later, note_arrival
from wattline.telemetry.releasing import (
    LONE_S,
    RECORDS_TO_BELIEVE,
    late_cadence_s,
    refuse_waiting,
    release_late,
    release_live,
)
from wattline.telemetry.signals import COLUMN, WIDTH

_POWER_SOURCES = tuple(COLUMN[name] for name in ("power_kw", "pack_current_a", "energy_kwh"))
_MOTION_SOURCES = tuple(COLUMN[name] for name in ("speed_kmh", "motor_speed_rpm", "odometer_km", "latitude"))

_MAX_LATENESS_S = 900.0
"""The most that a source may trail by: an upload every quarter of an hour."""
_FIRST_WAIT_S = 400.0
"""For a new vehicle's power and motion, one of which may come from a source that uploads every five minutes."""
_MAX_WAITING = 20_000
"""Samples of one vehicle, which take 5 MB. It bounds the memory that a stuck clock can take."""
_MAX_WAITING_LATE = 1800
"""A backlog that does not come oldest first is sorted this many samples at a time."""


@helper
def _file(samples: Array, chain: Array, time: float, origin: Array, values: Array, run: Row) -> int:
    """Add a record to an ordered list, and return how many samples that added."""
    is_oldest = chain[FIRST] and time < samples[chain[FIRST]].start
    node = 0 if is_oldest else last_at_or_before(samples, chain, time)
    if node and samples[node].start == time:
        sample, adds_a_signal = samples[node], False
        for column in range(WIDTH):
            if np.isnan(sample.values[column]) and not np.isnan(values[column]):
                sample.values[column] = values[column]
                adds_a_signal = True
        sample.merged += adds_a_signal
        run.duplicates += not adds_a_signal
        return 0
    sample = samples[insert_after(samples, chain, node)]
    sample.start, sample.merged = time, 1
    sample.origin[0], sample.origin[1] = origin[0], origin[1]
    for column in range(WIDTH):
        sample.values[column] = values[column]
    return 1


@helper
def _settle(clock: Row, samples: Array, time: float, refusals: Array, run: Row) -> float:
    """Note an arrival, and return the time that it and the one before it both vouch for."""
    previous = clock.last_arrival
    if time == previous:
        return -np.inf
    clock.last_arrival = time
    if time > clock.confirmed + LEAP_S:
        clock.leaps = clock.leaps + 1 if abs(time - previous) <= LEAP_S else 1
        if clock.leaps < (2 if np.isinf(clock.confirmed) else RECORDS_TO_BELIEVE):
            return -np.inf
    settled = min(time, previous)
    clock.confirmed = max(clock.confirmed, settled)
    if clock.leaps:
        clock.leaps = 0
        while samples[clock.live[LAST]].start > max(clock.confirmed, time) + LEAP_S:
            refuse_waiting(clock, samples, clock.live[LAST], refusals, run)
    return settled


@helper
def _wait_longer(clock: Row, time: float, run: Row) -> None:
    lag_s = clock.confirmed - time
    if run.disorder_s < lag_s <= _MAX_LATENESS_S:
        clock.allowed_lateness_s = max(clock.allowed_lateness_s, 1.25 * lag_s + 2)


@helper
def _wait_s(clock: Row, time: float, values: Array, run: Row) -> float:
    """Note the sources of a live record, and return how long the vehicle's seconds wait for the slowest."""
    is_new = np.isinf(clock.released) and not (clock.has_power and clock.has_motion)
    if is_new or clock.allowed_lateness_s > run.disorder_s:
        _wait_longer(clock, time, run)
    if is_new:
        for column in _POWER_SOURCES:
            clock.has_power |= not np.isnan(values[column])
        for column in _MOTION_SOURCES:
            clock.has_motion |= not np.isnan(values[column])
        if not (clock.has_power and clock.has_motion):
            return max(run.disorder_s, _FIRST_WAIT_S)
    return max(run.disorder_s, clock.allowed_lateness_s)


@helper
def _has_unseen_signal(clock: Row, second: float, values: Array) -> bool:
    for column in range(WIDTH):  # noqa: SIM110 - Numba compiles no generators.
        if clock.read_at[column] < second and not np.isnan(values[column]):
            return True
    return False


@helper
def _set_back(clock: Row, samples: Array, holes: Array, hole: int, refusals: Array, run: Row) -> None:
    """Everything after this hole was stamped too late, so the samples inside it are the live ones."""
    while clock.live[FIRST]:
        refuse_waiting(clock, samples, clock.live[FIRST], refusals, run)
    clock.live[FIRST], clock.live[LAST], clock.waiting = clock.late[FIRST], clock.late[LAST], clock.waiting_late
    clock.late[FIRST] = clock.late[LAST] = clock.waiting_late = clock.contradictions = 0
    clock.ahead[0], clock.ahead[1] = holes[hole].end, clock.released + 1
    clock.released = clock.confirmed = clock.last_arrival = holes[hole].start - 1
    while clock.holes[LAST] and holes[clock.holes[LAST]].start > clock.released:
        unlink(holes, clock.holes, clock.holes[LAST])
    for column in range(WIDTH):
        clock.read_at[column] = min(clock.read_at[column], clock.released)


@helper
def _late_wait_until(clock: Row, samples: Array, holes: Array, time: float, run: Row) -> float:
    """Note a late arrival, and return the second before which the late samples need wait no longer."""
    previous, clock.last_late_arrival, clock.late_since = clock.last_late_arrival, time, clock.released
    if not clock.late[FIRST] or np.floor(previous) == np.floor(time):
        return -np.inf
    first = np.floor(samples[clock.late[FIRST]].start)
    if clock.waiting_late >= _MAX_WAITING_LATE:
        return np.floor(time) if time > first else np.inf
    # One that carries on from what is known is used as it comes.
    if first - holes[last_at_or_before(holes, clock.holes, first)].start <= usual_hold_s(late_cadence_s(clock, run)):
        return np.floor(min(time, previous) - run.disorder_s)
    return -np.inf


@helper
def _hole_at(clock: Row, holes: Array, second: float) -> int:
    node = last_at_or_before(holes, clock.holes, second)
    return node if node and second < holes[node].end else 0


@helper
def _prefetch(clocks: Array, samples: Array, slots: Array, row: int) -> None:
    """Ask for the state of the records after `row`: the nearer one is, the further in from both ends of its samples."""
    prefetch(clocks, upcoming(slots, row + FAR + 2))
    for depth in range(3):
        ends = clocks[upcoming(slots, row + FAR - 2 * depth)].live
        first, last = ends[FIRST], ends[LAST]
        for _ in range(depth):
            first, last = samples[first].next, samples[last].prev
        prefetch_start(samples, last)
        if depth:
            prefetch_start(samples, first)
        else:
            prefetch(samples, first)


@kernel
def admit(
    clocks: Array,
    samples: Array,
    holes: Array,
    seconds: Array,
    refusals: Array,
    runs: Array,
    slots: Array,
    times: Array,
    origins: Array,
    values: Array,
) -> None:
    """Take records in their order of arrival, and fill `seconds` and `refusals`, whose counts go in `runs`."""
    run = runs[0]
    for row in range(len(slots)):
        _prefetch(clocks, samples, slots, row)
        run.slot = slots[row]
        clock, signals = clocks[run.slot], values[row]
        time = np.rint(times[row] * 1e6) / 1e6  # 0.1 added ten times must reach the next second.
        second, reason = np.floor(time), -1
        note_arrival(clock, time, signals)
        if second <= clock.released:
            node = _hole_at(clock, holes, second)
            hole = holes[node]
            # A terminal that has just started may stamp its records with the year 2000 until it finds the time.
            is_wild = np.isinf(hole.start) and second < clock.released - run.backfill_s and is_of_today(clock, signals)
            is_open = node != 0 and hole.expires >= clock.released and not is_wild
            is_later = is_really_later(clock, second, signals, clock.released - hole.end if node else np.inf)
            is_leap = is_open and is_later and np.isfinite(hole.start) and hole.end - hole.start > run.gap_s
            if is_open:
                until = hole.start if is_leap else _late_wait_until(clock, samples, holes, time, run)
                release_late(clock, samples, holes, seconds, refusals, until, run)
                node = _hole_at(clock, holes, second)  # A slow backlog's next record may have covered it.
            if is_leap and node and not (clock.late[LAST] and samples[clock.late[LAST]].start >= holes[node].end):
                _set_back(clock, samples, holes, node, refusals, run)
            elif is_open and node:
                clock.waiting_late += _file(samples, clock.late, time, origins[row], signals, run)
            elif is_wild:
                reason = WILD
            elif is_later:
                reason = SET_BACK
            elif node or second < clock.forgotten_until:
                reason = TOO_LATE
            elif second >= clock.released - LEAP_S and _has_unseen_signal(clock, second, signals):
                reason = BEHIND
                _wait_longer(clock, time, run)
            else:
                run.duplicates += 1
        if second > clock.released and clock.ahead[0] <= second < clock.ahead[1]:
            reason = WILD
        elif second > clock.released:
            clock.waiting += _file(samples, clock.live, time, origins[row], signals, run)
            wait_s = _wait_s(clock, time, signals, run)
            complete = _settle(clock, samples, time, refusals, run) - wait_s - 1
            while clock.live[FIRST] and (
                np.floor(samples[clock.live[FIRST]].start) <= complete or clock.waiting > _MAX_WAITING
            ):
                release_live(clock, samples, holes, seconds, refusals, run)
        if reason >= 0:
            refuse(refusals, reason, time, origins[row], signals, run)


@kernel
def flush(
    clocks: Array,
    samples: Array,
    holes: Array,
    seconds: Array,
    refusals: Array,
    runs: Array,
    slots: Array,
    final: bool,
) -> None:
    """Stop waiting for these vehicles. A lone record far ahead waits on for company, unless `final`."""
    run = runs[0]
    for row in range(len(slots)):
        run.slot = slots[row]
        clock = clocks[run.slot]
        release_late(clock, samples, holes, seconds, refusals, np.inf, run)
        node = clock.live[LAST]
        while node:
            before = samples[node].prev
            if samples[node].start - (samples[before].start if before else clock.released) <= LONE_S:
                break
            if final and not before and np.isinf(clock.released):
                break  # The vehicle's only record: there is nothing for it to be wild against.
            node = before
        through = samples[node].start if node else -np.inf
        while clock.live[FIRST] and samples[clock.live[FIRST]].start <= through:
            release_live(clock, samples, holes, seconds, refusals, run)
        clock.confirmed = max(clock.confirmed, clock.released)
        while final and clock.live[FIRST]:
            refuse_waiting(clock, samples, clock.live[FIRST], refusals, run)


@kernel
def evict(clocks: Array, holes: Array, slots: Array, covered: Array) -> None:
    """Free these vehicles' holes, and give the first and last second that each was known in as a row of `covered`."""
    for row in range(len(slots)):
        clock = clocks[slots[row]]
        first = holes[clock.holes[FIRST]]
        covered[row, 0] = first.end if clock.holes[FIRST] and np.isinf(first.start) else -np.inf
        covered[row, 1] = clock.released
        while clock.holes[FIRST]:
            unlink(holes, clock.holes, clock.holes[FIRST])


@kernel
def readmit(clocks: Array, holes: Array, slots: Array, covered: Array) -> None:
    """Undo `evict`, so that nothing which was counted before it is counted again."""
    for row in range(len(slots)):
        clock = clocks[slots[row]]
        clock.released = clock.forgotten_until = covered[row, 1]
        hole = holes[insert_after(holes, clock.holes, 0)]
        hole.start, hole.end, hole.expires = -np.inf, covered[row, 0], np.inf

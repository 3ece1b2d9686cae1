"""Kernels that put each vehicle's records in order and reduce them to seconds.

A record waits until two later arrivals agree that its second is more than the disorder bound in the
past, so that no single timestamp can move a vehicle's clock. Time that no record covered is kept as a
list of holes. A record behind the clock either falls in a hole, and is used, or is a duplicate. Or it
comes from a source that trails the vehicle's others: then it is refused, and the vehicle's next seconds wait longer.

Every decision is made in arrival order from the vehicle's own state, so batching cannot change it.
"""

import numpy as np

from wattline.arrays import Array
from wattline.state.kernels import Row, helper, kernel
from wattline.state.rows import Field, RowType
from wattline.state.tables import FIRST, LAST, insert_after, last_at_or_before, lists, unlink
from wattline.telemetry.signals import AVERAGED, CURRENT, NAMES, POWER, VOLTAGE, WIDTH

SAMPLE = (
    Field("start"),
    Field("origin", axes=[["source", "position"]]),
    Field("values", default=np.nan, axes=[NAMES]),
    Field("merged", "i8"),
)
HOLE = (Field("start end"),)
CLOCK = RowType(
    lists("live"),  # samples that wait for their second to be complete
    lists("late"),  # the samples of one second inside a hole
    lists("holes"),
    Field("waiting", "i8"),
    Field("leaps", "i8"),  # arrivals in a row that lie beyond the horizon
    Field("last_arrival confirmed released", default=-np.inf),
    Field("late_since last_late cadence_s"),
    Field("allowed_lateness_s"),  # how far behind this vehicle's slowest source has lately been
    Field("late_steps_s", axes=[["last", "before_last"]]),
    Field("read_at", default=-np.inf, axes=[NAMES]),  # the last live second that had each signal
)
SECOND = np.dtype([("slot", "i8"), ("late", "?"), ("time", "f8"), ("dt", "f8"), ("values", "f8", WIDTH)], True)
REFUSAL = np.dtype([("slot", "i8"), ("reason", "i8"), ("time", "f8"), ("origin", "f8", 2), ("values", "f8", WIDTH)])
RUN = RowType(Field("disorder_s max_step_s horizon_s"), Field("slot seconds refusals used late duplicates", "i8"))
"""The rules of one call, the vehicle in hand, and the call's tallies."""

TOO_LATE, WILD, BEHIND = range(3)
MAX_LATENESS_S = 120.0

_LEAPS_TO_BELIEVE = 10
_LONE_S = 900
_MAX_WAITING = 20_000
_STEPS_TO_BRIDGE = 3.5
_SLOW_STEP_S = 5.0
_LATENESS_FADES_IN_S = 4 * 3600.0


@helper
def next_cadence(cadence_s: float, step_s: float, max_step_s: float) -> float:
    """A fading maximum of the steps between readings, where 0 means not yet known."""
    return max(step_s, 0.8 * cadence_s) if 0 < step_s <= max_step_s else cadence_s


@helper
def usual_hold_s(cadence_s: float) -> float:
    """How long a reading stands in for the next. At 1 Hz that is no time at all."""
    return 1.5 * (cadence_s - 1)


@helper
def _file(samples: Array, chain: Array, time: float, origin: Array, values: Array, run: Row) -> int:
    """Add a record to an ordered list, and return how many samples that added."""
    node = last_at_or_before(samples, chain, time)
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
def _refuse(refusals: Array, reason: int, time: float, origin: Array, values: Array, run: Row) -> None:
    refusal = refusals[run.refusals]
    run.refusals += 1
    refusal.slot, refusal.reason, refusal.time = run.slot, reason, time
    refusal.origin[0], refusal.origin[1] = origin[0], origin[1]
    for column in range(WIDTH):
        refusal.values[column] = values[column]


@helper
def _refuse_waiting(clock: Row, samples: Array, node: int, refusals: Array, run: Row) -> None:
    sample = samples[node]
    _refuse(refusals, WILD, sample.start, sample.origin[:], sample.values[:], run)
    run.duplicates += sample.merged - 1
    unlink(samples, clock.live, node)
    clock.waiting -= 1


@helper
def _reduce_first_second(samples: Array, chain: Array, second: Row, run: Row) -> int:
    """Take the samples of a list's first second into one row, and return how many there were."""
    first = last = chain[FIRST]
    second.slot, second.time = run.slot, np.floor(samples[first].start)
    run.seconds += 1
    count = 1
    while samples[last].next and samples[samples[last].next].start < second.time + 1:
        last = samples[last].next
        count += 1

    for column in range(WIDTH):
        total, readings, node = 0.0, 0, first
        for _ in range(count):
            value = samples[node].values[column]
            if not np.isnan(value):
                total, readings = (total + value, readings + 1) if AVERAGED[column] else (value, 1)
            node = samples[node].next
        second.values[column] = total / readings if readings else np.nan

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
    return count


@helper
def _late_dt(clock: Row, time: float, room_s: float, run: Row) -> float:
    """A backlog may be thinner than the live feed, and may come newest first."""
    step_s, steps_s = time - clock.last_late, clock.late_steps_s
    steady_s = min(abs(step_s), steps_s[0], steps_s[1])
    clock.last_late, steps_s[0], steps_s[1] = time, abs(step_s), steps_s[0]
    cadence_s = max(clock.cadence_s, steady_s if _SLOW_STEP_S <= steady_s <= run.max_step_s else 1.0)
    if room_s - 1 <= usual_hold_s(cadence_s):
        return room_s
    return min(np.floor(cadence_s), -step_s, room_s) if step_s < 0 else 1.0


@helper
def _release_late(clock: Row, samples: Array, holes: Array, seconds: Array, run: Row) -> None:
    if not clock.late[FIRST]:
        return
    second, used = seconds[run.seconds], run.used
    _reduce_first_second(samples, clock.late, second, run)
    run.late += run.used - used
    node = last_at_or_before(holes, clock.holes, second.time)
    hole = holes[node]
    second.late, second.dt = True, _late_dt(clock, second.time, second.time + 1 - hole.start, run)

    if second.time + 1 < hole.end:
        rest = holes[insert_after(holes, clock.holes, node)]
        rest.start, rest.end = second.time + 1, hole.end
    hole.end = second.time + 1 - second.dt
    if hole.end <= hole.start:
        unlink(holes, clock.holes, node)


@helper
def _release_live(clock: Row, samples: Array, holes: Array, seconds: Array, refusals: Array, run: Row) -> None:
    node = clock.live[FIRST]
    time, following = samples[node].start, samples[node].next
    if following and min(time - clock.released, samples[following].start - time) > run.horizon_s:
        _refuse_waiting(clock, samples, node, refusals, run)
        return
    # Before holes expire, while the late second's own is sure to exist.
    if time - clock.late_since > run.disorder_s + 1:
        _release_late(clock, samples, holes, seconds, run)

    second = seconds[run.seconds]
    clock.waiting -= _reduce_first_second(samples, clock.live, second, run)
    step_s = second.time - clock.released
    is_usual = clock.cadence_s == 0 or step_s <= _STEPS_TO_BRIDGE * clock.cadence_s
    second.late = False
    second.dt = step_s if is_usual and step_s <= max(run.max_step_s, 1) else 1.0
    if second.dt < step_s:
        hole = holes[insert_after(holes, clock.holes, clock.holes[LAST])]
        hole.start, hole.end = clock.released + 1, second.time
    # By each signal's own step: the seconds between the messages of one burst say nothing of the next burst.
    previous_reading = -np.inf
    for column in range(WIDTH):
        if not np.isnan(second.values[column]):
            previous_reading = max(previous_reading, clock.read_at[column])
            clock.read_at[column] = second.time
    clock.cadence_s = next_cadence(clock.cadence_s, second.time - previous_reading, run.max_step_s)
    clock.allowed_lateness_s *= 1 - second.dt / _LATENESS_FADES_IN_S
    clock.released = second.time
    while (
        not clock.late[FIRST] and clock.holes[FIRST] and holes[clock.holes[FIRST]].end < clock.released - run.horizon_s
    ):
        unlink(holes, clock.holes, clock.holes[FIRST])


@helper
def _settle(clock: Row, samples: Array, time: float, refusals: Array, run: Row) -> float:
    """Note an arrival, and return the time that it and the one before it both vouch for."""
    previous = clock.last_arrival
    if time == previous:
        return -np.inf
    clock.last_arrival = time
    if time > clock.confirmed + run.horizon_s:
        clock.leaps = clock.leaps + 1 if abs(time - previous) <= run.horizon_s else 1
        if clock.leaps < (2 if np.isinf(clock.confirmed) else _LEAPS_TO_BELIEVE):
            return -np.inf
    settled = min(time, previous)
    clock.confirmed = max(clock.confirmed, settled)
    if clock.leaps:
        clock.leaps = 0
        while samples[clock.live[LAST]].start > max(clock.confirmed, time) + run.horizon_s:
            _refuse_waiting(clock, samples, clock.live[LAST], refusals, run)
    return settled


@helper
def _wait_longer(clock: Row, time: float) -> None:
    lag_s = clock.confirmed - time
    if lag_s <= MAX_LATENESS_S:
        clock.allowed_lateness_s = max(clock.allowed_lateness_s, 1.25 * lag_s + 2)


@helper
def _has_unseen_signal(clock: Row, second: float, values: Array) -> bool:
    for column in range(WIDTH):  # noqa: SIM110 - Numba compiles no generators.
        if clock.read_at[column] < second and not np.isnan(values[column]):
            return True
    return False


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
    run = runs[0]
    for row in range(len(slots)):
        run.slot = slots[row]
        clock = clocks[run.slot]
        time = np.rint(times[row] * 1e6) / 1e6  # 0.1 added ten times must reach the next second.
        second = np.floor(time)

        if second > clock.released:
            clock.waiting += _file(samples, clock.live, time, origins[row], values[row], run)
            if clock.allowed_lateness_s > run.disorder_s:
                _wait_longer(clock, time)
            complete = _settle(clock, samples, time, refusals, run) - max(run.disorder_s, clock.allowed_lateness_s) - 1
            while clock.live[FIRST] and (
                np.floor(samples[clock.live[FIRST]].start) <= complete or clock.waiting > _MAX_WAITING
            ):
                _release_live(clock, samples, holes, seconds, refusals, run)
        elif second < clock.released - run.horizon_s:
            _refuse(refusals, TOO_LATE, time, origins[row], values[row], run)
        else:
            if clock.late[FIRST] and np.floor(samples[clock.late[FIRST]].start) != second:
                _release_late(clock, samples, holes, seconds, run)
            hole = last_at_or_before(holes, clock.holes, second)
            if hole and second < holes[hole].end:
                _file(samples, clock.late, time, origins[row], values[row], run)
                clock.late_since = clock.released
            elif _has_unseen_signal(clock, second, values[row]):
                _refuse(refusals, BEHIND, time, origins[row], values[row], run)
                _wait_longer(clock, time)
            else:
                run.duplicates += 1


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
        _release_late(clock, samples, holes, seconds, run)

        node = clock.live[LAST]
        while node:
            before = samples[node].prev
            if samples[node].start - (samples[before].start if before else clock.released) <= _LONE_S:
                break
            if final and not before and np.isinf(clock.released):
                break  # The vehicle's only record: there is nothing for it to be wild against.
            node = before
        through = samples[node].start if node else -np.inf
        while clock.live[FIRST] and samples[clock.live[FIRST]].start <= through:
            _release_live(clock, samples, holes, seconds, refusals, run)
        clock.confirmed = max(clock.confirmed, clock.released)

        while final and clock.live[FIRST]:
            _refuse_waiting(clock, samples, clock.live[FIRST], refusals, run)
        while final and clock.holes[FIRST]:
            unlink(holes, clock.holes, clock.holes[FIRST])

"""Messages: each record in them is read or rejected, and nothing else happens."""

import json

import numpy as np
import pytest
from drives import T0, Run, leg
from hypothesis import given, settings
from hypothesis import strategies as st

from wattline.telemetry.signals import NAMES
from wattline.telemetry.wire import MAX_PACK, MessageDecoder, pack

GOOD = json.dumps(leg(0, 1)[0]).encode()


def decode(*payloads, zone="UTC", sent_s=0):
    return MessageDecoder("topic[0]", zone, 1000).decode(
        payloads, np.arange(len(payloads)), np.full(len(payloads), sent_s)
    )


@pytest.mark.parametrize(
    "time",
    [
        T0,
        float(T0),
        T0 * 1000,
        str(T0),
        "2023-11-14T22:14:00Z",
        "2023-11-15T06:14:00+08:00",
        "2023-11-14 23:14:00",
    ],
)
def test_times_may_be_unix_or_iso(time):
    records = decode(GOOD, json.dumps({"vehicle_id": 7, "time": time}).encode(), zone="Europe/Zurich")
    assert (list(records.vehicle), list(records.time)) == (["bus", "7"], [T0, T0])


@pytest.mark.parametrize(
    ("payload", "reason", "detail"),
    [
        (b"", "malformed", "truncated"),
        (b"\xff\xfe", "malformed", "invalid"),
        (b"[]", "malformed", "empty"),
        (b'{"time": 1}', "malformed", "vehicle_id"),
        (b'{"vehicle_id": "a", "time": "soon"}', "malformed", "$.time"),
        (b'{"vehicle_id": "a", "time": 1, "power_kw": "lots"}', "malformed", "$.power_kw"),
        (b" " * 1001 + GOOD, "oversized", "limit is 1000"),
    ],
)
def test_a_bad_message_is_rejected_with_its_place_and_reason(payload, reason, detail):
    records = decode(GOOD, payload, GOOD)
    [rejection] = records.rejected
    assert (rejection.reason, rejection.source, rejection.position) == (reason, "topic[0]", 1)
    assert detail in rejection.detail
    assert list(records.origin[:, 1]) == [0, 2]


@settings(max_examples=50, deadline=None, derandomize=True)
@given(st.lists(st.dictionaries(st.sampled_from([*NAMES[:6], "depot"]), st.none() | st.integers(0, 99)), min_size=1))
def test_a_signal_is_read_whenever_a_feed_first_sends_it(sent):
    decoder = MessageDecoder("topic[0]", "UTC", 1000)
    for some in (sent[:1], sent[1:], sent):
        payloads = [json.dumps({"vehicle_id": "bus", "time": T0} | signals).encode() for signals in some]
        records = decoder.decode(payloads, np.arange(len(some)), np.zeros(len(some)))
        expected = np.array([[signals.get(name) for name in NAMES] for signals in some], float)
        np.testing.assert_array_equal(records.values, expected.reshape(-1, len(NAMES)))


def test_a_long_fetch_keeps_each_record_with_its_offset():
    values = [{"vehicle_id": f"bus-{number}", "time": T0 + number, "soc_pct": number % 100} for number in range(1300)]
    payloads = [json.dumps(value).encode() for value in values]
    payloads[600], payloads[700] = b"junk", json.dumps([values[700]] * 2).encode()
    records, kept = decode(*payloads), sorted([*range(600), *range(601, 1300), 700])
    assert (list(records.origin[:, 1]), list(records.time - T0)) == (kept, kept)
    assert list(records.vehicle) == [f"bus-{number}" for number in kept]
    assert list(records.values[:, NAMES.index("soc_pct")]) == [number % 100 for number in kept]


def test_a_time_of_nan_beside_a_written_one_is_only_a_bad_time():
    written = b'{"vehicle_id": "a", "time": "2023-11-14T22:14:00Z"}'
    np.testing.assert_array_equal(decode(written, b'{"vehicle_id": "a", "time": "NaN"}').time, [T0, np.nan])


@pytest.mark.parametrize("sent_s", [1_698_539_400, 1_698_543_000])
def test_a_live_message_in_the_repeated_hour_is_placed_by_when_it_was_sent(sent_s):
    payload = b'{"vehicle_id": "a", "time": "2023-10-29T02:30:00"}'
    assert decode(payload, zone="Europe/Zurich", sent_s=sent_s + 2).time[0] == sent_s


@pytest.mark.parametrize("blank", [b"NaN", b"null", b'""', b'"N/A"', b"-Infinity"])
def test_a_dead_sensor_costs_only_its_own_signal(blank):
    records = decode(GOOD[:-1] + b', "cabin_temp_c": ' + blank + b"}")
    np.testing.assert_array_equal(records.values, decode(GOOD).values)


def test_one_bad_record_in_a_packed_message_spares_the_others():
    records = decode(b"[" + GOOD + b',{"time": 3},' + GOOD + b"]")
    assert (len(records), len(records.rejected)) == (2, 1)


@pytest.mark.parametrize("element", [b"1", b"{}", b"0.123456789012345678901234567890"])
def test_an_array_of_what_are_not_records_is_one_rejection(element):
    records = decode(b"[" + (element + b",") * 20 + GOOD + b"]")
    assert (len(records), [one.detail for one in records.rejected]) == (
        1,
        ["20 of the array's 21 elements are not records"],
    )


def test_only_so_many_of_a_messages_bad_records_are_listed():
    payload = json.dumps([{"vehicle_id": "bus", "time": "soon"}] * 1000).encode()
    rejected = MessageDecoder("topic[0]", "UTC", 1 << 16).decode([payload], np.zeros(1, int), np.zeros(1)).rejected
    assert len(rejected) == MAX_PACK + 1 and rejected[-1].detail.startswith(f"{1000 - MAX_PACK} of")


@pytest.mark.parametrize("key", ["vehicle_id", "route_id"])
@pytest.mark.parametrize(("digits", "is_taken"), [(18, True), (19, True), (128, True), (129, False), (800, False)])
def test_an_integer_id_has_the_limit_of_any_other(key, digits, is_taken):
    records = decode(json.dumps({"vehicle_id": "bus", "time": T0, key: int("9" * digits)}).encode())
    assert ("9" * digits in [*records.vehicle, *records.labels.values()]) == is_taken
    assert len(records.rejected) == (not is_taken)


@given(st.lists(st.text(max_size=30), max_size=120), st.integers(2, MAX_PACK), st.integers(200, 2000))
def test_packed_messages_fit_their_limit_and_keep_every_record_in_order(routes, size, max_bytes):
    records = [{"route_id": route} for route in routes]
    values = list(pack(records, size, max_bytes))
    assert [record for value in values for record in json.loads(value)] == records
    assert all(len(value) <= max_bytes for value in values)


scalars = (
    st.sampled_from(["NaN", "inf", "", "1e999"])
    | st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text(max_size=8)
    | st.datetimes().map(str)
)
objects = st.fixed_dictionaries(
    {"vehicle_id": st.just("bus") | scalars, "time": st.floats(T0, T0 + 99) | scalars},
    optional=dict.fromkeys(NAMES[::3] + NAMES[-2:], st.floats(-50, 50) | scalars),
)


@settings(max_examples=150)
@given(st.lists(objects.map(lambda value: json.dumps(value).encode()) | st.binary(max_size=20), max_size=12))
def test_no_message_stops_the_engine_or_goes_unaccounted(payloads):
    result = Run()
    result.outputs.append(result.engine.step(decode(*payloads)))
    quality = result.finish().engine.quality
    assert quality.used + quality.duplicates + len(result.reasons) >= len(payloads)
    assert all(np.isfinite(row["predicted_kw"]) for row in result.rows("power"))

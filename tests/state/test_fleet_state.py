"""The fleet stage's state and its summaries are read by name, and those of format 1 give what they gave then."""

import gzip
from typing import ClassVar

import cramjam
import msgspec
import numpy as np
import pytest
from drives import ROOT
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from wattline import Settings, WattlineError
from wattline.charging import forecast
from wattline.charging.forecast import Forecaster, ForecasterState
from wattline.charging.terms import TERMS, Drive, Term, term_values
from wattline.drift import monitor
from wattline.engine.fleet import FleetStage, FleetState, decode_summary
from wattline.schemas.summaries import AnySummary, ResidualWindow
from wattline.state.migrations.fleet import state_from_format_1

STORED = ROOT / "tests" / "stored" / "format-1" / "fleet"
SETTINGS = Settings(fleet={"timezone": "Asia/Shanghai"}, charging={"roster": STORED / "roster.csv"})
FORMAT_1 = (STORED / "fleet_state.bin").read_bytes()
"""Saved in mid-service, with an alarm of `gain` in force on bus-02."""


def lines(name):
    return gzip.decompress((STORED / f"{name}.jsonl.gz").read_bytes()).splitlines()


UNREAD = [decode_summary(line) for line in lines("unread")]
RELEASED = {name: [msgspec.json.decode(line) for line in lines(name)] for name in ("drift", "charging")}


def carried_on(saved, summaries=UNREAD):
    stage = FleetStage(SETTINGS, saved)
    batches = stage.step(summaries), stage.finish()
    rows = {name: [row for batch in batches for row in batch.rows(name)] for name in RELEASED}
    return msgspec.json.decode(msgspec.json.encode(rows))


EXPECTED = carried_on(FORMAT_1)


def unpacked(saved):
    return msgspec.msgpack.decode(bytes(cramjam.zstd.decompress(saved)))


def packed(document):
    return bytes(cramjam.zstd.compress(msgspec.msgpack.encode(document)))


def rewritten(document, change):
    """With `change` applied to every mapping in it."""
    if isinstance(document, dict):
        return change({key: rewritten(value, change) for key, value in document.items()})
    return [rewritten(value, change) for value in document] if isinstance(document, list) else document


@pytest.fixture
def saved():
    return FleetStage(SETTINGS, FORMAT_1).save()


def test_format_1_gives_what_its_release_gave(saved):
    """But for usual duties, which are now learnt otherwise, for bounds that a faulty bus's trips widened, and for
    capacities, of which format 1's unread summaries teach nothing more.
    """
    assert EXPECTED["drift"] == RELEASED["drift"]
    found, released = (
        [row for row in one["charging"] if row["vehicle_id"] == "bus-01"] for one in (EXPECTED, RELEASED)
    )
    assert found[0] == released[0]
    same = ("revision", "issued", "state", "expected_arrival", "soc_pct", "next_departure", "next_energy_kwh")
    assert [[row[name] for name in same] for row in found] == [[row[name] for name in same] for row in released]
    for new, old in zip(EXPECTED["charging"][-3:], RELEASED["charging"][-3:], strict=True):
        same = ("vehicle_id", "soc_pct", "energy_used_kwh", "flags", "next_block_id")
        assert [new[name] for name in same] == [old[name] for name in same]
        assert new["capacity_kwh"] == approx(old["capacity_kwh"], rel=0.03)
        assert new["next_energy_kwh"] == approx(old["next_energy_kwh"], rel=0.1)
    assert unpacked(saved)["format"] == 2 and carried_on(saved) == EXPECTED


def test_every_migrated_value_reaches_a_field(saved):
    """A misspelt name would quietly give a default."""

    def paths(document, *path):
        if not isinstance(document, dict | list):
            return {path}
        parts = document.items() if isinstance(document, dict) else enumerate(document)
        return {path}.union(*(paths(value, *path, key) for key, value in parts))

    assert paths(state_from_format_1(unpacked(FORMAT_1))) <= paths(unpacked(saved))


def test_nothing_is_stored_by_position_or_left_to_a_default():
    _, structs = msgspec.json.schema_components([FleetState, AnySummary])
    assert len(structs) > 15 and {struct["type"] for struct in structs.values()} == {"object"}
    assert set(msgspec.to_builtins(UNREAD[0])) == {"type", *UNREAD[0].__struct_fields__}


@pytest.mark.parametrize(
    "change",
    [
        pytest.param(lambda one: dict(reversed(one.items())), id="reordered"),
        pytest.param(lambda one: {"retired": [1]} | one if {"time", "km", "alarm"} & set(one) else one, id="removed"),
        pytest.param(lambda one: {key: one[key] for key in one if key not in ("spread", "sum_recovery")}, id="added"),
    ],
)
def test_fields_can_change(saved, change):
    messages = [msgspec.json.encode(rewritten(msgspec.to_builtins(one), change)) for one in UNREAD]
    assert carried_on(packed(rewritten(unpacked(saved), change)), map(decode_summary, messages)) == EXPECTED


def test_symptoms_can_be_reordered_and_added(saved, monkeypatch):
    class Wider(ResidualWindow):
        leak: ClassVar = 0.0
        leak_noise: ClassVar = 0.0

    symptoms = {"leak": monitor.Symptom(0.1, "frost", "an air leak")} | dict(reversed(monitor.SYMPTOMS.items()))
    monkeypatch.setattr(monitor, "SYMPTOMS", symptoms)
    wider = [Wider(**msgspec.structs.asdict(one)) if isinstance(one, ResidualWindow) else one for one in UNREAD]
    assert carried_on(saved, wider) == EXPECTED


def test_a_removed_symptom_takes_only_its_own_alarm_with_it(saved, monkeypatch):
    def flagged(rows):
        return {row["vehicle_id"] for row in rows["charging"] if "drift" in row["flags"]}

    monkeypatch.delitem(monitor.SYMPTOMS, "gain")
    found = carried_on(saved)
    assert found["drift"] == EXPECTED["drift"]
    assert (flagged(EXPECTED), flagged(found)) == ({"bus-02", "bus-03"}, {"bus-03"})


@pytest.mark.parametrize("terms", [TERMS[::-1], (Term("headwind", "km", 0.1, 0.1), *TERMS)], ids=["reordered", "added"])
def test_forecast_terms_can_be_reordered_and_added(saved, monkeypatch, terms):
    monkeypatch.setattr(forecast, "TERMS", terms)
    assert carried_on(saved) == EXPECTED


@pytest.mark.parametrize(
    "terms", [TERMS[:1] + TERMS[2:], (TERMS[0]._replace(prior_mean=2), *TERMS[1:])], ids=["removed", "another prior"]
)
def test_with_other_terms_a_forecast_is_the_regression_on_those(monkeypatch, terms):
    random = np.random.default_rng(0)
    drives = [Drive(*random.uniform([10, 1, -5, -50, 0], [40, 2, 30, 50, 3e7])) for _ in range(40)]
    kwh = random.uniform(20, 50, len(drives))

    def design(terms):
        return np.array([[term_values(drive)[term.name] for term in terms] for drive in drives])

    names, _, means, _ = map(list, zip(*TERMS, strict=True))
    rows = design(TERMS)
    sums = {"gram": (rows.T @ rows).ravel().tolist(), "moments": (rows.T @ (kwh - rows @ means)).tolist()}
    monkeypatch.setattr(forecast, "TERMS", terms)
    forecaster = Forecaster(ForecasterState(terms=names, prior_means=means, **sums))

    # A prior is one more observation of each weight.
    priors, targets = np.diag([1 / term.prior_spread for term in terms]), [term.prior_mean for term in terms]
    weights = np.linalg.lstsq(np.vstack([design(terms), priors]), np.concatenate([kwh, priors @ targets]))[0]
    assert forecaster.energies_kwh(drives) == approx(design(terms) @ weights)


@pytest.mark.parametrize(("index", "name"), [(0, None), (1, "power"), (2, "effort"), (3, "speed")])
def test_a_frozen_signal_of_format_1_gets_its_name(index, name):
    window = decode_summary(msgspec.json.encode(["Stretch", "bus", 9, "m", 1, 2, 3, 4, 5, 6, 7, index, 25]))
    assert window == ResidualWindow("bus", 9, "m", 25, 1, 2, 3, 4, 5, 6, 7, name)
    old = unpacked(FORMAT_1)
    old["drift"]["vehicles"]["bus-01"][4] = index
    assert unpacked(FleetStage(SETTINGS, packed(old)).save())["drift"]["vehicles"]["bus-01"]["frozen_alarm"] == name


def test_a_later_format_is_refused_with_the_cure(saved):
    for message in (msgspec.to_builtins(UNREAD[0]), {"type": "Novel"}):
        with pytest.raises(WattlineError, match=r"has format 3.*Upgrade"):
            decode_summary(msgspec.json.encode(message | {"format": 3}))
    with pytest.raises(WattlineError, match=r"has format 3.*Upgrade"):
        FleetStage(SETTINGS, packed(unpacked(saved) | {"format": 3}))


@pytest.mark.parametrize(
    "junk",
    [
        *(b"", b"7", b"[]", b"{}", b"[[]]", b'["Status"]', b'["\xff"]', b'{"format": 1}', b'{"format": 2}'),
        b'["Stretch", "bus", 9, "m", 1, 2, 3, 4, 5, 6, 7, 4, 25]',
        b'["Stretch", "bus", 9, "m", 1, 2, 3, 4, 5, 6, 7, 0]',
        pytest.param(b"[" * 100_000, id="deep"),
    ],
)
def test_junk_is_no_summary(junk):
    with pytest.raises(msgspec.DecodeError):
        decode_summary(junk)


@given(st.sampled_from(lines("unread")), st.integers(0, 12), st.sampled_from([None, -1, 0.5, "x", [], {}, True]))
def test_a_damaged_summary_is_read_or_refused_as_junk(line, place, value):
    values = msgspec.json.decode(line)
    values[place] = value
    try:
        summary = decode_summary(msgspec.json.encode(values))
    except msgspec.DecodeError:
        return
    assert decode_summary(msgspec.json.encode(summary)) == summary

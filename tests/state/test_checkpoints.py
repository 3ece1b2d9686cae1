"""A checkpoint stays right when the fields and signals around it change."""

import gzip
import json
import random
import shutil
import subprocess
import sys

import numpy as np
import pytest
from drives import ROOT, Run
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from wattline import Bundle
from wattline.state.checkpoints import Checkpoint
from wattline.state.rows import Field, RowType

STORED = ROOT / "tests" / "stored" / "format-1"
NAMES = st.lists(st.sampled_from("abcdefg"), min_size=1, unique=True)


def lines(name):
    return list(map(json.loads, gzip.decompress((STORED / "engine" / name).read_bytes()).splitlines()))


def carry_on(saved):
    """Two buses in mid-trip, one of them with a gap that late data has begun to fill."""
    result = Run(Bundle.load(STORED / "bundle"))
    result.engine.restore(saved)
    result.feed(lines("unread.jsonl.gz")).finish()
    return result.rows("power"), result.latest("trips", "stops")


def assert_as_released(power, segments):
    """But for distance, which now follows the odometer, the order of late rows, and the correction."""
    for found, released in (
        (power, lines("power.jsonl.gz")),
        (segments, json.loads((STORED / "engine" / "segments.json").read_text())),
    ):
        in_order = (sorted(rows, key=lambda row: (row["trip_id"], row.get("time"))) for rows in (found, released))
        for one, other in zip(*in_order, strict=True):
            assert set(one["flags"].split()) == set(other.pop("flags").split())
            assert one.get("distance_km", 0) == approx(other.pop("distance_km", 0), rel=0.01)
            other.pop("revision", None)
            for name in other.keys() & {"adapted_kw", "lower_kw", "upper_kw"}:
                assert one[name] == approx(other.pop(name), abs=5)
            assert {name: one[name] for name in other} == approx(other, abs=1e-6)


def test_a_released_checkpoint_carries_on_as_that_release_did():
    assert_as_released(*carry_on((STORED / "engine" / "checkpoint.bin").read_bytes()))


def test_a_checkpoint_outlives_a_version_with_other_signals_fields_flags_and_totals(tmp_path):
    """The package itself is edited, as a later version would be, and run on today's checkpoint."""
    package = shutil.copytree(ROOT / "wattline", tmp_path / "wattline", ignore=shutil.ignore_patterns("__pycache__"))

    def change(file, old, new):
        text = (package / file).read_text()
        assert text.count(old) == 1, old
        (package / file).write_text(text.replace(old, new))

    soc = next(line for line in (package / "telemetry/signals.py").read_text().splitlines(True) if '("soc_pct"' in line)
    change("telemetry/signals.py", soc, "")
    change("telemetry/signals.py", "SIGNALS = (\n", f'SIGNALS = (\n    Signal("wipers", "", 0, 1),\n{soc}')
    change("telemetry/signals.py", '    Signal("min_cell_voltage_v"', '    # Signal("min_cell_voltage_v"')
    change("telemetry/signals.py", "\n)\n\nNAMES", '\n    Signal("horn", "", 0, 1),\n)\n\nNAMES')
    change("schemas/flags.py", "    no_power = auto()\n", "    first = auto()\n    no_power = auto()\n")
    change("schemas/segments.py", "    physics_kwh: Total\n", "    heating_kwh: Total\n    physics_kwh: Total\n")
    change("trips/ledger.py", "LEDGER = RowType(\n", 'LEDGER = RowType(\n    Field("novelty", default=7),\n')
    change(
        "trips/ledger.py",
        '("trip", "idle", "charging")\nTRIP, IDLE, CHARGING',
        '("idle", "charging", "trip")\nIDLE, CHARGING, TRIP',
    )

    today = Run(Bundle.load(STORED / "bundle"))
    today.engine.restore((STORED / "engine" / "checkpoint.bin").read_bytes())
    (tmp_path / "saved").write_bytes(today.engine.save())
    script = (
        f"import json, sys; sys.path[1:1] = {[str(ROOT / 'tests'), str(ROOT / 'tests' / 'state')]};"
        "from test_checkpoints import carry_on; print(json.dumps(carry_on(open('saved', 'rb').read())))"
    )
    later = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert later.returncode == 0, later.stderr
    power, segments = json.loads(later.stdout)
    assert_as_released(power, segments)
    assert [segment["heating_kwh"] for segment in segments] == [0, 0]


@given(NAMES, NAMES, NAMES, NAMES, st.integers(0, 99))
def test_each_number_keeps_its_name_and_a_new_one_takes_its_default(fields, places, new_fields, new_places, seed):
    dice = random.Random(seed)

    def row_type(names, axis):
        return RowType(*(Field(name, dice.choice(["f8", "f4", "i8"]), -1, [axis]) for name in names))

    old, new = row_type(fields, places), row_type(new_fields, new_places)
    rows, value = np.repeat(old.blank, 3), {(name, place): dice.randrange(999) for name in fields for place in places}
    for name in fields:
        rows[name] = [value[name, place] for place in places]
    restored = new.restore(old.store(rows))
    for name in new_fields:
        assert restored[name].tolist() == [[value.get((name, place), -1) for place in new_places]] * 3


@pytest.mark.parametrize(
    ("meaning", "stored", "expected"), [("codes", [0, 1, 2], [2, 0, 1]), ("bits", [0b001, 0b010, 0b111], [4, 0, 6])]
)
def test_codes_and_flags_are_read_by_name(meaning, stored, expected):
    old, new = (RowType(Field("kind", "i8", **{meaning: list(names)})) for names in ("abc", "dca"))
    assert new.restore(old.store(np.array(stored).view(old.dtype)))["kind"].tolist() == expected


def test_a_table_that_the_checkpoint_lacks_starts_blank():
    checkpoint = Checkpoint.decode((STORED / "engine" / "checkpoint.bin").read_bytes())
    checkpoint.tables["gone"] = checkpoint.tables.pop("presence")
    result = Run(Bundle.load(STORED / "bundle"))
    result.engine.restore(checkpoint.encode())
    assert len(result.tick(1, 100).trips) == 2

"""Whole tables in memory, and the spill file."""

import numpy as np
import pytest

from wattline.config import Layout
from wattline.errors import WattlineError
from wattline.io import text_tables
from wattline.io.sheets import Sheet
from wattline.io.spill import SpillFile
from wattline.models.tabular.reading import TypedTable


def test_a_broken_line_stops_a_sheet_and_is_listed_by_a_typed_table(tmp_path):
    (path := tmp_path / "trips.csv").write_text("bus,km\na,1\nb,2,3\n,\nc,4\n")
    with pytest.raises(WattlineError, match="line 3: 3 cells under a header of 2"):
        Sheet(path, {"bus": (), "km": ()}, ["bus"])
    table = TypedTable(path, ["km"], Layout(), "UTC")
    assert table.broken == [(3, "3 cells under a header of 2")]
    assert (table.lines.tolist(), table.read("km", "number").tolist()) == ([2, 5], [1, 4])


def test_a_sheet_reads_a_column_whose_type_differs_between_chunks(tmp_path, monkeypatch):
    monkeypatch.setattr(text_tables, "_CHUNK_CHARACTERS", 1)
    (path := tmp_path / "trips.jsonl").write_text('{"km": 1.5}\n{"km": "2.5"}\n')
    assert Sheet(path, {"km": ()}, ["km"]).numbers("km", 0, 9).tolist() == [1.5, 2.5]


@pytest.mark.parametrize("memory_bytes", [0, 100, 1 << 20])
def test_a_spill_gives_back_its_blocks_however_reads_and_writes_interleave(memory_bytes):
    random, written = np.random.default_rng(0), []
    with SpillFile(memory_bytes) as spill:
        for _ in range(30):
            block = random.random((random.integers(4), 3))
            written.append((spill.append(block.tobytes()), block))
            extent, expected = written[random.integers(len(written))]
            assert spill.read(extent) == expected.tobytes()

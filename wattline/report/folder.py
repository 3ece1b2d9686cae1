"""The files of a replay's output folder."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from msgspec.structs import astuple

from wattline.charging import vdv463
from wattline.engine.outputs import FORMAT, Output, Power, Segment
from wattline.kernels import Array
from wattline.report.digest import Digest, Session
from wattline.report.files import as_json, check_folder, write_csv

_TEXT_COLUMNS = ("vehicle_id", "trip_id", "mode", "flags", "model")
POWER_SCHEMA = pa.schema(
    [
        (
            name,
            pa.timestamp("ms", "UTC") if name == "time" else pa.string() if name in _TEXT_COLUMNS else pa.float64(),
        )
        for name in Power.__struct_fields__
    ],
    metadata={"wattline.format": str(FORMAT)},
)
_GROUP_ROWS = 100_000
_encode_lines = msgspec.json.Encoder().encode_lines


def power_table(output: Output) -> Any:
    columns = output.tables["power"]
    return pa.Table.from_arrays(
        [_arrow(columns[field.name], field.type) for field in POWER_SCHEMA], schema=POWER_SCHEMA
    )


def _arrow(column: Array, kind: Any) -> Any:
    """From buffers, because `pa.array` imports pandas, which takes longer than a small replay."""
    if column.dtype == object:
        starts = np.flatnonzero(np.append(True, column[1:] != column[:-1]))
        cells, lengths = column[starts].tolist(), np.diff(starts, append=len(column))
        codes = {text: code for code, text in enumerate(set(cells))}
        texts = [text.encode() for text in codes]
        ends = np.cumsum([0, *map(len, texts)], dtype=np.int32)
        distinct = pa.Array.from_buffers(kind, len(texts), [None, pa.py_buffer(ends), pa.py_buffer(b"".join(texts))])
        runs = np.fromiter(map(codes.__getitem__, cells), np.int32, len(cells))
        return distinct.take(_arrow(np.repeat(runs, lengths), pa.int32()))
    if column.dtype.kind == "M":
        column = column.astype("M8[ms]").view(np.int64)
    valid = np.packbits(~np.isnan(column), bitorder="little")
    return pa.Array.from_buffers(kind, len(column), [pa.py_buffer(valid), pa.py_buffer(np.ascontiguousarray(column))])


class Folder:
    def __init__(self, path: Path, power: Any, rejected: BinaryIO) -> None:
        self.path = path
        self._power, self._rejected = power, rejected
        self._waiting: list[Any] = []

    def add(self, output: Output) -> None:
        self._rejected.write(_encode_lines(output.rejected))
        if "power" in output.tables:
            self._waiting.append(power_table(output))
        if sum(map(len, self._waiting)) >= _GROUP_ROWS:
            self._write_power()

    def finish(self, digest: Digest, summary: dict[str, Any], presystem: str) -> None:
        self._write_power()
        for name, kinds in {"trips": ["trip"], "stops": ["idle", "charging"]}.items():
            write_csv(self.path / f"{name}.csv", Segment.__struct_fields__, map(astuple, digest.segments(*kinds)))
        write_csv(self.path / "sessions.csv", Session.__struct_fields__, map(astuple, digest.sessions()))
        (self.path / "drift.jsonl").write_bytes(_encode_lines(digest.drift))
        requests = list(digest.requests.values())
        (self.path / "charging.jsonl").write_bytes(_encode_lines(requests))
        (self.path / "vdv463.json").write_bytes(as_json(vdv463.whole_message(requests, presystem)))
        (self.path / "summary.json").write_bytes(as_json({"format": FORMAT} | summary))

    def _write_power(self) -> None:
        if self._waiting:
            self._power.write_table(pa.concat_tables(self._waiting))
        self._waiting = []


@contextmanager
def writing(out: Path) -> Iterator[Folder]:
    """Files take their places only once all are whole, so a failed replay leaves the last one's alone."""
    check_folder(out)
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out, prefix=".writing-") as name:
        scratch = Path(name)
        options = {"use_dictionary": _TEXT_COLUMNS, "write_statistics": ["vehicle_id", "time"]}
        with (
            pq.ParquetWriter(scratch / "power.parquet", POWER_SCHEMA, **options) as power,
            (scratch / "rejected.jsonl").open("wb") as rejected,
        ):
            yield Folder(scratch, power, rejected)
        for path in scratch.iterdir():
            path.replace(out / path.name)

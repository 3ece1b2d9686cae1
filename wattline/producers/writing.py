"""Records as a file in the native layout."""

import gzip
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from wattline.errors import WattlineError
from wattline.io.tables import format_of
from wattline.io.writing import InputFiles, staged_file
from wattline.telemetry.records import Records
from wattline.telemetry.signals import NAMES, ROUTE
from wattline.telemetry.wire import as_objects

SCHEMA = pa.schema(
    (name, pa.string() if name.endswith("_id") else pa.float64()) for name in ("vehicle_id", "time", *NAMES)
)


def records_table(records: Records) -> Any:
    """`records` as an Arrow table, with a column for each signal."""
    columns = [records.vehicle, records.time, *records.values.T]
    columns[2 + ROUTE] = list(map(records.labels.get, records.values[:, ROUTE].tolist()))
    arrays = [pa.array(column, field.type, from_pandas=True) for column, field in zip(columns, SCHEMA, strict=True)]
    return pa.Table.from_arrays(arrays, schema=SCHEMA)


def write_records(batches: Iterable[Records], path: Path, inputs: InputFiles = ()) -> None:
    """Write `batches` at `path`, in the format that its name gives, unless that would replace one of `inputs`."""
    writers = {".csv": pyarrow.csv.CSVWriter, ".parquet": pyarrow.parquet.ParquetWriter, ".jsonl": None}
    if format_of(path) not in writers or path.name.endswith(".parquet.gz"):
        raise WattlineError(f"{path}: the name must end in .csv, .csv.gz, .parquet or .jsonl.")
    with (
        staged_file(path, inputs) as new,
        gzip.open(new, "wb", compresslevel=3) if path.suffix == ".gz" else new.open("wb") as file,
    ):
        if table_writer := writers[format_of(path)]:
            with table_writer(file, SCHEMA) as writer:
                for records in batches:
                    writer.write_table(records_table(records))
            return
        for records in batches:
            objects = as_objects(records.vehicle, records.time, records.values, records.labels)
            file.write(msgspec.json.Encoder().encode_lines(objects))

"""Outputs as the files of a folder."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import msgspec
import pyarrow as pa
from msgspec.structs import astuple

from wattline.io.csv_files import csv_writer
from wattline.schemas.batch import Batch
from wattline.schemas.registry import OUTPUTS, engine_outputs
from wattline.sinks.arrow import GROUP_ROWS, arrow_schema, arrow_table, parquet_writer

_Writer = Callable[[Batch], object]


class FolderSink(ExitStack):
    """Writes each output to the file that the registry names. They are whole once the sink has been left."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        formats = {".parquet": _parquet, ".csv": _csv, ".jsonl": _json_lines}
        self._writers = {
            name: self.enter_context(formats[Path(output.file).suffix](folder / output.file, name))
            for name, output in engine_outputs().items()
        }

    def write(self, batch: Batch) -> None:
        """Append the batch's rows to their files."""
        for name in batch:
            self._writers[name](batch)


@contextmanager
def _json_lines(path: Path, name: str) -> Iterator[_Writer]:
    with path.open("wb") as file:
        yield lambda batch: file.write(msgspec.json.Encoder().encode_lines(batch.rows(name)))


@contextmanager
def _csv(path: Path, name: str) -> Iterator[_Writer]:
    with csv_writer(path, OUTPUTS[name].row_type.__struct_fields__) as write_rows:
        yield lambda batch: write_rows(map(astuple, batch.rows(name)))


@contextmanager
def _parquet(path: Path, name: str) -> Iterator[_Writer]:
    waiting = list[Any]()

    def flush() -> None:
        if waiting:
            file.write_table(pa.concat_tables(waiting))
        waiting.clear()

    def write(batch: Batch) -> None:
        waiting.append(arrow_table(batch, name))
        if sum(map(len, waiting)) >= GROUP_ROWS:
            flush()

    with parquet_writer(path, arrow_schema(name)) as file:
        yield write
        flush()

"""The one reader of tables that people save: CSV, xlsx, Parquet and JSON, in chunks."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from wattline.errors import WattlineError
from wattline.io.cells import distinct_words
from wattline.io.chunks import TITLE_LINES, Chunk, Table, locate_columns, plain_name, read_errors
from wattline.io.json_tables import json_lines_table, json_table
from wattline.io.text_tables import csv_table

__all__ = [
    "CHUNK_ROWS",
    "SUFFIXES",
    "Chunk",
    "Table",
    "arrow_table",
    "first_words",
    "format_of",
    "frame_table",
    "open_table",
    "open_tables",
    "plain_name",
]

SUFFIXES = (".csv", ".tsv", ".parquet", ".json", ".jsonl", ".ndjson", ".xlsx")
CHUNK_ROWS = 65_536
"""Rows read at a time. It is Arrow's default for Parquet, and about 14 MB of records."""
_SAMPLED_ROWS = 2000
"""Chosen to show what a column holds, at little cost."""


def format_of(path: Path) -> str:
    """Return the suffix of `path` in lower case, ignoring a final `.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def open_table(path: Path, is_header: Callable[[set[str]], bool], encoding: str = "utf-8-sig") -> Table:
    """Open a table, in the format that its suffix names, or else as CSV.

    Args:
        path: The file. Text may be gzipped.
        is_header: Given the plain names on a line of a CSV or a sheet, says whether it is the header.
        encoding: That of a text file.

    Returns:
        The table. For a workbook, it is the first sheet that has such a header.

    Raises:
        WattlineError: If the file is missing, empty or unreadable.
    """
    if not path.is_file():
        raise WattlineError(f"{path}: no such file.")
    match format_of(path):
        case ".parquet":
            return _parquet(path)
        case ".json":
            return json_table(path, encoding)
        case ".jsonl" | ".ndjson":
            return json_lines_table(path, encoding)
        case ".xlsx":
            return next(_workbook(path, is_header))
        case _:
            return csv_table(path, is_header, encoding)


def open_tables(path: Path, is_header: Callable[[set[str]], bool], encoding: str = "utf-8-sig") -> Iterator[Table]:
    """Like `open_table`, with the same arguments, but yield every sheet of a workbook that has such a header."""
    if format_of(path) == ".xlsx" and path.is_file():
        return _workbook(path, is_header)
    return iter([open_table(path, is_header, encoding)])


def first_words(table: Table, columns: Iterable[str]) -> dict[str, list[str]]:
    """Return the distinct texts in the first rows of each of these `columns` of `table`, without the blank.

    A column that is absent, named twice, or holds lists or bytes, is left out.
    """
    counts = Counter(map(plain_name, table.header))
    wanted = {name: plain for name in columns if counts[plain := plain_name(name)] == 1}
    chunk = next(table.chunks(list(wanted.values())), None) if wanted else None
    found = {}
    for name, plain in wanted.items():
        if chunk and plain in chunk.columns:
            with suppress(pa.ArrowException):
                found[name] = list(filter(None, distinct_words(chunk.columns[plain][:_SAMPLED_ROWS])[0]))
    return found


def _workbook(path: Path, is_header: Callable[[set[str]], bool]) -> Iterator[Table]:
    from wattline.io import workbooks

    def table(name: str, rows: list[list[Any]], at: int) -> Table:
        header = list(map(str, rows[at]))
        columns = list(map(workbooks.as_column, zip(*rows[at + 1 :], strict=True)))
        lines = np.arange(at + 2, len(rows) + 1)

        def chunks(wanted: Sequence[str]) -> Iterator[Chunk]:
            located = locate_columns(name, header, wanted)
            for start in range(0, len(lines), CHUNK_ROWS):
                part = {plain: columns[index][start : start + CHUNK_ROWS] for plain, index in located.items()}
                yield Chunk(
                    part, lines[start : start + CHUNK_ROWS], share_read=min((start + CHUNK_ROWS) / len(lines), 1)
                )

        return Table(name, header, chunks)

    found, fallback = 0, None
    for sheet, rows in workbooks.sheets(path):
        tops = [{plain_name(str(cell)) for cell in row} - {""} for row in rows[:TITLE_LINES]]
        headers = [at for at, names in enumerate(tops) if len(names) > 1 and is_header(names)]
        if headers:
            found += 1
            yield table(f"{path}, sheet {sheet}" if found > 1 else str(path), rows, headers[0])
        elif any(tops) and not fallback:
            fallback = table(str(path), rows[:TITLE_LINES], tops.index(max(tops, key=len)))
    if not found:
        if not fallback:
            raise WattlineError(f"{path}: the workbook is empty.")
        yield fallback


def arrow_table(name: str, header: list[str], rows: int, batches: Callable[[list[str]], Iterable[Any]]) -> Table:
    """Return a table that reads from Arrow record batches.

    Args:
        name: What error messages call it.
        header: Its columns' names.
        rows: How many rows it has, for reporting progress.
        batches: Given some of the names in `header`, yields batches with those columns.
    """

    def chunks(wanted: Sequence[str]) -> Iterator[Chunk]:
        names = {header[index]: plain for plain, index in locate_columns(name, header, wanted).items()}
        first = 1
        with read_errors(name):
            for batch in batches(list(names)):
                columns = {plain: batch.column(column) for column, plain in names.items()}
                yield Chunk(
                    columns,
                    np.arange(first, first + len(batch)),
                    share_read=(first + len(batch)) / (rows + 1),
                )
                first += len(batch)

    return Table(name, header, chunks)


def frame_table(name: str, frame: Any) -> Table:
    """Return the pandas DataFrame `frame` as a table called `name`. Object and sparse columns are read as text."""
    import pandas as pd

    frame = frame.rename(columns=str)

    def batches(names: list[str]) -> Iterator[Any]:
        kinds = frame.dtypes[names].items()
        untyped = {column: "string" for column, kind in kinds if kind.kind == "O" or isinstance(kind, pd.SparseDtype)}
        for start in range(0, len(frame), CHUNK_ROWS):
            part = frame.iloc[start : start + CHUNK_ROWS][names].astype(untyped)
            yield from pa.Table.from_pandas(part, preserve_index=False).combine_chunks().to_batches()

    return arrow_table(name, list(frame.columns), len(frame), batches)


def _parquet(path: Path) -> Table:
    import pyarrow.parquet as pq

    with read_errors(path):
        file = pq.ParquetFile(path, pre_buffer=False, buffer_size=1 << 20)
    return arrow_table(
        str(path),
        file.schema_arrow.names,
        file.metadata.num_rows,
        lambda names: file.iter_batches(CHUNK_ROWS, columns=names),
    )

"""The one reader of tables that people save: CSV, xlsx, Parquet and JSON Lines, in chunks."""

import csv
import gzip
import io
import json
import os
import re
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import IO, Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.json

from wattline.arrays import Array
from wattline.errors import WattlineError

SUFFIXES = (".csv", ".tsv", ".parquet", ".jsonl", ".ndjson", ".xlsx")
CHUNK_ROWS = 65_536
MAX_LINE_LENGTH = 1 << 20

_CHUNK_CHARACTERS = 8 << 20
_TITLE_LINES = 30
_SEPARATORS = ",;\t|"


def plain_name(name: str) -> str:
    """A column's name without its case, spacing or punctuation."""
    return re.sub(r"[\W_]+", "", name).casefold()


def format_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


@dataclass
class Chunk:
    columns: dict[str, Any]
    """Arrow arrays, by plain name."""
    lines: Array
    """Each row's line, or its number in a file without lines."""
    broken: list[tuple[int, str, str]] = field(default_factory=list)
    """Lines that are not rows: the number, the fault and the text."""
    decimal_comma_likely: bool = False
    share_read: float = 1.0
    """Of the file, at this chunk's end."""


@dataclass
class Table:
    name: str
    header: list[str]
    chunks: Callable[[Sequence[str]], Iterator[Chunk]]
    """Reads those of the given columns that exist."""


def open_table(path: Path, is_header: Callable[[set[str]], bool], encoding: str = "utf-8-sig") -> Table:
    """Open a file. In a CSV, the header is the first line whose plain names pass `is_header`."""
    if not path.is_file():
        raise WattlineError(f"{path}: no such file.")
    match format_of(path):
        case ".parquet":
            return _parquet(path)
        case ".jsonl" | ".ndjson":
            return _json_lines(path, encoding)
        case ".xlsx":
            return next(_workbook(path, is_header))
        case _:
            return _csv(path, is_header, encoding)


def open_tables(path: Path, is_header: Callable[[set[str]], bool], encoding: str = "utf-8-sig") -> Iterator[Table]:
    """A workbook has a table for each sheet with such a header."""
    if format_of(path) == ".xlsx" and path.is_file():
        return _workbook(path, is_header)
    return iter([open_table(path, is_header, encoding)])


def text_lines(path: Path) -> Iterator[tuple[int, str]]:
    for first, block, _ in _blocks(path, "utf-8-sig"):
        yield from enumerate(block.split("\n")[:-1], first)


def _workbook(path: Path, is_header: Callable[[set[str]], bool]) -> Iterator[Table]:
    from wattline.io import workbooks

    def table(name: str, rows: list[list[Any]], at: int) -> Table:
        header = list(map(str, rows[at]))
        columns = list(map(workbooks.as_column, zip(*rows[at + 1 :], strict=True)))
        lines = np.arange(at + 2, len(rows) + 1)

        def chunks(wanted: Sequence[str]) -> Iterator[Chunk]:
            located = _locate(name, header, wanted)
            for start in range(0, len(lines), CHUNK_ROWS):
                part = {plain: columns[index][start : start + CHUNK_ROWS] for plain, index in located.items()}
                yield Chunk(
                    part, lines[start : start + CHUNK_ROWS], share_read=min((start + CHUNK_ROWS) / len(lines), 1)
                )

        return Table(name, header, chunks)

    found, fallback = 0, None
    for sheet, rows in workbooks.sheets(path):
        tops = [{plain_name(str(cell)) for cell in row} - {""} for row in rows[:_TITLE_LINES]]
        headers = [at for at, names in enumerate(tops) if len(names) > 1 and is_header(names)]
        if headers:
            found += 1
            yield table(f"{path}, sheet {sheet}" if found > 1 else str(path), rows, headers[0])
        elif any(tops) and not fallback:
            fallback = table(str(path), rows[:_TITLE_LINES], tops.index(max(tops, key=len)))
    if not found:
        if not fallback:
            raise WattlineError(f"{path}: the workbook is empty.")
        yield fallback


def arrow_table(name: str, header: list[str], rows: int, batches: Callable[[list[str]], Iterable[Any]]) -> Table:
    """A table from typed Arrow batches, which `batches` supplies for the columns that it is given."""

    def chunks(wanted: Sequence[str]) -> Iterator[Chunk]:
        names = {header[index]: plain for plain, index in _locate(name, header, wanted).items()}
        first = 1
        with _reading(name):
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
    """A DataFrame's columns. Those with no plain type are read as text."""
    import pandas as pd

    frame = frame.rename(columns=str)

    def batches(names: list[str]) -> Iterator[Any]:
        kinds = frame.dtypes[names].items()
        untyped = {column: "string" for column, kind in kinds if kind.kind == "O" or isinstance(kind, pd.SparseDtype)}
        for start in range(0, len(frame), CHUNK_ROWS):
            part = frame.iloc[start : start + CHUNK_ROWS][names].astype(untyped)
            yield from pa.Table.from_pandas(part, preserve_index=False).combine_chunks().to_batches()

    return arrow_table(name, list(frame.columns), len(frame), batches)


def _locate(name: str, header: list[str], wanted: Sequence[str]) -> dict[str, int]:
    plain = [plain_name(column) for column in header]
    for column in wanted:
        if plain.count(column) > 1:
            raise WattlineError(f"{name}: two columns are named {header[plain.index(column)]!r}; rename one.")
    return {column: plain.index(column) for column in wanted if column in plain}


@contextmanager
def _reading(name: object) -> Iterator[None]:
    try:
        yield
    except (OSError, EOFError, UnicodeError, zlib.error, pa.ArrowException) as error:
        raise WattlineError(f"{name}: cannot be read: {error}") from None


def _parquet(path: Path) -> Table:
    import pyarrow.parquet as pq

    with _reading(path):
        file = pq.ParquetFile(path, pre_buffer=False, buffer_size=1 << 20)
    return arrow_table(
        str(path),
        file.schema_arrow.names,
        file.metadata.num_rows,
        lambda names: file.iter_batches(CHUNK_ROWS, columns=names),
    )


def _open_text(path: Path, encoding: str) -> IO[str]:
    # A stray byte spoils only its own cell; where that cell matters, its reader says so.
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    return opener(path, "rt", encoding=encoding, errors="replace")


def _blocks(path: Path, encoding: str, skip: int = 0) -> Iterator[tuple[int, str, float]]:
    """Runs of whole lines, each with the number of its first and the share of the file read by its end."""
    with _reading(path), _open_text(path, encoding) as text:
        for _ in range(skip):
            text.readline()
        first = skip + 1
        while block := text.read(_CHUNK_CHARACTERS):
            rest = text.readline(MAX_LINE_LENGTH)
            if len(rest) == MAX_LINE_LENGTH:
                line = first + block.count("\n")
                raise WattlineError(f"{path}: line {line} is longer than {MAX_LINE_LENGTH} characters.")
            block += rest
            share_read = os.lseek(text.fileno(), 0, os.SEEK_CUR) / path.stat().st_size
            yield first, block if block.endswith("\n") else block + "\n", share_read
            first += block.count("\n")


def _first_lines(path: Path, encoding: str, count: int) -> list[str]:
    with _reading(path), _open_text(path, encoding) as text:
        lines = list(islice(iter(lambda: text.readline(MAX_LINE_LENGTH), ""), count))
    if not any(line.strip() for line in lines):
        raise WattlineError(f"{path}: the file is empty.")
    if "\0" in lines[0]:
        raise WattlineError(
            f"{path}: not {encoding.removesuffix('-sig')} text. Save it as UTF-8 CSV, or set layout.encoding."
        )
    return lines


def _cells(line: str, separator: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:
        return []


def _csv(path: Path, is_header: Callable[[set[str]], bool], encoding: str) -> Table:
    candidates = [
        (_cells(line, separator), separator, number)
        for number, line in enumerate(_first_lines(path, encoding, _TITLE_LINES), 1)
        for separator in _SEPARATORS
    ]
    recognised = [found for found in candidates if len(found[0]) > 1 and is_header(set(map(plain_name, found[0])))]
    # Failing that the widest line, so that the caller can say which columns it found.
    header, separator, number = recognised[0] if recognised else max(candidates, key=lambda found: len(found[0]))

    def chunks(wanted: Sequence[str]) -> Iterator[Chunk]:
        located = _locate(str(path), header, wanted)
        for first, block, share_read in _blocks(path, encoding, skip=number):
            with _reading(path):
                yield replace(_csv_chunk(block, first, header, separator, located), share_read=share_read)

    return Table(str(path), header, chunks)


def _csv_chunk(block: str, first: int, header: list[str], separator: str, located: dict[str, int]) -> Chunk:
    def parse(text: str) -> dict[str, Any]:
        table = pyarrow.csv.read_csv(
            io.BytesIO(text.encode()),
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=1 << 26, column_names=list(map(str, range(len(header))))
            ),
            pyarrow.csv.ParseOptions(delimiter=separator, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(
                include_columns=[str(index) for index in located.values()],
                column_types={str(index): pa.string() for index in located.values()},
                strings_can_be_null=True,
                check_utf8=False,
            ),
        )
        return {name: table.column(str(index)).combine_chunks() for name, index in located.items()}

    count = block.count("\n")
    try:
        columns = parse(block)
        if all(len(column) == count for column in columns.values()):
            return Chunk(columns, np.arange(first, first + count), [], separator == ";")
    except pa.ArrowInvalid:
        pass

    # Some line is ragged or leaves a quote open. Taken one by one, it cannot swallow its neighbours.
    named = max(index for index, name in enumerate(header, 1) if name.strip())
    padded, broken = io.StringIO(), []
    writer = csv.writer(padded, delimiter=separator)
    for number, line in enumerate(block.split("\n")[:-1], first):
        cells = _cells(line, separator)
        if line.strip() and (len(cells) < named or any(cells[len(header) :])):
            broken.append((number, f"{len(cells)} cells under a header of {named}", line))
            cells = []
        writer.writerow((cells + [""] * len(header))[: len(header)])
    return Chunk(parse(padded.getvalue()), np.arange(first, first + count), broken, separator == ";")


def _objects(lines: Iterable[str], first: int) -> tuple[dict[int, dict[str, Any]], list[tuple[int, str, str]]]:
    objects, broken = {}, []
    for number, line in enumerate(lines, first):
        try:
            # Not msgspec, which refuses the NaN that Python programs write.
            objects[number] = msgspec.convert(json.loads(line), dict)
        except (ValueError, RecursionError) as error:
            if line.strip():
                broken.append((number, str(error), line))
    return objects, broken


def _json_lines(path: Path, encoding: str) -> Table:
    def chunks(wanted: Sequence[str]) -> Iterator[Chunk]:
        for first, block, share_read in _blocks(path, encoding):
            if (table := _regular_json(block, schema)) is not None:
                named = {plain_name(key): table.column(key).combine_chunks() for key in table.column_names}
                lines = np.arange(first, first + len(table))
                yield Chunk({name: named[name] for name in wanted if name in named}, lines, share_read=share_read)
                continue
            objects, broken = _objects(block.split("\n"), first)
            rows, keys = list(objects.values()), set().union(*objects.values())
            if len(set(map(plain_name, keys))) < len(keys):
                rows, keys = [{plain_name(key): row[key] for key in row} for row in rows], set(map(plain_name, keys))
            columns = {
                plain_name(key): _json_column([row.get(key) for row in rows])
                for key in keys
                if plain_name(key) in wanted
            }
            yield Chunk(columns, np.array(list(objects), np.int64), broken, share_read=share_read)

    sample, _ = _objects(_first_lines(path, encoding, 1000), 1)
    if not sample:
        raise WattlineError(f"{path}: not JSON Lines, which has one object on each line.")
    keys = list(dict.fromkeys(key for row in sample.values() for key in row))
    # Given no types, Arrow would read times itself, and lose their zones.
    schema = {key: _json_type([row.get(key) for row in sample.values()]) for key in keys}
    schema = schema if len(set(map(plain_name, keys))) == len(keys) else {}
    return Table(str(path), keys, chunks)


def _json_type(cells: list[Any]) -> Any:
    kinds = set(map(type, cells)) - {type(None)}
    is_exact = all(abs(cell) < 2**53 for cell in cells if isinstance(cell, int))
    return pa.bool_() if kinds == {bool} else pa.float64() if kinds <= {int, float} and is_exact else pa.string()


def _regular_json(block: str, schema: dict[str, Any]) -> Any:
    """None unless every line is an object like the first ones."""

    options = pyarrow.json.ParseOptions(pa.schema(schema), unexpected_field_behavior="error")
    try:
        table = pyarrow.json.read_json(io.BytesIO(block.encode()), pyarrow.json.ReadOptions(False, 1 << 26), options)
    except pa.ArrowException:
        return None
    return table if len(table) == block.count("\n") else None


def _json_column(cells: list[Any]) -> Any:
    if set(map(type, cells)) <= {float, type(None)}:
        return pa.array(cells, pa.float64())
    return pa.array([None if cell is None else str(cell).encode(errors="replace") for cell in cells], pa.string())

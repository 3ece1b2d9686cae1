"""Reading CSV, JSON Lines and plain lines in chunks, so that one bad line never spoils another."""

import csv
import gzip
import io
import json
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import IO, Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.json

from wattline.errors import WattlineError
from wattline.io.chunks import TITLE_LINES, Chunk, Table, locate_columns, plain_name, read_errors

MAX_LINE_LENGTH = 1 << 20
"""In characters. Chosen far above any real row, so that a file with no line ends is refused quickly."""

_CHUNK_CHARACTERS = 8 << 20
"""Text read at a time. Chosen to give about as many rows as a chunk of another format."""
_SEPARATORS = ",;\t|"


def text_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Yield each line of the UTF-8 file at `path` with its number, counted from 1."""
    for first, block, _ in _blocks(path, "utf-8-sig"):
        yield from enumerate(block.split("\n")[:-1], first)


def _open_text(path: Path, encoding: str) -> IO[str]:
    # A stray byte spoils only its own cell; where that cell matters, its reader says so.
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    return opener(path, "rt", encoding=encoding, errors="replace")


def _blocks(path: Path, encoding: str, skip: int = 0) -> Iterator[tuple[int, str, float]]:
    """Runs of whole lines, each with the number of its first and the share of the file read by its end."""
    with read_errors(path), _open_text(path, encoding) as text:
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
    with read_errors(path), _open_text(path, encoding) as text:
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


def csv_table(path: Path, is_header: Callable[[set[str]], bool], encoding: str) -> Table:
    """Open the CSV at `path` in this `encoding`. The header and separator are the first that pass `is_header`."""
    candidates = [
        (_cells(line, separator), separator, number)
        for number, line in enumerate(_first_lines(path, encoding, TITLE_LINES), 1)
        for separator in _SEPARATORS
    ]
    recognised = [found for found in candidates if len(found[0]) > 1 and is_header(set(map(plain_name, found[0])))]
    # Failing that the widest line, so that the caller can say which columns it found.
    header, separator, number = recognised[0] if recognised else max(candidates, key=lambda found: len(found[0]))

    def chunks(wanted: Sequence[str]) -> Iterator[Chunk]:
        located = locate_columns(str(path), header, wanted)
        for first, block, share_read in _blocks(path, encoding, skip=number):
            with read_errors(path):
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


def json_lines_table(path: Path, encoding: str) -> Table:
    """Open the JSON Lines at `path` in this `encoding`. The header is the keys of its first thousand lines."""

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
    """Parse `block` with Arrow. The result is None unless every line is an object that fits `schema`."""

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

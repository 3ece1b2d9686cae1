"""Reading CSV and plain lines in chunks, so that one bad line never spoils another."""

import csv
import gzip
import io
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from wattline.errors import WattlineError
from wattline.io.chunks import TITLE_LINES, Chunk, Table, locate_columns, plain_name, read_errors
from wattline.io.read_ahead import read_ahead

MAX_LINE_LENGTH = 1 << 20
"""In characters. Chosen far above any real row, so that a file with no line ends is refused quickly."""

_CHUNK_CHARACTERS = 8 << 20
"""Text read at a time. Chosen to give about as many rows as a chunk of another format."""
_SEPARATORS = ",;\t|"
_INFLUXDB_ANNOTATIONS = ("#group,", "#datatype,", "#default,")


def text_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Yield each line of the UTF-8 file at `path` with its number, counted from 1."""
    for first, block, _ in line_blocks(path, "utf-8-sig"):
        yield from enumerate(block.split("\n")[:-1], first)


def open_text(path: Path, encoding: str) -> IO[str]:
    """Open the file at `path`, which may be gzipped, as text in this `encoding`."""
    # A stray byte spoils only its own cell; where that cell matters, its reader says so.
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    return opener(path, "rt", encoding=encoding, errors="replace")


def share_read(path: Path, text: IO[str]) -> float:
    """Return the fraction of the file at `path` that has been read through `text`."""
    return os.lseek(text.fileno(), 0, os.SEEK_CUR) / path.stat().st_size


def line_blocks(path: Path, encoding: str, skip: int = 0) -> Iterator[tuple[int, str, float]]:
    """Yield runs of whole lines of the file at `path` in this `encoding`, after the first `skip` lines.

    Each comes after the number of its first line, and before the share of the file read by its end.
    """
    with read_errors(path), open_text(path, encoding) as text:
        for _ in range(skip):
            text.readline()
        first = skip + 1
        while block := text.read(_CHUNK_CHARACTERS):
            block += text.readline(MAX_LINE_LENGTH + 1)
            _refuse_long_line(path, block, first)
            yield first, block if block.endswith("\n") else block + "\n", share_read(path, text)
            first += block.count("\n")


def _refuse_long_line(path: Path, block: str, first: int) -> None:
    start = 0
    while len(block) - start > MAX_LINE_LENGTH:
        end = block.rfind("\n", start, start + MAX_LINE_LENGTH + 1)
        if end < 0:
            line = first + block.count("\n", 0, start)
            cure = " If it is a JSON array, name the file .json." if block[start] == "[" else ""
            raise WattlineError(f"{path}: line {line} is longer than {MAX_LINE_LENGTH} characters.{cure}")
        start = end + 1


def first_lines(path: Path, encoding: str, count: int) -> list[str]:
    """Return up to `count` lines from the start of the file at `path`. It must be text in this `encoding`."""
    with read_errors(path), open_text(path, encoding) as text:
        block = text.read(MAX_LINE_LENGTH)
        block += text.readline(MAX_LINE_LENGTH + 1)
    lines = block.split("\n", count)[:count]
    if not block.strip():
        raise WattlineError(f"{path}: the file is empty.")
    if "\0" in lines[0]:
        raise WattlineError(
            f"{path}: not {encoding.removesuffix('-sig')} text. Save it as UTF-8 CSV, or set layout.encoding."
        )
    _refuse_long_line(path, block, 1)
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
        for number, line in enumerate(first_lines(path, encoding, TITLE_LINES), 1)
        for separator in _SEPARATORS
        if not line.startswith(_INFLUXDB_ANNOTATIONS)
    ]
    recognised = [found for found in candidates if len(found[0]) > 1 and is_header(set(map(plain_name, found[0])))]
    # Failing that the widest line, so that the caller can say which columns it found.
    widest = max(candidates, key=lambda found: len(found[0]), default=([], ",", 1))
    header, separator, number = recognised[0] if recognised else widest

    def chunks(wanted: Sequence[str]) -> Iterator[Chunk]:
        located = locate_columns(str(path), header, wanted)
        for first, block, share in read_ahead(line_blocks(path, encoding, skip=number)):
            with read_errors(path):
                yield replace(_csv_chunk(block, first, header, separator, located), share_read=share)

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

"""Reading JSON Lines and JSON arrays in chunks, so that one bad record never spoils another."""

import io
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.json

from wattline.errors import WattlineError
from wattline.io.chunks import Chunk, Table, plain_name, read_errors
from wattline.io.text_tables import MAX_LINE_LENGTH, first_lines, line_blocks, open_text, share_read

_Parsed = tuple[int, dict[str, Any] | tuple[str, str]]
"""A record's line or number, and either its cells or an error with the text that caused it."""

_SAMPLED_RECORDS = 1000
"""The header is the keys of this many records. Chosen so that a signal sent once in ten minutes at 1 Hz is in it."""
_ARRAY_CHUNK_RECORDS = 32_768
"""Half of another format's chunk, since these are Python objects until the chunk is full."""
_ARRAY_START = re.compile(r'(?:"([^"]{0,200})"\s*:\s*)?\[\s*(?=\{)')
_BETWEEN_RECORDS = re.compile(r"[\s,]*")
_NEXT_RECORD = re.compile(r"\}\s*,\s*(?=\{)|\n\s{0,8}(?=\{)")
# Not msgspec, which refuses the NaN that Python programs write.
_decode_at = json.JSONDecoder().raw_decode


def json_table(path: Path, encoding: str) -> Table:
    """Open the JSON at `path` in this `encoding`: an array of objects, perhaps inside an object, or one on each line.

    The header is the keys of the first thousand records. Those of a nested object are joined, as in `device.id`.
    """
    with read_errors(path), open_text(path, encoding) as text:
        start = text.read(MAX_LINE_LENGTH).lstrip()
    lines = start.split("\n", 1)
    is_object = isinstance(_parsed_line(lines[0]), dict) and len(lines) > 1 and lines[1].strip()
    is_array = _ARRAY_START.search(start) and not is_object
    return _array_table(path, encoding) if is_array else json_lines_table(path, encoding)


def _array_table(path: Path, encoding: str) -> Table:
    def chunks(wanted: Sequence[str]) -> Iterator[Chunk]:
        with read_errors(path), open_text(path, encoding) as text:
            records = enumerate(_array_records(path, text), 1)
            while part := list(islice(records, _ARRAY_CHUNK_RECORDS)):
                yield _chunk(part, wanted, share_read(path, text))

    with read_errors(path), open_text(path, encoding) as text:
        sample = [row for row in islice(_array_records(path, text), _SAMPLED_RECORDS) if isinstance(row, dict)]
    return Table(str(path), list(dict.fromkeys(key for row in sample for key in row)), chunks)


def _array_records(path: Path, text: Any) -> Iterator[dict[str, Any] | tuple[str, str]]:
    """Each element of the array in `text`, or of several such pages of an API's answer that were saved together.

    A streaming parser such as ijson would stop at the first damaged element. This takes up again at the next.
    """
    buffer, at, is_inside, keys = "", 0, False, set[str | None]()
    while True:
        if len(buffer) - at < MAX_LINE_LENGTH and (more := text.read(2 * MAX_LINE_LENGTH)):
            buffer, at = buffer[at:] + more, 0
        if not is_inside:
            if at == len(buffer):
                return
            found = _ARRAY_START.search(buffer, at)
            at, is_inside = (found.end(), True) if found else (min(at + MAX_LINE_LENGTH // 2, len(buffer)), False)
            keys |= {found[1]} if found else set()
            if len(keys) > 1:
                raise WattlineError(f"{path}: holds several arrays of objects. Save each as a file of its own.")
            continue
        at = between.end() if (between := _BETWEEN_RECORDS.match(buffer, at)) else at
        if buffer[at : at + 1] in ("]", ""):
            is_inside = at == len(buffer) and bool(buffer := text.read(2 * MAX_LINE_LENGTH))
            at = at if buffer and not is_inside else 0
            continue
        try:
            record, end = _decode_at(buffer, at)
            yield _cells(record, buffer, at)
        except (ValueError, RecursionError) as error:
            following = _NEXT_RECORD.search(buffer, at + 1)
            if not following and len(buffer) - at >= MAX_LINE_LENGTH:
                raise WattlineError(f"{path}: a record is longer than {MAX_LINE_LENGTH} characters.") from None
            end = following.end() if following else len(buffer)
            yield getattr(error, "msg", str(error)), buffer[at:end]
        at = end


def _cells(record: Any, text: str, at: int = 0) -> dict[str, Any] | tuple[str, str]:
    """A decoded `record` with its nested objects flattened, or an error that quotes `text` from `at`."""
    if not isinstance(record, dict):
        return "not a JSON object", text[at : at + 200]
    if dict not in map(type, record.values()):
        return record
    flat, nested = {}, [("", record)]
    for prefix, part in nested:
        for key, value in part.items():
            if isinstance(value, dict):
                nested.append((f"{prefix}{key}.", value))
            else:
                flat[prefix + key] = value
    return flat


def _parsed_line(line: str) -> dict[str, Any] | tuple[str, str]:
    try:
        return _cells(json.loads(line), line)
    except (ValueError, RecursionError) as error:
        return str(error), line


def _parsed_lines(lines: Iterable[str], first: int) -> list[_Parsed]:
    return [(number, _parsed_line(line)) for number, line in enumerate(lines, first) if line.strip()]


def _chunk(records: list[_Parsed], wanted: Sequence[str], share: float) -> Chunk:
    rows = [row for _, row in records if isinstance(row, dict)]
    keys = set[str]().union(*rows)
    if len(set(map(plain_name, keys))) < len(keys):
        rows, keys = [{plain_name(key): row[key] for key in row} for row in rows], set(map(plain_name, keys))
    return Chunk(
        {plain_name(key): _column([row.get(key) for row in rows]) for key in keys if plain_name(key) in wanted},
        np.array([number for number, row in records if isinstance(row, dict)], np.int64),
        [(number, *fault) for number, fault in records if not isinstance(fault, dict)],
        share_read=share,
    )


def json_lines_table(path: Path, encoding: str) -> Table:
    """Open the JSON Lines at `path` in this `encoding`. The header is the keys of its first thousand lines."""

    def chunks(wanted: Sequence[str]) -> Iterator[Chunk]:
        for first, block, share in line_blocks(path, encoding):
            if (table := _regular_lines(block, schema)) is None:
                yield _chunk(_parsed_lines(block.split("\n"), first), wanted, share)
                continue
            named = {plain_name(key): table.column(key).combine_chunks() for key in table.column_names}
            lines = np.arange(first, first + len(table))
            yield Chunk({name: named[name] for name in wanted if name in named}, lines, share_read=share)

    parsed = _parsed_lines(first_lines(path, encoding, _SAMPLED_RECORDS), 1)
    if not (sample := [row for _, row in parsed if isinstance(row, dict)]):
        raise WattlineError(f"{path}: holds neither a JSON object on each line nor, as a .json file, an array of them.")
    keys = list(dict.fromkeys(key for row in sample for key in row))
    # Given no types, Arrow would read times itself, and lose their zones.
    schema = {key: _arrow_type([row.get(key) for row in sample]) for key in keys}
    schema = schema if len(set(map(plain_name, keys))) == len(keys) else {}
    return Table(str(path), keys, chunks)


def _arrow_type(cells: list[Any]) -> Any:
    kinds = set(map(type, cells)) - {type(None)}
    is_number = kinds <= {int, float} and all(abs(cell) < 2**53 for cell in cells if isinstance(cell, int))
    return pa.bool_() if kinds == {bool} else pa.float64() if is_number else pa.string()


def _regular_lines(block: str, schema: dict[str, Any]) -> Any:
    """Parse `block` with Arrow. The result is None unless every line is an object that fits `schema`."""
    options = pyarrow.json.ParseOptions(pa.schema(schema), unexpected_field_behavior="error")
    try:
        table = pyarrow.json.read_json(io.BytesIO(block.encode()), pyarrow.json.ReadOptions(False, 1 << 26), options)
    except pa.ArrowException:
        return None
    return table if len(table) == block.count("\n") else None


def _column(cells: list[Any]) -> Any:
    if set(map(type, cells)) <= {float, type(None)}:
        return pa.array(cells, pa.float64())
    return pa.array([None if cell is None else str(cell).encode(errors="replace") for cell in cells], pa.string())

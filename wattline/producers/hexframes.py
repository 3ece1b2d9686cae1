"""Files of GB/T 32960 frames in hexadecimal: one on each line, or in a table's column `frame`."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from wattline.io import cells
from wattline.io.tables import Table
from wattline.io.text_tables import text_lines
from wattline.producers.gbt32960.packets import Packet
from wattline.producers.spooling import DecodedRow, Spool
from wattline.producers.writing import SCHEMA

SUFFIX = ".hex"


def from_lines(path: Path, *, is_gcj02: bool) -> Table:
    """Return a table of the frames in the file at `path`. `is_gcj02` says that positions are on that datum."""
    return Spool(SCHEMA, lambda: _rows(text_lines(path), is_gcj02)).table(str(path))


def from_column(table: Table, *, is_gcj02: bool) -> Table:
    """Return a table of the frames in the column `frame` of `table`. `is_gcj02` is as for `from_lines`."""

    def rows() -> Iterator[DecodedRow]:
        for chunk in table.chunks(["frame"]):
            yield from ((line, (fault, text)) for line, fault, text in chunk.broken)
            if "frame" in chunk.columns:
                words, which = cells.distinct_words(chunk.columns["frame"])
                yield from _rows(zip(chunk.lines.tolist(), map(words.__getitem__, which), strict=True), is_gcj02)

    return Spool(SCHEMA, rows).table(table.name)


def _rows(lines: Iterable[tuple[int, str]], is_gcj02: bool) -> Iterator[DecodedRow]:
    for number, text in lines:
        try:
            if text.strip() and (record := Packet.parse(bytes.fromhex(text)).record(is_gcj02=is_gcj02)):
                yield number, record
        except ValueError as error:
            yield number, (str(error), text)

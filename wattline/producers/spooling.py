"""Presenting decoded frames as a table. A recording is read twice, so they are decoded once and kept on disk."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

from wattline.io import tables
from wattline.io.spill import Extent, SpillFile
from wattline.io.tables import Chunk, Table, plain_name

DecodedRow = tuple[int, dict[str, Any] | tuple[str, str]]
"""A row's position in its source, and either its cells or an error with the text that caused it."""


class Spool:
    """Decodes a source when it is first read, and serves every read from a temporary file.

    Args:
        schema: The Arrow schema of the rows' cells.
        rows: Starts decoding the source.

    >>> spool = Spool(pa.schema({"soc": pa.float64()}), lambda: iter([(1, {"soc": 80}), (2, ("bad checksum", "ff"))]))
    >>> [chunk] = spool.table("frames").chunks(["soc"])
    >>> chunk.columns["soc"].to_pylist(), chunk.broken
    ([80.0], [(2, 'bad checksum', 'ff')])
    """

    def __init__(self, schema: Any, rows: Callable[[], Iterator[DecodedRow]]) -> None:
        self._schema, self._rows = schema, rows
        self._file: SpillFile | None = None
        self._parts: list[tuple[Extent, list[tuple[int, str, str]]]] = []

    def table(self, name: str) -> Table:
        """Return the rows as a table called `name`."""
        return Table(name, self._schema.names, self._chunks)

    def _chunks(self, wanted: Sequence[str]) -> Iterator[Chunk]:
        file = self._file or self._fill()
        for number, (extent, broken) in enumerate(self._parts, 1):
            batch = pa.ipc.open_stream(file.read(extent)).read_next_batch()
            columns = {
                plain_name(name): batch.column(name) for name in self._schema.names if plain_name(name) in wanted
            }
            lines = np.from_dlpack(batch.column(len(self._schema)))
            yield Chunk(columns, lines, broken, share_read=number / len(self._parts))

    def _fill(self) -> SpillFile:
        file, rows = SpillFile(), self._rows()
        while part := list(islice(rows, tables.CHUNK_ROWS)):
            good = [(position, cells) for position, cells in part if isinstance(cells, dict)]
            broken = [(position, *fault) for position, fault in part if not isinstance(fault, dict)]
            batch = pa.RecordBatch.from_struct_array(pa.array([cells for _, cells in good], pa.struct(self._schema)))
            batch = batch.append_column("", pa.array([position for position, _ in good], pa.int64()))
            stream = pa.BufferOutputStream()
            with pa.ipc.new_stream(stream, batch.schema) as writer:
                writer.write_batch(batch)
            self._parts.append((file.append(stream.getvalue()), broken))
        self._file = file
        return file

"""Outputs as Arrow tables."""

from datetime import datetime
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa

from wattline.arrays import Array
from wattline.schemas.batch import Batch
from wattline.schemas.fields import Time, field_types
from wattline.schemas.registry import OUTPUTS
from wattline.state import migrations

_TYPES = {Time: pa.timestamp("ms", "UTC"), str: pa.string(), float: pa.float64(), int: pa.int64(), bool: pa.bool_()}


@cache
def arrow_schema(name: str) -> Any:
    """The schema of the output with this name, which holds the format's version."""
    fields = [(field, _TYPES[kind]) for field, kind in field_types(OUTPUTS[name].row_type).items()]
    return pa.schema(fields, metadata={"wattline.format": str(migrations.OUTPUTS.version)})


def arrow_table(batch: Batch, name: str) -> Any:
    """A batch's rows of the output with this name."""
    schema = arrow_schema(name)
    if columns := batch.columns.get(name):
        return pa.Table.from_arrays([_array(columns[field.name], field.type) for field in schema], schema=schema)
    cells = {field: [getattr(row, field) for row in batch.rows(name)] for field in schema.names}
    for field in (field.name for field in schema if field.type == _TYPES[Time]):
        cells[field] = [text and datetime.fromisoformat(text) for text in cells[field]]
    return pa.table(cells, schema)


def _array(column: Array, kind: Any) -> Any:
    """From buffers, because `pa.array` imports pandas, which takes longer than a small replay."""
    if column.dtype == object:
        return _texts(column) if kind == pa.string() else pa.array(column, kind)
    if column.dtype == bool:
        return _array(column.astype(np.uint8), pa.uint8()).cast(kind)
    if column.dtype.kind == "M":
        is_known, column = ~np.isnat(column), column.astype("M8[ms]").view(np.int64)
    else:
        is_known = ~np.isnan(column)
    buffers = [np.packbits(is_known, bitorder="little"), np.ascontiguousarray(column)]
    return pa.Array.from_buffers(kind, len(column), list(map(pa.py_buffer, buffers)))


def _texts(column: Array) -> Any:
    """Each distinct text is encoded once, and looked up once for each run of it."""
    starts = np.flatnonzero(np.append(True, column[1:] != column[:-1]))
    cells, lengths = column[starts].tolist(), np.diff(starts, append=len(column))
    codes = {text: code for code, text in enumerate(set(cells))}
    texts = [(text or "").encode() for text in codes]
    is_known = np.packbits([text is not None for text in codes], bitorder="little")
    buffers = [is_known, np.cumsum([0, *map(len, texts)], dtype=np.int32), b"".join(texts)]
    distinct = pa.Array.from_buffers(pa.string(), len(texts), list(map(pa.py_buffer, buffers)))
    runs = np.fromiter(map(codes.__getitem__, cells), np.int32, len(cells))
    return distinct.take(_array(np.repeat(runs, lengths), pa.int32()))

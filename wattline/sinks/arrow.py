"""Outputs as Arrow tables."""

from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from msgspec import inspect

from wattline.arrays import Array
from wattline.schemas.batch import Batch
from wattline.schemas.fields import Time, field_types
from wattline.schemas.registry import OUTPUTS
from wattline.state import migrations

GROUP_ROWS = 100_000
"""In a Parquet row group: enough to compress well, and about 15 MB in memory."""
_TYPES = {Time: pa.timestamp("ms", "UTC"), str: pa.string(), float: pa.float64(), int: pa.int64(), bool: pa.bool_()}
_SCALARS: dict[type, type] = {
    inspect.StrType: str,
    inspect.FloatType: float,
    inspect.IntType: int,
    inspect.BoolType: bool,
}
_NUMPY_TYPES = {pa.float64(): np.float64, pa.int64(): np.int64, pa.int32(): np.int32, pa.uint8(): np.uint8}


def arrow_schema(name: str) -> Any:
    """The schema of the output with this name, which holds the format's version."""
    return _schema(OUTPUTS[name].row_type)


def arrow_table(batch: Batch, name: str) -> Any:
    """A batch's rows of the output with this name."""
    schema = arrow_schema(name)
    if columns := batch.columns.get(name):
        return pa.Table.from_arrays([arrow_array(columns[field.name], field.type) for field in schema], schema=schema)
    rows = batch.rows(name)
    arrays = [_from_objects([getattr(row, field.name) for row in rows], field.type) for field in schema]
    return pa.Table.from_arrays(arrays, schema=schema)


def parquet_writer(path: Path, schema: Any, compression: str = "snappy") -> Any:
    """A `ParquetWriter` for rows of this `schema` at `path`, with the codec `compression`."""
    texts = [field.name for field in schema if field.type == pa.string()]
    indexed = [name for name in ("vehicle_id", "time") if name in schema.names]
    return pq.ParquetWriter(path, schema, compression=compression, use_dictionary=texts, write_statistics=indexed)


@cache
def _schema(row_type: type) -> Any:
    nested = _nested_type(inspect.type_info(row_type))
    fields = [field.with_type(_TYPES.get(field_types(row_type)[field.name], field.type)) for field in nested]
    return pa.schema(fields, metadata={"wattline.format": str(migrations.OUTPUTS.version)})


def _nested_type(info: Any) -> Any:
    """The Arrow type for one of msgspec's. To it a time is text, as one inside a list remains."""
    match info:
        case inspect.Metadata(type=inner) | inspect.UnionType(types=[inner, *_]):
            return _nested_type(inner)
        case inspect.ListType():
            return pa.list_(_nested_type(info.item_type))
        case inspect.StructType():
            return pa.struct((field.name, _nested_type(field.type)) for field in info.fields)
        case inspect.LiteralType():
            return _TYPES[type(info.values[0])]
    return _TYPES[_SCALARS[type(info)]]


def _from_objects(cells: list[Any], kind: Any) -> Any:
    if kind == _TYPES[Time]:
        return pa.array([text and datetime.fromisoformat(text) for text in cells], kind)
    return pa.array(msgspec.to_builtins(cells), kind, from_pandas=True)


def arrow_array(column: Array, kind: Any) -> Any:
    """A `column` as an Arrow array of this `kind`, with null for NaN."""
    # From buffers, because `pa.array` imports pandas, which takes longer than a small replay.
    if kind == pa.string():
        return _texts(column)
    if column.dtype.kind in "OU":
        return _from_objects(column.tolist(), kind)
    if column.dtype == bool:
        return arrow_array(column.astype(np.uint8), pa.uint8()).cast(kind)
    if column.dtype.kind == "M":
        is_known, column = ~np.isnat(column), column.astype("M8[ms]").view(np.int64)
    else:
        is_known, column = ~np.isnan(column), column.astype(_NUMPY_TYPES[kind], copy=False)
    buffers = [np.packbits(is_known, bitorder="little"), np.ascontiguousarray(column)]
    return pa.Array.from_buffers(kind, len(column), list(map(pa.py_buffer, buffers)))


def _texts(column: Array) -> Any:
    """A column holds a few strings many times over, so they are told apart by address, and each is encoded once."""
    column = column.astype(object, copy=False)
    addresses = arrow_array(np.frombuffer(column.tobytes(), np.intp), pa.int64()).dictionary_encode()
    rows = np.empty(len(addresses.dictionary), np.intp)
    rows[np.frombuffer(addresses.indices.buffers()[1], np.int32, len(column))] = np.arange(len(column))
    cells = column[rows].tolist()
    texts = [(text or "").encode() for text in cells]
    is_known = np.packbits(np.array([text is not None for text in cells], bool), bitorder="little")
    buffers = [is_known, np.cumsum([0, *map(len, texts)], dtype=np.int32), b"".join(texts)]
    return pa.Array.from_buffers(pa.string(), len(texts), list(map(pa.py_buffer, buffers))).take(addresses.indices)

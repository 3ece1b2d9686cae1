"""Outputs as DataFrames."""

from typing import Any

import msgspec
import pandas as pd
import pyarrow as pa

from wattline.schemas.batch import Batch
from wattline.schemas.fields import Time, field_types
from wattline.schemas.registry import OUTPUTS, engine_outputs
from wattline.sinks.arrow import arrow_schema, arrow_table


class FrameSink:
    """Keeps every row in memory. Outputs that are large enough to be filed as Parquet are kept as Arrow."""

    def __init__(self) -> None:
        self._tables = {
            name: [arrow_schema(name).empty_table()] for name, one in OUTPUTS.items() if one.file.endswith(".parquet")
        }
        self._rows: dict[str, list[Any]] = {name: [] for name in engine_outputs() if name not in self._tables}

    def write(self, batch: Batch) -> None:
        """Keep the batch's rows."""
        for name in batch:
            if name in self._tables:
                self._tables[name].append(arrow_table(batch, name))
            else:
                self._rows[name] += batch.rows(name)

    def frames(self) -> dict[str, pd.DataFrame]:
        """A DataFrame for each output, by its name, with times in UTC."""
        large = {name: pa.concat_tables(tables).to_pandas() for name, tables in self._tables.items()}
        return large | {name: _frame(OUTPUTS[name].row_type, rows) for name, rows in self._rows.items()}


def _frame(row_type: type, rows: list[Any]) -> pd.DataFrame:
    types = field_types(row_type)
    frame = pd.DataFrame(msgspec.to_builtins(rows), columns=list(types))
    return frame.assign(**{name: pd.to_datetime(frame[name], utc=True) for name, kind in types.items() if kind is Time})

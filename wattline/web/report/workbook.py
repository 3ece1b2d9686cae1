"""The report's tables as a workbook."""

from collections.abc import Iterable
from datetime import datetime
from pathlib import Path
from typing import Any

import pandas as pd
import xlsxwriter

from wattline.web.report.columns import Column, Table, as_cells

_WIDTHS = {"number": 12, "share": 12, "change": 12, "day": 12, "time": 17, "text": 20, "trip": 34, "sentence": 90}
_FORMATS = {"day": "yyyy-mm-dd", "time": "yyyy-mm-dd hh:mm", "change": "+0.0%;-0.0%;0.0%"}
_EXCEL_EPOCH = pd.Timestamp("1899-12-30")


def write_workbook(path: Path, tables: Iterable[Table], notes: Iterable[str], made: datetime) -> None:
    """Write at `path` a sheet for each of `tables` that has rows, and one of `notes`, dated `made`."""
    with path.open("wb") as file, xlsxwriter.Workbook(file, {"constant_memory": True}) as book:
        book.set_properties({"author": "Wattline", "created": made})
        for table in tables:
            if len(table.rows):
                _add_sheet(book, table)
        sheet = book.add_worksheet("Notes")
        sheet.set_column(0, 0, 130, book.add_format({"text_wrap": True}))
        for row, note in enumerate(notes):
            sheet.write_string(row, 0, note)


def _add_sheet(book: Any, table: Table) -> None:
    sheet = book.add_worksheet(table.title)
    sheet.freeze_panes(1, 1)
    sheet.autofilter(0, 0, len(table.rows), len(table.columns) - 1)
    sheet.set_landscape()
    sheet.fit_to_pages(1, 0)
    sheet.repeat_rows(0)
    sheet.set_row(0, 32)
    heading = book.add_format({"bold": True, "text_wrap": True, "valign": "top", "bottom": 1})
    writers, cells = [], []
    for place, (name, column) in enumerate(zip(table.rows, table.columns, strict=True)):
        sheet.set_column(place, place, _WIDTHS[column.kind], book.add_format({"num_format": _format(column)}))
        sheet.write_string(0, place, column.heading, heading)
        # Written by type, so that no text is taken for a formula or a link.
        writers.append(sheet.write_string if column.kind in ("text", "trip", "sentence") else sheet.write_number)
        is_time = column.kind in ("day", "time")
        cells.append(
            as_cells((table.rows[name] - _EXCEL_EPOCH) / pd.Timedelta(days=1) if is_time else table.rows[name])
        )
    for row, values in enumerate(zip(*cells, strict=True), 1):
        for place, value in enumerate(values):
            if value is not None:
                writers[place](row, place, value)


def _format(column: Column) -> str:
    decimals = "." + "0" * column.digits if column.digits else ""
    return (_FORMATS | {"number": f"#,##0{decimals}", "share": f"0{decimals}%"}).get(column.kind, "@")

"""The rows of an xlsx workbook's sheets."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from wattline.errors import WattlineError
from wattline.io import archives

MAX_UNPACKED_BYTES = 1 << 30
"""Chosen lower than for other zip files, because a sheet is held in memory."""


def sheets(path: Path) -> Iterator[tuple[str, list[list[Any]]]]:
    """Yield the name and the rows of each sheet in the workbook at `path`."""
    from python_calamine import CalamineError, CalamineWorkbook

    with archives.opened(path, MAX_UNPACKED_BYTES):
        pass
    try:
        with CalamineWorkbook.from_path(path) as workbook:
            for name in workbook.sheet_names:
                yield name, workbook.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
    except CalamineError as error:
        raise WattlineError(f"{path}: cannot be read: {error}") from None


def as_column(cells: tuple[Any, ...]) -> Any:
    """Return a sheet's `cells` as an Arrow array: floats if they all are numbers or blank, and otherwise text."""
    try:
        return pa.array([None if cell == "" else cell for cell in cells], pa.float64())
    except pa.ArrowException:
        return pa.array([None if cell == "" else str(cell).removesuffix(".0") for cell in cells], pa.string())

"""Presenting a row for each signal, or a file for each signal, as a table with a column for each signal."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from wattline.arrays import Array
from wattline.config import Layout
from wattline.errors import WattlineError
from wattline.io import cells, tables
from wattline.io.tables import Chunk, Table, first_words, plain_name
from wattline.producers.vocabulary import NAME_COLUMNS, VALUE_COLUMNS, names_signal

MAX_SIGNAL_NAMES = 10_000
"""Chosen above what any vehicle reports, so that a column of something else is refused quickly."""
_ANNOTATIONS = {"true", "false", "string", "field"}
"""What the column of names holds in the lines that InfluxDB writes between its tables."""


def reshaped(table: Table, layout: Layout) -> tuple[Table, Layout]:
    """Give each signal of a table a column of its own, if it has none yet.

    Args:
        table: The open table.
        layout: The layout in the settings.

    Returns:
        The table, and the layout with the columns of names and values that were found.

    >>> import pandas as pd
    >>> from wattline.io.tables import frame_table
    >>> rows = pd.DataFrame({"time": [0, 0], "signal": ["speed", "soc"], "value": [30, 80]})
    >>> reshaped(frame_table("rows", rows), Layout())[0].header
    ['time', 'speed', 'soc']
    """
    if not (value := value_column(table, layout)):
        return table, layout
    if layout.signal_from_name:
        signal = found_in_name(table.name, layout.signal_from_name, "signal_from_name")
        return renamed(table, value, signal), layout.model_copy(update={"value": value})
    if not (name := _name_column(table, layout, value)):
        return table, layout
    return _pivoted(table, name, value, layout), layout.model_copy(update={"signal": name, "value": value})


def value_column(table: Table, layout: Layout) -> str | None:
    """Return the column of `table` that holds several signals' values, by the `layout` or by a usual name."""
    spelling = {plain_name(name): name for name in table.header}
    wanted = [plain_name(layout.value)] if layout.value else VALUE_COLUMNS
    return next((spelling[plain] for plain in wanted if plain in spelling), None)


def found_in_name(name: str, pattern: str, setting: str) -> str:
    """Return what the regular expression `pattern`, from this `setting`, finds in the name of the file `name`."""
    try:
        found = re.search(pattern, Path(name).name)
    except re.error as error:
        raise WattlineError(f"layout.{setting}: {error}.") from None
    if not found:
        raise WattlineError(f"{name}: layout.{setting} ({pattern}) finds nothing in this name.")
    return found[found.lastindex or 0] or ""


def renamed(table: Table, old: str, new: str) -> Table:
    """Return `table` with its column `old` called `new`."""
    was, now = plain_name(old), plain_name(new)

    def chunks(wanted: Sequence[str]) -> Iterator[Chunk]:
        for chunk in table.chunks([was if plain == now else plain for plain in wanted]):
            yield replace(chunk, columns={now if plain == was else plain: one for plain, one in chunk.columns.items()})

    return Table(table.name, [new if name == old else name for name in table.header], chunks)


def _name_column(table: Table, layout: Layout, value: str) -> str | None:
    """The column that says which signal each row is of: the one that is set, or that names most known signals."""
    spelling = {plain_name(name): name for name in table.header if name != value}
    if layout.signal:
        return spelling.get(plain_name(layout.signal))
    mapped = {plain_name(column.column) for column in layout.signals.values()}

    def is_signal(name: str) -> bool:
        return names_signal(name) or plain_name(name) in mapped

    usual = [spelling[plain] for plain in NAME_COLUMNS if plain in spelling]
    has_signals = any(map(is_signal, table.header))
    words = first_words(table, usual if has_signals else [*usual, *spelling.values()])
    known = {name: sum(map(is_signal, own)) for name, own in words.items()}
    if any(known.values()):
        return max(known, key=known.__getitem__)
    return usual[0] if usual and not has_signals else None


def _pivoted(table: Table, name_column: str, value_column: str, layout: Layout) -> Table:
    """A column for each signal that is named, with a value in that signal's rows only."""
    name, value = plain_name(name_column), plain_name(value_column)
    others = [one for one in table.header if plain_name(one) not in (name, value, "unit", "units")]
    own = set(map(plain_name, others))
    naming = [name, *(plain for plain in map(plain_name, table.header) if plain in ("unit", "units"))][:2]
    mapped = {plain_name(column.column) for column in layout.signals.values()}

    signals: dict[str, str] = {}
    for chunk in table.chunks(naming):
        for heading in _headings(chunk, naming, mapped)[0]:
            signals.setdefault(plain_name(heading), heading)
        if len(signals) > MAX_SIGNAL_NAMES:
            raise WattlineError(
                f"{table.name}: column {name_column!r} names more than {MAX_SIGNAL_NAMES:,} signals. See layout.signal."
            )
    signals = {plain: heading for plain, heading in signals.items() if plain not in {"", name, *own, *_ANNOTATIONS}}

    def chunks(wanted: Sequence[str]) -> Iterator[Chunk]:
        asked, shared = [plain for plain in wanted if plain in signals], [plain for plain in wanted if plain in own]
        if not asked:
            yield from table.chunks(shared)
            return
        for chunk in table.chunks([*shared, *naming, value]):
            headings, which = _headings(chunk, naming, mapped)
            plain_headings = np.array(list(map(plain_name, headings)), object)
            # A row that names nothing stays, to be rejected with its line.
            kept = np.flatnonzero(np.isin(plain_headings, [*asked, ""])[which])
            # Such rows are short, so a chunk of text holds several times the usual number.
            for part, rows in enumerate(np.array_split(kept, len(kept) // tables.CHUNK_ROWS + 1)):
                columns = {plain: chunk.columns[plain].take(rows) for plain in shared if plain in chunk.columns}
                for plain in set(asked).intersection(plain_headings) if value in chunk.columns else ():
                    is_other = (plain_headings != plain)[which[rows]]
                    columns[plain] = chunk.columns[value].take(pa.array(rows, mask=is_other))
                yield replace(chunk, columns=columns, lines=chunk.lines[rows], broken=[] if part else chunk.broken)

    return Table(table.name, [*others, *signals.values()], chunks)


def _headings(chunk: Chunk, naming: list[str], mapped: set[str]) -> tuple[list[str], Array]:
    """The distinct signals in a chunk, as in "Speed [mph]" where a column gives the unit, and each row's index."""
    blank = pa.nulls(len(chunk.lines), pa.string())
    names, which = cells.distinct_words(chunk.columns.get(naming[0], blank))
    if len(naming) == 1:
        return names, which
    units, which_unit = cells.distinct_words(chunk.columns.get(naming[1], blank))
    pairs, which = np.unique(which.astype(np.int64) * len(units) + which_unit, return_inverse=True)
    named = ((names[pair // len(units)], units[pair % len(units)]) for pair in pairs.tolist())
    return [f"{one} [{unit}]" if one and unit and plain_name(one) not in mapped else one for one, unit in named], which

"""What the readers of every table format share: the open table, its chunks, and how columns are matched."""

import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from wattline.arrays import Array
from wattline.errors import WattlineError

TITLE_LINES = 30
"""How far down a header is looked for. Chosen to leave ample room for an export's title and notes."""


def plain_name(name: str) -> str:
    """Return a column's `name` without its case, spacing or punctuation. Columns are matched by this.

    >>> plain_name("Speed [km/h]")
    'speedkmh'
    """
    return re.sub(r"[\W_]+", "", name).casefold()


@dataclass
class Chunk:
    """Consecutive rows of a table."""

    columns: dict[str, Any]
    """Arrow arrays, by plain name."""
    lines: Array
    """Each row's line, or its number in a file without lines."""
    broken: list[tuple[int, str, str]] = field(default_factory=list)
    """Lines that are not rows: the number, the fault and the text."""
    decimal_comma_likely: bool = False
    """True where cells are separated by semicolons, as they are in locales with a decimal comma."""
    share_read: float = 1.0
    """The fraction of the file that has been read at this chunk's end."""


@dataclass
class Table:
    """An open table: its name for messages, its header as written, and a function that reads it."""

    name: str
    header: list[str]
    chunks: Callable[[Sequence[str]], Iterator[Chunk]]
    """Given plain names, reads those of the columns that exist. Each call starts from the first row."""


def locate_columns(name: str, header: list[str], wanted: Sequence[str]) -> dict[str, int]:
    """Return the index in `header` of each `wanted` plain name that is there. `name` is the table's, for errors."""
    plain = [plain_name(column) for column in header]
    for column in wanted:
        if plain.count(column) > 1:
            raise WattlineError(f"{name}: two columns are named {header[plain.index(column)]!r}; rename one.")
    return {column: plain.index(column) for column in wanted if column in plain}


@contextmanager
def read_errors(name: object) -> Iterator[None]:
    """Turn a failure to read or decode, within a `with` block, into a `WattlineError` about the file `name`."""
    try:
        yield
    except (OSError, EOFError, UnicodeError, zlib.error, pa.ArrowException) as error:
        raise WattlineError(f"{name}: cannot be read: {error}") from None

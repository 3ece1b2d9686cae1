"""The files in a folder, and several of them read as one table."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from wattline.errors import WattlineError
from wattline.io.tables import SUFFIXES, Chunk, Table, format_of, open_table, plain_name


def is_listed(path: Path, suffixes: Collection[str]) -> bool:
    """Return whether the relative `path` has one of these `suffixes`, and is not hidden or a program's own copy."""
    is_hidden = any(part.startswith((".", "~$", "__MACOSX")) for part in path.parts)
    return format_of(path) in suffixes and not is_hidden


def files_in(folder: Path, suffixes: Collection[str]) -> list[Path]:
    """Return the files with these `suffixes` anywhere under `folder`, in order of name, without the hidden ones."""
    paths = sorted(folder.rglob("*"))
    return [path for path in paths if path.is_file() and is_listed(path.relative_to(folder), suffixes)]


def folder_table(folder: Path, is_header: Callable[[set[str]], bool], encoding: str) -> Table:
    """Join the tables in a folder that have the wanted header. Lines are counted on from one file to the next.

    Args:
        folder: Its files are taken in order of name.
        is_header: Given the plain names on a line, says whether it is such a header.
        encoding: That of the text files.

    Raises:
        WattlineError: If there is no such table, one cannot be read, or they are of different kinds.
    """
    opened = []
    for path in files_in(folder, SUFFIXES):
        # A .json file is more often a program's notes than a table.
        with suppress(*[WattlineError] * (format_of(path) == ".json")):
            opened.append(open_table(path, is_header, encoding))
    if not opened:
        raise WattlineError(f"{folder}: holds no {', '.join(SUFFIXES)} file.")
    if not (tables := [table for table in opened if is_header(_names(table))]):
        return opened[0]  # For the caller to say what it lacks.
    widest = max(tables, key=lambda table: len(_names(table)))
    for other in (table for table in tables if not _names(table) <= _names(widest)):
        raise WattlineError(
            f"{widest.name} and {other.name} have different columns. Give one, or a folder of one kind."
        )

    def chunks(wanted: Sequence[str]) -> Iterator[Chunk]:
        last = 0
        for table in tables:
            before = last
            for chunk in table.chunks(wanted):
                broken = [(before + line, fault, text) for line, fault, text in chunk.broken]
                yield replace(chunk, lines=before + chunk.lines, broken=broken)
                last = max(last, before + chunk.lines.max(initial=0))

    return Table(str(folder), widest.header, chunks)


def _names(table: Table) -> set[str]:
    return set(map(plain_name, table.header)) - {""}

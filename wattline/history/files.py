"""A history's files, which change all together or not at all.

1. A writer puts its new files in the hidden folder `.pending`, under names that no search for Parquet finds.
2. It flushes them to disk, and renames a list of the changes into place there. That is the commit.
3. With readers locked out, it renames each file to its place, deletes those that go, and then the list.

After a crash, the next writer drops what step 1 left, or finishes step 3. Until then, readers follow the list.
"""

import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import date
from pathlib import Path
from typing import Any

import msgspec
import pyarrow as pa

from wattline.errors import WattlineError
from wattline.history.layout import MANIFEST, Manifest, day_folder, schema_of
from wattline.io.writing import as_json, explained
from wattline.state import migrations

_PENDING, _CHANGES, _LOCK = ".pending", "changes.json", ".lock"


class Snapshot:
    """The files of the history in `root`, by their names relative to it."""

    def __init__(self, root: Path) -> None:
        self.root, self._pending = root, root / _PENDING
        self._changes: dict[str, dict[str, int | None]] = {}
        """By folder and then by name: the number of the pending file that takes its place, or None if it goes."""
        with suppress(FileNotFoundError, NotADirectoryError):
            self._changes = msgspec.json.decode((self._pending / _CHANGES).read_bytes())

    def names(self, folder: str) -> list[str]:
        """The files in `folder`, in order, less hidden ones."""
        changes = self._changes.get(folder, {})
        found = {*_listed(self.root / folder), *changes}
        return [f"{folder}/{name}" for name in sorted(found) if changes.get(name, 0) is not None]

    def days(self, table: str, first: date = date.min, last: date = date.max) -> list[date]:
        """The days from `first` to `last` for which `table` has files, in order."""
        folders = {*(f"{table}/{name}" for name in _listed(self.root / table)), *self._changes}
        days = [date.fromisoformat(name[-10:]) for name in folders if name[:-10] == f"{table}/day="]
        return sorted(day for day in days if first <= day <= last and self.names(day_folder(table, day)))

    def parts(self, table: str, day: date) -> list[str]:
        """The Parquet files of `table` on this `day`, in the order in which they were written."""
        return [name for name in self.names(day_folder(table, day)) if name.endswith(".parquet")]

    def path(self, name: str) -> Path:
        """Where the content of the file `name` is now."""
        folder, _, own = name.rpartition("/")
        pending = self._pending / str(self._changes.get(folder, {}).get(own))
        return pending if pending.exists() else self.root / name

    def dataset(self, table: str, days: list[date]) -> Any:
        """The rows of `table` on these `days` as an Arrow dataset, with a column `day`. Fields are read by name."""
        import pyarrow.dataset as ds  # It imports pandas, which takes longer than a small replay.
        from pyarrow.fs import LocalFileSystem

        names = {name: day for day in days for name in self.parts(table, day)}
        return ds.FileSystemDataset.from_paths(
            [str(self.path(name).absolute()) for name in names],
            schema_of(table).append(pa.field("day", pa.date32())),
            ds.ParquetFileFormat(pre_buffer=False),  # Which would hold whole files in memory.
            LocalFileSystem(),
            [ds.field("day") == day for day in names.values()],
        )

    def rows(self, table: str, day: date) -> Any:
        """The rows of `table` on one `day`, as an Arrow table."""
        return self.dataset(table, [day]).to_table(columns=schema_of(table).names)

    def manifest(self) -> Manifest:
        """The history's manifest. Raises `WattlineError` if there is none, or if a later Wattline wrote it."""
        if not (path := self.path(MANIFEST)).is_file():
            raise WattlineError(f"{self.root}: is not a history. `wattline replay FILE --into {self.root}` makes one.")
        try:
            return migrations.HISTORY.decode(path.read_bytes(), Manifest, self.root)
        except msgspec.DecodeError as error:
            raise WattlineError(f"{path}: is damaged ({error}). Restore it from a backup.") from None


class Writer(Snapshot):
    """A history's one writer. It sees its own changes, and nobody else does until `commit`."""

    def __init__(self, root: Path) -> None:
        super().__init__(root)
        self._count = 0
        self._apply()

    def create(self, name: str) -> Path:
        """The path at which to write what will be the file `name`."""
        self._count += 1
        self._change(name, self._count)
        return self._pending / str(self._count)

    def remove(self, name: str) -> None:
        """Delete the file `name`."""
        self._change(name, None)

    def clear(self, folder: str) -> None:
        """Delete the files in `folder`."""
        for name in self.names(folder):
            self.remove(name)

    def set_manifest(self, manifest: Manifest) -> None:
        """Replace the history's `manifest`."""
        self.create(MANIFEST).write_bytes(as_json(manifest))

    def commit(self) -> None:
        """Make every change so far take effect. Files must have been closed."""
        for folder in self._changes:  # Now, since it takes room on the disk.
            (self.root / folder).mkdir(parents=True, exist_ok=True)
        (draft := self._pending / "draft").write_bytes(msgspec.json.encode(self._changes))
        for path in (*self._pending.iterdir(), self._pending):
            _flush(path)
        with _locked(self.root, fcntl.LOCK_EX):
            draft.replace(self._pending / _CHANGES)
        _flush(self._pending)
        self._apply()

    def abandon(self) -> None:
        """Drop what has not been committed, and so give back its room."""
        if not (self._pending / _CHANGES).exists():
            shutil.rmtree(self._pending, ignore_errors=True)

    def _change(self, name: str, number: int | None) -> None:
        folder, _, own = name.rpartition("/")
        changes = self._changes.setdefault(folder, {})
        (self._pending / str(changes.get(own))).unlink(missing_ok=True)
        changes[own] = number

    def _apply(self) -> None:
        with _locked(self.root, fcntl.LOCK_EX):
            for folder, changes in self._changes.items():
                for name, number in changes.items():
                    if number is None:
                        (self.root / folder / name).unlink(missing_ok=True)
                    elif (new := self._pending / str(number)).exists():
                        new.replace(self.root / folder / name)
            changed = {self.root / one for name in self._changes for one in (Path(name), *Path(name).parents)}
            for path in filter(Path.exists, changed):
                _flush(path)
            (self._pending / _CHANGES).unlink(missing_ok=True)
            for folder in self._changes:
                with suppress(OSError):  # Unless it is empty.
                    (self.root / folder).rmdir()
        self._changes = {}
        self.abandon()
        self._pending.mkdir(exist_ok=True)
        _flush(self.root)


def is_history(path: Path) -> bool:
    """Whether the folder at `path` is a history."""
    return Snapshot(path).path(MANIFEST).is_file()


@contextmanager
def reading(root: Path) -> Iterator[Snapshot]:
    """The files of the history in `root`. No commit takes effect until the block ends."""
    if not root.is_dir():
        raise WattlineError(f"{root}: there is no such history.")
    with _locked(root, fcntl.LOCK_SH):
        try:
            yield Snapshot(root)
        except pa.ArrowInvalid as error:
            raise WattlineError(f"{root}: cannot be read. {error}") from None


@contextmanager
def writing(root: Path, zone: str | None, command: str) -> Iterator[Writer]:
    """Become the one writer of a history. What has not been committed when the block ends is dropped.

    Args:
        root: Its folder. One that is missing or empty becomes a history.
        zone: The fleet's time zone, if it is set. It must be the history's.
        command: `replay` or `archive`. It must be the one that began the history.
    """
    is_new = not is_history(root)
    if is_new and (root.is_file() or set(_listed(root)) - {"lost+found"}) and not (root / _LOCK).exists():
        raise WattlineError(f"{root}: is not a history, and is not empty. Name a new folder.")
    with explained(root):
        root.mkdir(parents=True, exist_ok=True)
        lock = (root / _LOCK).open("a")
    with lock, explained(root, only_in=root):
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise WattlineError(f"{root}: another command is writing to it. Wait for that one, or stop it.") from None
        if is_history(root):
            _check(Snapshot(root).manifest(), root, zone, command)
        writer = Writer(root)
        try:
            if not is_history(root):
                writer.set_manifest(Manifest(timezone=zone or "UTC", written_by=command))
            yield writer
        finally:
            writer.abandon()


def _check(manifest: Manifest, root: Path, zone: str | None, command: str) -> None:
    if manifest.timezone != (zone or "UTC"):
        raise WattlineError(
            f"{root}: its days are those of {manifest.timezone}, and these would be those of {zone or 'UTC'}. "
            f'Set fleet.timezone = "{manifest.timezone}", or begin another history.'
        )
    if manifest.written_by != command:
        raise WattlineError(
            f"{root}: is kept by `wattline {manifest.written_by}`, and `{command}` would count some of it twice. "
            "Name another folder. To have old files in a live history, send them to the worker."
        )


def _listed(folder: Path) -> list[str]:
    return [path.name for path in folder.iterdir() if not path.name.startswith(".")] if folder.is_dir() else []


def _flush(path: Path) -> None:
    with _opened(path) as descriptor:
        os.fsync(descriptor)


@contextmanager
def _locked(folder: Path, kind: int) -> Iterator[None]:
    with _opened(folder) as descriptor:
        fcntl.flock(descriptor, kind)
        yield


@contextmanager
def _opened(path: Path) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)

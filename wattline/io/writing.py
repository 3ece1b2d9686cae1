"""The one routine that writes a command's results. It replaces only what Wattline wrote, and all of it or none."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from wattline.errors import WattlineError
from wattline.io.ownership import RECORD, WrittenFile, digest, is_unchanged, read_record


def as_json(value: Any) -> bytes:
    """`value` as indented JSON."""
    return msgspec.json.format(msgspec.json.encode(value))


@dataclass(frozen=True)
class Destination:
    """Where one result goes.

    >>> with tempfile.TemporaryDirectory() as out:
    ...     with Destination(Path(out), "greeting").staged() as folder:
    ...         _ = (folder / "hello.txt").write_text("hello")
    ...     Path(out, "hello.txt").read_text()
    'hello'
    """

    folder: Path
    result: str
    """What is written, such as `bundle`. An earlier one's files are removed if they are not renewed."""
    inputs: Collection[Path | None] = ()
    """Files that the command reads, which are never replaced."""

    def check(self, names: Iterable[str]) -> None:
        """Raise `WattlineError` unless files with these names may be written. Call it before any long work."""
        for parent in (self.folder, *self.folder.parents):
            if parent.exists() and not parent.is_dir():
                raise WattlineError(f"{parent}: is a file, and --out needs a folder there.")
        record = read_record(self.folder)
        for path in filter(os.path.lexists, map(self.folder.joinpath, names)):
            if self._is_input(path):
                raise WattlineError(f"{path}: is one of the inputs, and would be overwritten. Choose another --out.")
            if not (path.is_file() and (is_unchanged(path, record) or not path.stat().st_size)):
                why = "has been changed since Wattline wrote it" if path.name in record.files else "is not Wattline's"
                raise WattlineError(f"{path}: {why}, and would be overwritten. Move it, or choose another --out.")

    @contextmanager
    def staged(self, last: str | None = None) -> Iterator[Path]:
        """Write the result.

        Args:
            last: A file that takes its place after all the others, since readers watch it.

        Yields:
            An empty folder to write the files in. They take their places when the block ends without an error.
        """
        self.check([])
        made = [folder for folder in (self.folder, *self.folder.parents) if not folder.exists()]
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            # Inside the folder, which may be a mount point, and so cannot itself be renamed.
            with tempfile.TemporaryDirectory(dir=self.folder, prefix=".wattline-") as scratch:
                new, old = Path(scratch, "new"), Path(scratch, "old")
                new.mkdir()
                old.mkdir()
                yield new
                with _locked(self.folder):
                    self._swap(new, old, last)
        except OSError as error:
            if error.filename and not Path(error.filename).is_relative_to(made[-1] if made else self.folder):
                raise
            reason = os.strerror(error.errno) if error.errno else error
            raise WattlineError(f"{self.folder}: cannot be written ({reason}). Nothing there was changed.") from None
        finally:
            for folder in made:
                with suppress(OSError):
                    folder.rmdir()  # Only if it is still empty.

    def _is_input(self, path: Path) -> bool:
        return path.exists() and any(one and one.exists() and one.samefile(path) for one in self.inputs)

    def _swap(self, new: Path, old: Path, last: str | None) -> None:
        names = sorted((path.name for path in new.iterdir()), key=lambda name: name == last)
        self.check(names)
        record = read_record(self.folder)
        earlier = [self.folder / name for name, one in record.files.items() if one.result == self.result]
        stale = [
            path
            for path in earlier
            if path.name not in names and is_unchanged(path, record) and not self._is_input(path)
        ]
        for name in names:
            target = self.folder / name
            record.files[name] = WrittenFile(
                self.result, [digest(path) for path in (new / name, target) if path.exists()]
            )
        (new / RECORD).write_bytes(as_json(record))
        for name in (RECORD, *names):
            with (new / name).open("rb") as file:
                os.fsync(file.fileno())
        with ExitStack() as undo:
            for name in (RECORD, *names):
                _replace(new / name, self.folder / name, old / name, undo)
            undo.pop_all()
        for path in stale:
            path.unlink()


@contextmanager
def staged_file(path: Path, inputs: Collection[Path | None] = ()) -> Iterator[Path]:
    """Write a result that is one file.

    Args:
        path: Where it goes. It is checked on entry.
        inputs: Files that the command reads.

    Yields:
        A path to write it at. It takes its place when the block ends without an error.
    """
    if path.is_char_device() or path.is_fifo():  # Such as /dev/stdout, which holds nothing to lose.
        yield path
        return
    path = path.resolve() if path.is_symlink() else path
    destination = Destination(path.parent, path.name, inputs)
    destination.check([path.name])
    with destination.staged() as folder:
        yield folder / path.name


def _replace(new: Path, target: Path, backup: Path, undo: ExitStack) -> None:
    if target.exists():
        shutil.copymode(target, new)
        try:
            backup.hardlink_to(target)  # So that a reader never finds the file missing.
        except OSError:
            target.rename(backup)
        undo.callback(backup.replace, target)
    else:
        undo.callback(target.unlink, missing_ok=True)
    new.replace(target)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Two commands may write different files in one folder, and both keep its record."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):  # Some network file systems have no locks.
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)

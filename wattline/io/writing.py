"""The one routine that writes a command's results. It replaces only what Wattline wrote, and all of it or none.

1. The new files are written in a hidden scratch folder inside their destination. The destination itself is never
   renamed, since it may be a mount point.
2. With the destinations locked, each name is checked again, and the files are flushed to disk.
3. The record, and then each file, is renamed into place. An error or a signal here puts the old ones back.
"""

import errno
import fcntl
import os
import shutil
import tempfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from wattline.errors import WattlineError
from wattline.io.ownership import RECORD, SINGLE_FILE, Ownership, WrittenFile, read_record

InputFiles = Collection[Path | None]
"""The files that a command reads. None stands for an optional one that was not given."""

OUT_OF_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
"""A full disk, a full quota, and a limit on the size of files."""
_SCRATCH = ".wattline-scratch-"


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
    """What is written, such as `bundle`. Only an earlier one's files are replaced, or removed if not renewed."""
    inputs: InputFiles = ()
    """These are never replaced."""

    def check(self, names: Iterable[str]) -> Ownership:
        """Raise `WattlineError` unless files with these `names` may be written, and return what the folder holds.

        Call it before any long work.
        """
        nearest = next(folder for folder in (self.folder, *self.folder.parents) if os.path.lexists(folder))
        if not nearest.is_dir():
            raise WattlineError(f"{nearest}: is a file, and --out needs a folder there.")
        if not os.access(nearest, os.W_OK | os.X_OK):
            raise WattlineError(f"{nearest}: is a folder that you cannot write in. Choose another --out.")
        ownership = Ownership(self.folder)
        for path in filter(os.path.lexists, map(self.folder.joinpath, names)):
            if objection := self._objection(path, ownership):
                raise WattlineError(f"{path}: {objection}, and would be overwritten. Move it, or choose another --out.")
        return ownership

    @contextmanager
    def staged(self, last: str | None = None) -> Iterator[Path]:
        """Write the result. Any other that is staged inside the block takes its place with this one, or not at all.

        Args:
            last: A file that takes its place after all the others, since readers watch it.

        Yields:
            An empty folder to write the files in. They take their places when the outermost block ends without an
            error.
        """
        self.check([])
        with _transaction() as (parts, cleanup):
            with explained(self.folder):
                scratch = cleanup.enter_context(_scratch_in(self.folder))
            with explained(self.folder, only_in=scratch):
                yield scratch / "new"
            parts.append(_Part(self, scratch, last))

    def reads(self, path: Path) -> bool:
        """Whether the file at `path` is one of the inputs, under any name."""
        return path.exists() and any(one and one.exists() and one.samefile(path) for one in self.inputs)

    def _objection(self, path: Path, ownership: Ownership) -> str | None:
        if self.reads(path):
            return "is one of the inputs"
        owner = ownership.result_of(path.name)
        if owner == self.result or (path.is_file() and not path.stat().st_size):  # Scripts reserve names with mktemp.
            return None
        if owner:
            return f"belongs to another result ({owner})"
        return "has been changed since Wattline wrote it" if ownership.lists(path.name) else "is not Wattline's"


@contextmanager
def staged_file(path: Path, inputs: InputFiles = ()) -> Iterator[Path]:
    """Write a result that is one file.

    Args:
        path: Where it goes. It is checked on entry, so enter before any long work.
        inputs: Files that the command reads.

    Yields:
        A path to write it at. It takes its place as the files of `Destination.staged` do.
    """
    if path.is_char_device() or path.is_fifo():  # Such as /dev/stdout, which holds nothing to lose.
        yield path
        return
    path = path.resolve() if path.is_symlink() else path
    if path.is_dir():
        raise WattlineError(f"{path}: is a folder, and this result is a file. Give it a name.")
    destination = Destination(path.parent, SINGLE_FILE, inputs)
    destination.check([path.name])
    with destination.staged() as folder:
        yield folder / path.name


class _Part(NamedTuple):
    destination: Destination
    scratch: Path
    last: str | None

    def swap(self, undo: ExitStack) -> None:
        """Put the new files in place, and push the way back onto `undo`."""
        destination, new, old = self.destination, self.scratch / "new", self.scratch / "old"
        folder, result = destination.folder, destination.result
        names = sorted((path.name for path in new.iterdir()), key=lambda name: name == self.last)
        ownership = destination.check(names)
        earlier = [] if result == SINGLE_FILE else ownership.files_of(result)
        record = read_record(folder)
        record.files = {name: one for name, one in record.files.items() if (folder / name).exists()}
        for name in names:
            versions = [path for path in (new / name, folder / name) if path.exists()]
            record.files[name] = WrittenFile(result, list(map(ownership.digest, versions)))
        (new / RECORD).write_bytes(as_json(record))
        for name in (RECORD, *names):
            with (new / name).open("rb") as file:
                os.fsync(file.fileno())
        for name in (RECORD, *names):
            _back_up(folder / name, old / name, undo)
            if (old / name).exists():
                shutil.copymode(old / name, new / name)
            (new / name).replace(folder / name)
        for name in earlier:
            if name not in names and not destination.reads(folder / name):
                _back_up(folder / name, old / name, undo)
                (folder / name).unlink(missing_ok=True)


_open_transaction: ContextVar[tuple[list[_Part], ExitStack] | None] = ContextVar("transaction", default=None)


@contextmanager
def _transaction() -> Iterator[tuple[list[_Part], ExitStack]]:
    """The parts to put in place, and the stack that removes their scratch folders. An inner block joins the outer."""
    if outer := _open_transaction.get():
        yield outer
        return
    parts: list[_Part] = []
    with ExitStack() as cleanup:
        cleanup.callback(_open_transaction.reset, _open_transaction.set((parts, cleanup)))
        yield parts, cleanup
        # Two commands may write in one folder, and both keep its record. Taking locks in order avoids deadlock.
        with ExitStack() as locks, ExitStack() as undo:
            for folder in sorted({part.destination.folder.resolve() for part in parts}):
                locks.enter_context(_locked(folder))
            for part in parts:
                with explained(part.destination.folder):
                    part.swap(undo)
            undo.pop_all()


def _back_up(target: Path, backup: Path, undo: ExitStack) -> None:
    if not target.exists():
        undo.callback(target.unlink, missing_ok=True)
        return
    undo.callback(_restore, backup, target)
    try:
        backup.hardlink_to(target)  # So that a reader never finds the file missing.
    except OSError:  # FAT and some network file systems have no links.
        target.rename(backup)


def _restore(backup: Path, target: Path) -> None:
    with suppress(FileNotFoundError):
        backup.replace(target)


@contextmanager
def _scratch_in(folder: Path) -> Iterator[Path]:
    """A hidden folder with `new` and `old` in it. It is locked while in use, so one that is not was left by a kill."""
    with ExitStack() as stack:
        for made in reversed([one for one in (folder, *folder.parents) if not one.exists()]):
            stack.callback(_remove_if_empty, made)
        folder.mkdir(parents=True, exist_ok=True)
        with _locked(folder):
            for left in folder.glob(f"{_SCRATCH}*"):
                with suppress(OSError), _locked(left, fcntl.LOCK_NB) as is_abandoned:
                    if is_abandoned:
                        shutil.rmtree(left)
            scratch = Path(tempfile.mkdtemp(prefix=_SCRATCH, dir=folder))
            stack.callback(shutil.rmtree, scratch, ignore_errors=True)
            stack.enter_context(_locked(scratch))
        (scratch / "new").mkdir()
        (scratch / "old").mkdir()
        yield scratch


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


@contextmanager
def _locked(folder: Path, flags: int = 0) -> Iterator[bool]:
    """Yields whether the lock was had. Some network file systems have none."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        is_held = False
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | flags)
            is_held = True
        yield is_held
    finally:
        os.close(descriptor)


@contextmanager
def explained(folder: Path, only_in: Path | None = None) -> Iterator[None]:
    """Turn a failure to write in `folder` into one message. With `only_in`, errors about other files pass."""
    try:
        yield
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else error
        if only_in and not error.filename and error.errno in OUT_OF_SPACE:
            # A failed write does not say which file it was for, and a job also spills to temporary ones.
            cure = "Make room there, or in the temporary folder (TMPDIR)."
            raise WattlineError(f"{folder}: nothing was changed, as a write failed ({reason}). {cure}") from None
        if only_in and not Path(str(error.filename)).is_relative_to(only_in):
            raise
        raise WattlineError(f"{folder}: nothing was changed, as it cannot be written ({reason}).") from None

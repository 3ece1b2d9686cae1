"""Zip files, within a limit on what they unpack to."""

import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from wattline.errors import WattlineError
from wattline.io.writing import OUT_OF_SPACE

MAX_UNPACKED_BYTES = 4 << 30
"""Stops a zip bomb from filling the disk. A judgement: the most that a zip file holds without ZIP64."""
MAX_MEMBERS = 10_000
"""Chosen to admit a file a day from 300 buses for a month."""


@contextmanager
def opened(path: Path, limit: int = MAX_UNPACKED_BYTES) -> Iterator[zipfile.ZipFile]:
    """Open the zip file at `path` for a `with` block, unless it unpacks to more than `limit` bytes.

    Python never reads more of a member than the archive declares, so the declared sizes can be trusted.
    """
    try:
        with zipfile.ZipFile(path) as archive:
            members = archive.infolist()
            if sum(member.file_size for member in members) > limit or len(members) > MAX_MEMBERS:
                raise WattlineError(
                    f"{path}: unpacks to more than {limit >> 20:,} MiB, or {MAX_MEMBERS:,} files. Split it up."
                )
            yield archive
    except (OSError, EOFError, zipfile.BadZipFile, zlib.error, RuntimeError) as error:
        if isinstance(error, OSError) and error.errno in OUT_OF_SPACE:
            raise  # The fault is not the archive's.
        raise WattlineError(f"{path}: cannot be read: {error}") from None


def unpack(path: Path, folder: Path, is_wanted: Callable[[Path], bool]) -> list[Path]:
    """Extract into `folder` those files of the zip at `path` whose names pass `is_wanted`, and return their paths."""
    with opened(path) as archive:
        members = [member for member in archive.infolist() if not member.is_dir() and is_wanted(Path(member.filename))]
        return [Path(archive.extract(member, folder)) for member in members]

"""A temporary file for data that is too large to hold in memory until it is read again."""

import tempfile
from typing import IO, Any, NamedTuple, Self


class Extent(NamedTuple):
    """Where one block is in a `SpillFile`, in bytes."""

    start: int
    size: int


class SpillFile:
    """Blocks of bytes, appended to an unnamed temporary file and read back in any order.

    The file is deleted when its `with` block ends, or else when it is garbage-collected.

    Args:
        memory_bytes: How much may stay in memory before a file is made. With 0, it is made at once.

    >>> with SpillFile() as spill:
    ...     first, second = spill.append(b"one"), spill.append(b"two")
    ...     spill.read(second), spill.read(first)
    (b'two', b'one')
    """

    def __init__(self, memory_bytes: int = 0) -> None:
        self._file: IO[bytes] = (
            tempfile.SpooledTemporaryFile(memory_bytes) if memory_bytes else tempfile.TemporaryFile()  # noqa: SIM115
        )
        self._size = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def append(self, block: Any) -> Extent:
        """Write `block`, which is bytes or another contiguous buffer, at the end, and return where it is."""
        self._file.seek(self._size)
        extent = Extent(self._size, self._file.write(block))
        self._size += extent.size
        return extent

    def read(self, extent: Extent) -> bytes:
        """Return the block that `append` put at `extent`."""
        self._file.seek(extent.start)
        return self._file.read(extent.size)

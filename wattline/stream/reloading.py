"""Files that a worker takes up again when they change."""

import asyncio
import logging
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Generic, TypeVar

log = logging.getLogger(__name__)

Loaded = TypeVar("Loaded")
_EVERY_S = 1.0


class ReloadingFile(Generic[Loaded]):
    """`value` is always the last that loaded without error."""

    def __init__(self, name: str, paths: Iterable[Path | None], load: Callable[[], Loaded]) -> None:
        self._name, self._paths, self._load = name, [path for path in paths if path], load
        self._loaded = self._stamps()
        self.value = load()

    async def watch(self, describe: Callable[[Loaded], str]) -> None:
        """Load the files again whenever they change, and log what `describe` says of the result."""
        seen = self._loaded
        while True:
            await asyncio.sleep(_EVERY_S)
            before, seen = seen, self._stamps()
            # Only once it has been still for a moment, or half of a file might pass for the whole.
            if seen == self._loaded or seen != before:
                continue
            self._loaded = seen
            try:
                self.value = await asyncio.to_thread(self._load)
            except Exception as error:  # Whatever is wrong with a new file, the old one still serves.
                log.error("Keeping the %s in use. %s", self._name, error)
            else:
                log.info("%s", describe(self.value))

    def _stamps(self) -> list[tuple[int, int]] | None:
        try:
            files = [file for path in self._paths for file in (sorted(path.iterdir()) if path.is_dir() else [path])]
            return [(found.st_mtime_ns, found.st_size) for found in map(Path.stat, files)]
        except OSError:
            return None

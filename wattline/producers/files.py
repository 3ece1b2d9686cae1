"""Several recordings, read as one stream in which each vehicle's records are in order."""

import logging
import os
import tempfile
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from wattline.config import Settings
from wattline.errors import WattlineError, did_you_mean
from wattline.io import archives
from wattline.io.folders import files_in, is_listed
from wattline.io.ownership import is_replays_power
from wattline.io.tables import Table, frame_table, plain_name
from wattline.producers.layouts import UnknownLayoutError, encoding_advice
from wattline.producers.opening import SUFFIXES, recording_of, recordings_in
from wattline.producers.recording import Recording
from wattline.producers.shared_times import SharedTimes
from wattline.telemetry.records import Records
from wattline.telemetry.signals import NAMES

log = logging.getLogger(__name__)

_LISTED_WARNINGS = 8
"""Of each kind. Chosen to leave the result on the screen."""


class Recordings:
    """Reads files, folders and DataFrames as batches of records. Every header is checked before any work is done.

    Args:
        sources: A file, a folder, a zip file or a DataFrame, or a list of them.
        settings: The layout and the fleet's time zone are used.

    Raises:
        WattlineError: If a source is missing, or its columns cannot be mapped to signals.

    >>> import pandas as pd
    >>> frame = pd.DataFrame({"vehicle_id": "bus", "time": [1700000041, 1700000040], "speed_kmh": [36, 30]})
    >>> [records.time.tolist() for records in Recordings(frame, Settings())]
    [[1700000040.0, 1700000041.0]]
    """

    def __init__(self, sources: Any, settings: Settings) -> None:
        self._settings = settings
        self.members: list[Recording] = []
        self.paths: list[Path] = []
        """Every file that is read."""
        self._unpacked: list[tempfile.TemporaryDirectory[str]] = []
        self._skipped: list[WattlineError] = []
        unknown: list[WattlineError] = []
        for source in sources if isinstance(sources, list | tuple) else [sources]:
            try:
                self._add(source)
            except UnknownLayoutError as error:
                unknown.append(error)
        if unknown and not (self.members and settings.layout.has_file_per_signal):
            raise _first_of(unknown)
        if not self.members:
            raise WattlineError("No recordings were given.")
        self._check_mapped_columns()
        _warn_of([f"Skipping {problem}" for problem in (*self._skipped, *unknown)], "files")
        _warn_of(_unknown_columns(self.members), "unknown columns")

    def __iter__(self) -> Iterator[Records]:
        """Yield the batches of `by_vehicle`, and then raise a `WattlineError` if most would be lost as duplicates."""
        return self._checked(self.by_vehicle())

    def by_vehicle(self) -> Iterator[Records]:
        """Yield batches in which each vehicle's records are in time order.

        Only files that share a vehicle are open together, so memory does not grow with the fleet.
        """
        groups: list[tuple[set[str], list[Recording]]] = []
        for recording in self._by_start():
            own = set(recording.time_spans.newest)
            sharing = [group for group in groups if group[0] & own]
            groups = [group for group in groups if not group[0] & own]
            members = [member for group in sharing for member in group[1]]
            groups.append((own.union(*(group[0] for group in sharing)), [*members, recording]))
        for _, members in groups:
            yield from members[0].read() if len(members) == 1 else _merged(members)

    def side_by_side(self) -> Iterator[Records]:
        """Yield batches of all the files' records merged by time, as the fleet would have sent them."""
        return self._checked(_merged(self._by_start()))

    @property
    def title(self) -> str:
        """The first recording's name and the number of others, for a report's heading."""
        others = len(self.members) - 1
        return Path(self.members[0].name).name + (f" and {others} more" if others else "")

    @property
    def zone(self) -> str | None:
        """The time zone that the recordings' times are read in, if they all share one."""
        zones = {recording.zone for recording in self.members}
        return zones.pop() if len(zones) == 1 else None

    def share_read(self) -> float:
        """Return the fraction of the recordings that has been read, from 0 to 1."""
        return sum(recording.share_read for recording in self.members) / len(self.members)

    def _by_start(self) -> list[Recording]:
        for recording in self.members:
            recording.share_read = 0
        return sorted(self.members, key=_start)

    def _checked(self, batches: Iterator[Records]) -> Iterator[Records]:
        shared_times = SharedTimes()
        for records in batches:
            shared_times.add(records)
            yield records
        for problem in shared_times.problems():
            raise WattlineError(f"{self.title}: {problem}")

    def _check_mapped_columns(self) -> None:
        """Where each signal has its own file, every mapped one must be in some file."""
        layout = self._settings.layout
        present = set[str]().union(*(recording.columns for recording in self.members))
        for signal, column in layout.signals.items() if layout.has_file_per_signal else ():
            if plain_name(column.column) not in present:
                hint = did_you_mean(column.column, present)
                raise WattlineError(
                    f"{self.title}: no file has {column.column!r}.{hint} Correct layout.signals.{signal}."
                )

    def _add(self, source: Any) -> None:
        if not isinstance(source, str | os.PathLike):
            self.members.append(
                recording_of(_frame_table(source), self._settings.layout, self._settings.fleet.timezone)
            )
        elif Path(source).is_dir():
            self._add_folder(Path(source))
        else:
            self._add_file(Path(source))

    def _add_file(self, path: Path) -> None:
        if path.suffix.lower() == ".zip" and path.is_file():
            self._unpacked.append(scratch := tempfile.TemporaryDirectory())
            files = archives.unpack(path, Path(scratch.name), lambda member: is_listed(member, SUFFIXES))
            self._add_each(path, files, lambda file: self._add_member(file, scratch.name, path))
        else:
            self.members += recordings_in(path, self._settings)
        self.paths.append(path)

    def _add_member(self, file: Path, scratch: str, archive: Path) -> None:
        try:
            self.members += recordings_in(file, self._settings, str(file).replace(scratch, str(archive)))
        except WattlineError as error:
            error.args = (str(error).replace(scratch, str(archive)),)
            raise

    def _add_folder(self, folder: Path) -> None:
        files = [path for path in files_in(folder, (*SUFFIXES, ".zip")) if not is_replays_power(path)]
        self._add_each(folder, files, self._add_file)

    def _add_each(self, holder: Path, files: list[Path], add: Callable[[Path], None]) -> None:
        """Add the files of a folder or archive. Other tables are skipped with a warning, if any file is read."""
        before, problems = len(self.members), []
        for path in files:
            try:
                add(path)
            except WattlineError as problem:
                problems.append(problem)
        if len(self.members) == before:
            raise (
                _first_of(problems) if problems else WattlineError(f"{holder}: holds no {', '.join(SUFFIXES)} file.")
            )
        self._skipped += problems


def _first_of(problems: list[WattlineError]) -> WattlineError:
    """The error to show. One about an unknown layout takes the tables of all the others like it."""
    unknown = [problem for problem in problems if isinstance(problem, UnknownLayoutError)]
    if not unknown:
        return problems[0]
    tables = [table for problem in unknown for table in problem.tables]
    return UnknownLayoutError(unknown[0].fault, unknown[0].cure, tables)


def _unknown_columns(recordings: list[Recording]) -> list[str]:
    """A warning for each column that is left out unasked, however many files have it."""
    first = {name: one.name for one in reversed(recordings) if not one.is_mapped for name in one.unused_columns}
    # Garbled names come first, since they may be signals.
    names = sorted(first, key=lambda name: not encoding_advice([name]))
    return [
        f"{first[name]}: ignoring the unknown column {name[:60]!r}."
        + (f" {advice}" if (advice := encoding_advice([name])) else did_you_mean(name[:60], NAMES))
        for name in names
    ]


def _warn_of(warnings: list[str], what: str) -> None:
    for warning in warnings[:_LISTED_WARNINGS]:
        log.warning("%s", warning)
    if len(warnings) > _LISTED_WARNINGS:
        log.warning("... and %d more %s.", len(warnings) - _LISTED_WARNINGS, what)


def _frame_table(frame: Any) -> Table:
    import pandas as pd

    if not isinstance(frame, pd.DataFrame):
        raise WattlineError(f"Expected a path or a DataFrame, and got {type(frame).__name__}.")
    if levels := [name for name in frame.index.names if name and name not in frame.columns]:
        frame = frame.reset_index(levels)
    return frame_table("DataFrame", frame)


def _start(recording: Recording) -> float:
    return recording.time_spans.start


def _merged(recordings: Iterable[Recording]) -> Iterator[Records]:
    """Merge by time, opening each file only when the others have reached its start."""
    unopened = deque(sorted(recordings, key=_start))
    open_files: list[tuple[Iterator[Records], Records | None]] = []
    while unopened or open_files:
        filled = []
        for chunks, buffer in open_files:
            while not buffer and (buffer := next(chunks, None)) is not None:
                if buffer.rejected:
                    yield buffer.only_rejections()
            if buffer:
                filled.append((chunks, buffer))
        frontier = min((buffer.time[-1] for _, buffer in filled), default=np.inf)
        if unopened and _start(unopened[0]) <= frontier:
            open_files = [*filled, (unopened.popleft().read(across_vehicles=True), None)]
            continue
        cuts = [np.searchsorted(buffer.time, frontier, "right") for _, buffer in filled]
        if filled:
            ready = (buffer[:cut] for (_, buffer), cut in zip(filled, cuts, strict=True))
            yield Records.concat(ready).in_time_order()
        open_files = [(chunks, buffer[cut:]) for (chunks, buffer), cut in zip(filled, cuts, strict=True)]

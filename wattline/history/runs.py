"""Running a stage a day at a time, so that any day's run and all that follow it can be undone.

A run keeps the stage's checkpoint, the names of the files that it added, and the rows that it revised. The last run,
`END`, closes what is still open, as the end of a replay does. It is undone whenever more is added.
"""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from datetime import date

import cramjam
import msgspec
import numpy as np

from wattline.history.files import Writer
from wattline.history.layout import day_folder, rows_by_day
from wattline.history.tables import Appender, read_file, revise, write_file
from wattline.schemas.batch import Batch
from wattline.schemas.registry import OUTPUTS
from wattline.schemas.summaries import AnySummary, summary_order
from wattline.sinks.arrow import arrow_table

END = date.max
SUMMARIES = "state/summaries"
"""What the engine gave the fleet stage, by the day that it speaks of."""
_CHECKPOINT, _ADDED = "checkpoint", "added.json"
_decode_summaries = msgspec.msgpack.Decoder(list[AnySummary]).decode


class Runs:
    """The daily runs of the `stage` with this name, in the history of `writer`."""

    def __init__(self, writer: Writer, stage: str) -> None:
        self._writer, self._folder = writer, f"state/{stage}"
        self._summaries = Counter[tuple[date, bytes]]()
        """For each day and content of a file of summaries: how often it was added, less how often it was removed."""

    def rewind(self, first: date) -> bytes | None:
        """Undo the runs from the day `first` on, and return the checkpoint before them, if there is one."""
        writer = self._writer
        for day in reversed(writer.days(self._folder, first)):
            folder = day_folder(self._folder, day)
            for name in msgspec.json.decode(writer.path(f"{folder}/{_ADDED}").read_bytes()):
                if name.startswith(SUMMARIES):
                    self._count(name, -1)
                writer.remove(name)
            for output in OUTPUTS:
                if (after := writer.path(f"{folder}/{output}.after")).exists():
                    before = writer.path(f"{folder}/{output}.before")
                    revise(writer, output, read_file(before, output), read_file(after, output))
            writer.clear(folder)
        earlier = writer.days(self._folder)
        return writer.path(f"{day_folder(self._folder, earlier[-1])}/{_CHECKPOINT}").read_bytes() if earlier else None

    def run(self, day: date, batches: Iterable[Batch], save: Callable[[], bytes] | None = None) -> None:
        """Store the `batches` that the stage gives for a `day`, or for `END`, and then the checkpoint from `save`."""
        writer, folder = self._writer, day_folder(self._folder, day)
        undated = max(writer.days(self._folder), default=day) if day == END else day
        latest, summaries = defaultdict[str, dict[str | None, object]](dict), list[AnySummary]()
        with ExitStack() as stack:
            appenders = {name: stack.enter_context(Appender(writer, name)) for name in OUTPUTS}
            for batch in batches:
                summaries += batch.summaries
                for name in batch:
                    if OUTPUTS[name].is_revised:
                        latest[name] |= batch.last_rows(name)
                    else:
                        appenders[name].add(arrow_table(batch, name), undated)
        added = [name for appender in appenders.values() for names in appender.written.values() for name in names]
        writer.create(f"{folder}/{_ADDED}").write_bytes(msgspec.json.encode(added + self._keep(summaries, day)))
        for name, rows in latest.items():
            after = arrow_table(Batch(**{name: list(rows.values())}), name)
            write_file(writer.create(f"{folder}/{name}.before"), revise(writer, name, after))
            write_file(writer.create(f"{folder}/{name}.after"), after)
        if save:
            writer.create(f"{folder}/{_CHECKPOINT}").write_bytes(save())

    def forget_before(self, day: date) -> None:
        """Delete the runs before this `day`, which can never be undone, but for the last."""
        for earlier in [one for one in self._writer.days(self._folder) if one < day][:-1]:
            self._writer.clear(day_folder(self._folder, earlier))

    def first_changed_summaries(self) -> date:
        """The first day whose summaries differ after the rewinding and running so far, or `END` if none does."""
        return min((day for (day, _), count in self._summaries.items() if count), default=END)

    def _keep(self, summaries: list[AnySummary], run: date) -> list[str]:
        names, times = [], np.array([summary.time for summary in summaries])
        for day, rows in rows_by_day(times, self._writer.manifest().timezone):
            own = sorted(map(summaries.__getitem__, np.arange(len(times))[rows].tolist()), key=summary_order)
            names.append(f"{day_folder(SUMMARIES, day)}/{run}")
            self._writer.create(names[-1]).write_bytes(cramjam.zstd.compress(msgspec.msgpack.encode(own), level=1))
            self._count(names[-1], 1)
        return names

    def _count(self, name: str, change: int) -> None:
        day = date.fromisoformat(name.rpartition("/")[0][-10:])
        self._summaries[day, hashlib.sha256(self._writer.path(name).read_bytes()).digest()] += change


def read_summaries(writer: Writer, day: date) -> list[AnySummary]:
    """The summaries of a `day` in the history of `writer`, in the order in which a replay's fleet stage takes them."""
    contents = (writer.path(name).read_bytes() for name in writer.names(day_folder(SUMMARIES, day)))
    return sorted(
        (one for own in contents for one in _decode_summaries(cramjam.zstd.decompress(own))), key=summary_order
    )

"""A replay's summaries, sorted for the fleet stage, since files may come one bus after another."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import chain, groupby
from operator import attrgetter

import msgspec

from wattline.io.spill import Extent, SpillFile
from wattline.schemas.batch import Batch
from wattline.schemas.summaries import AnySummary, summary_order

_PERIOD_S = 600
"""Summaries are sorted this much at a time. Chosen so that a large fleet's period is small in memory."""
_MEMORY_BYTES = 8 << 20
"""Chosen so that a short replay needs no temporary file."""
_decode = msgspec.msgpack.Decoder(list[AnySummary]).decode


class Backlog:
    """Sorts summaries by time on disk, so that memory holds one period of them however long the replay is."""

    def __init__(self) -> None:
        self._file = SpillFile(_MEMORY_BYTES)
        self._extents = defaultdict[float, list[Extent]](list)

    def write(self, output: Batch) -> None:
        """Add the summaries of one `output` of the engine."""
        summaries = sorted(output.summaries, key=attrgetter("time"))
        for period, own in groupby(summaries, lambda summary: summary.time // _PERIOD_S):
            self._extents[period].append(self._file.append(msgspec.msgpack.encode(list(own))))

    def in_time_order(self) -> Iterator[list[AnySummary]]:
        """Yield every summary, in a sorted list for each period. This deletes the file, so call it once."""
        with self._file as file:
            for _, extents in sorted(self._extents.items()):
                batch = chain.from_iterable(_decode(file.read(extent)) for extent in extents)
                yield sorted(batch, key=summary_order)

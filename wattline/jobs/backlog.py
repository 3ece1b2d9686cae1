"""A replay's summaries. Files may come one bus after another, so the fleet is judged once all are in."""

import tempfile
from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby
from operator import attrgetter

import msgspec

from wattline.schemas.batch import Batch
from wattline.schemas.summaries import AnySummary, Status

_PERIOD_S = 600
_HELD_BYTES = 8 << 20
_decode = msgspec.msgpack.Decoder(list[AnySummary]).decode


class Backlog:
    """They wait on disk, so that memory holds one period of them however long the replay is."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_HELD_BYTES)  # noqa: SIM115 - it is closed once it has been read.
        self._pieces = defaultdict[float, list[tuple[int, int]]](list)

    def write(self, output: Batch) -> None:
        summaries = sorted(output.summaries, key=attrgetter("time"))
        for period, own in groupby(summaries, lambda summary: summary.time // _PERIOD_S):
            self._pieces[period].append((self._file.tell(), self._file.write(msgspec.msgpack.encode(list(own)))))

    def in_time_order(self) -> Iterator[list[AnySummary]]:
        with self._file as file:
            for _, pieces in sorted(self._pieces.items()):
                batch = []
                for start, size in pieces:
                    file.seek(start)
                    batch += _decode(file.read(size))
                yield sorted(batch, key=lambda summary: (summary.time, summary.vehicle_id, type(summary) is Status))

"""Reducing a run's outputs to their last revisions, as compaction does to a topic."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from operator import attrgetter
from typing import Any

from wattline.schemas.batch import Batch
from wattline.schemas.registry import OUTPUTS
from wattline.schemas.segments import Session


def last_revisions(batches: Iterable[Batch]) -> Iterator[Batch]:
    """The batches without their revised outputs, and then one with the last revision of each, and the sessions."""
    latest = defaultdict[str, dict[str | None, Any]](dict)
    for batch in batches:
        for name in [name for name in batch if OUTPUTS[name].is_revised]:
            latest[name] |= batch.last_rows(name)
            batch.remove(name)
        yield batch
    last = Batch(**{name: sorted(rows.values(), key=attrgetter(*OUTPUTS[name].order)) for name, rows in latest.items()})
    last.add("sessions", Session.among(last.rows("stops")))
    yield last

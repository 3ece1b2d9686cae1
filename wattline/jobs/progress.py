"""How a job reports its progress."""

from collections.abc import Iterable, Iterator

from wattline.telemetry.records import Records


class Progress:
    """Receives a job's progress, and ignores it. Subclasses show it."""

    def begin(self, activity: str) -> None:
        """Note that the job has started on `activity`, such as `Reading`."""

    def advance(self, records: int) -> None:
        """Note that this many more records are done."""

    def follow(self, activity: str, batches: Iterable[Records]) -> Iterator[Records]:
        """Begin `activity`, and yield `batches`, counting the records of each once it has been used."""
        self.begin(activity)
        for records in batches:
            yield records
            self.advance(len(records))


QUIET = Progress()

"""What a job tells whoever is waiting for it."""

from collections.abc import Iterable, Iterator

from wattline.telemetry.records import Records


class Progress:
    """Told what a job is doing. This one keeps quiet."""

    def begin(self, activity: str) -> None:
        pass

    def advance(self, records: int) -> None:
        pass

    def follow(self, activity: str, batches: Iterable[Records]) -> Iterator[Records]:
        self.begin(activity)
        for records in batches:
            yield records
            self.advance(len(records))


QUIET = Progress()

"""Where outputs go: files, DataFrames, Kafka messages and a depot's charging system."""

from typing import Protocol

from wattline.schemas.batch import Batch


class Sink(Protocol):
    """A destination for outputs. One that holds files open is also a context manager."""

    def write(self, batch: Batch) -> None:
        """Take the rows of every output in the batch that this sink has a place for."""

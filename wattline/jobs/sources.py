"""What a command reads its records or past trips from: files, or a range of a history's days."""

import os
import tempfile
from pathlib import Path
from typing import Any

from wattline.charging.past_trips import PastTrip, read_trips
from wattline.config import Settings
from wattline.errors import WattlineError
from wattline.history.files import is_history
from wattline.history.reader import Day, History
from wattline.history.records import StoredRecords, no_rows
from wattline.history.tables import write_file
from wattline.producers.files import Recordings

RecordSource = Recordings | StoredRecords


def history_among(sources: Any, first: Day = None, last: Day = None) -> History | None:
    """The history that `sources` is or lists, if any. It must be alone. A `first` or `last` day needs one."""
    listed = sources if isinstance(sources, list | tuple) else [sources]
    histories = [one for one in listed if isinstance(one, str | os.PathLike) and is_history(Path(one))]
    if histories and len(listed) > 1:
        raise WattlineError(f"{os.fspath(histories[0])}: is a history, which is read alone. Add the others to it.")
    if not histories and (first or last):
        raise WattlineError("A range of days needs a history. Make one with `wattline replay FILE... --into HISTORY`.")
    return History(histories[0]) if histories else None


def open_records(sources: Any, settings: Settings, first: Day = None, last: Day = None) -> RecordSource:
    """The records of `sources`: recordings, read by the `settings`, or a history from the day `first` to `last`."""
    history = history_among(sources, first, last)
    return StoredRecords(history, first, last) if history else Recordings(sources, settings)


def local_zone(source: object, settings: Settings) -> str:
    """The zone of duties, days and messages: that of the `settings`, or else that of the `source`'s times, or UTC."""
    return settings.fleet.timezone or getattr(source, "zone", None) or "UTC"


def past_trips(sources: list[Path], zone: str, first: Day = None, last: Day = None) -> list[PastTrip]:
    """The trips to learn from in `sources`: tables whose times are in `zone`, or a history from `first` to `last`."""
    if not (history := history_among(sources, first, last)):
        return [trip for path in sources for trip in read_trips(path, zone)]
    if not len(rows := history.arrow("trips", first, last)):
        raise no_rows(history, "trips")
    with tempfile.TemporaryDirectory() as folder:
        write_file(path := Path(folder, "trips.parquet"), rows)
        return read_trips(path, zone, str(history.path))

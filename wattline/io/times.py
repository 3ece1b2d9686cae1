"""Times as people write them, and local clocks, to and from Unix seconds."""

import re
import time
from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import NDArray

from wattline.errors import WattlineError

Floats = NDArray[np.float64]

DAY_S = 86_400
LAST_SECOND = 32_503_680_000
"""The year 3000: chosen within what `datetime` can hold in any zone."""
_EPOCH = datetime(1970, 1, 1)
_QUARTER_HOUR_S = 900
"""Today's zones change their clocks only on the quarter hour, so an offset is looked up once for each."""
_DAY_MONTH_DATE = re.compile(r"\s*(\d{1,2})([/.-])(\d{1,2})\2\d{2,4}\b")


def from_unix(numbers: Floats) -> Floats:
    """Return Unix seconds for `numbers` in seconds or milliseconds.

    They are told apart at 1e11, which is the year 5138 in seconds and 1973 in milliseconds.
    """
    return np.where(numbers > 1e11, numbers / 1000, numbers)


def in_digit_range(numbers: Floats) -> NDArray[np.bool_]:
    """Return which of `numbers` could spell YYYYMMDDhhmmss, in a year from 1970 to 2199."""
    return (numbers > 1.97e13) & (numbers < 2.2e13)


def from_digits(numbers: Floats, zone: str) -> Floats:
    """Return Unix seconds for `numbers` that spell YYYYMMDDhhmmss in `zone`, or NaN where they spell no time.

    >>> from_digits(np.array([20231114231400.0, 20230230000000.0]), "Europe/Zurich").tolist()
    [1700000040.0, nan]
    """
    whole = np.where(in_digit_range(numbers), numbers, 0).astype(np.int64)
    year, month, day, hour, minute, second = (
        whole // 10**place % (100 if place < 10 else 10**4) for place in range(10, -1, -2)
    )
    first, following = (
        (12 * (year - 1970) + month - 1 + more).astype("M8[M]").astype("M8[D]").astype(np.int64) for more in (0, 1)
    )
    is_real = (
        (month >= 1)
        & (month <= 12)
        & (day >= 1)
        & (first + day <= following)
        & (hour < 24)
        & (minute < 60)
        & (second < 60)
    )
    clock = (first + day - 1) * DAY_S + 3600 * hour + 60 * minute + second
    return from_local(np.where(is_real, clock, np.nan), zone)


def to_local(seconds: Floats, zone: str) -> Floats:
    """Return what the clocks of `zone` showed at these Unix `seconds`, as seconds since their own 1970."""
    tz = ZoneInfo(zone)
    return seconds + _offsets(seconds, lambda moment: datetime.fromtimestamp(moment, tz))


def clock_at(seconds: float, zone: str) -> float:
    """Return what the clocks of `zone` showed at one time in Unix `seconds`, as `to_local` does for many."""
    return seconds + _offset_s(seconds // _QUARTER_HOUR_S, zone)


@lru_cache(4096)
def _offset_s(quarter: float, zone: str) -> float:
    moment = datetime.fromtimestamp(min(max(quarter * _QUARTER_HOUR_S, 0), LAST_SECOND), ZoneInfo(zone))
    return (moment.utcoffset() or timedelta()).total_seconds()


def as_stamp(seconds: float) -> str:
    """Return Unix `seconds` as ISO 8601 text in UTC.

    >>> as_stamp(1_700_000_040)
    '2023-11-14T22:14:00Z'
    """
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


def from_stamp(stamp: str) -> float:
    """Return the Unix seconds of a `stamp` that `as_stamp` wrote."""
    return datetime.fromisoformat(stamp).timestamp()


def earlier_and_later(clock: Floats, zone: str) -> tuple[Floats, Floats]:
    """Return the earlier and the later Unix seconds that each reading of `clock` in `zone` could mean.

    The two differ only in the hour that autumn repeats.
    """
    tz = ZoneInfo(zone)

    def seconds(fold: int) -> Floats:
        return clock - _offsets(clock, lambda moment: (_EPOCH + timedelta(0, moment)).replace(tzinfo=tz, fold=fold))

    first = seconds(0)
    return first, np.maximum(first, seconds(1))


def from_local(clock: Floats, zone: str) -> Floats:
    """Return Unix seconds for the readings of `clock` in `zone`, which are in the order of their file.

    In the hour that autumn repeats, readings are of the second pass once the clock has stepped back by over half of it.
    """
    first, second = earlier_and_later(clock, zone)
    repeated = first < second
    if not repeated.any():
        return first
    index = np.arange(len(clock))
    set_back = repeated & (np.diff(clock, prepend=clock[0]) < -2 * _QUARTER_HOUR_S)
    last_set_back = np.maximum.accumulate(np.where(set_back, index, -1))
    last_ordinary = np.maximum.accumulate(np.where(repeated | np.isnan(clock), -1, index))
    return np.where(last_set_back > last_ordinary, second, first)


def _offsets(seconds: Floats, moment_at: Callable[[float], datetime]) -> Floats:
    quarters = np.clip(np.nan_to_num(seconds), 0, LAST_SECOND).astype(np.int64) // _QUARTER_HOUR_S
    distinct, which = np.unique(quarters, return_inverse=True)
    offsets = [moment_at(quarter * _QUARTER_HOUR_S).utcoffset() for quarter in distinct.tolist()]
    return np.array([offset.total_seconds() if offset else 0.0 for offset in offsets])[which]


def read_moment(text: str, zone: str, option: str) -> float:
    """Return the Unix time that a user wrote as `text` for this `option`. Without an offset it is in `zone`.

    >>> read_moment("2023-11-14 23:14", "Europe/Zurich", "--until")
    1700000040.0
    """
    time = float(TimeReader(zone, place=option).read([text])[0])
    if np.isnan(time):
        raise WattlineError(f"{option}: {text!r} is not a date; write it as 2024-01-31 or 2024-01-31T23:30.")
    return time


class TimeReader:
    """Reads one column of written times, and remembers whether that column puts the day first.

    Args:
        zone: The zone of times that carry no offset.
        time_format: A `strptime` format, or None to accept any usual way of writing a time.
        place: The file and column, for error messages.

    >>> TimeReader("UTC").read(["14/11/2023 22:14", "soon"]).tolist()
    [1700000040.0, nan]
    """

    def __init__(self, zone: str, time_format: str | None = None, place: str = "") -> None:
        self.zone = zone
        self._format = time_format
        self._place = place
        self._day_first: bool | None = None

    def read(self, texts: Sequence[str | None]) -> Floats:
        """Return Unix seconds for `texts`, with NaN for what is not a time.

        Raises:
            WattlineError: If nothing shows whether the day or the month comes first.
        """
        if self._day_first is None and self._format is None:
            self._day_first = self._detect_day_order(texts)
        moments = {text: self._moment(text.strip()) for text in set(texts) if text}
        readings = {
            text: (moment.replace(tzinfo=moment.tzinfo or UTC).timestamp(), moment.tzinfo is None)
            for text, moment in moments.items()
            if moment
        }
        pairs = np.array([readings.get(text or "", (np.nan, False)) for text in texts]).reshape(-1, 2)
        seconds, is_local = pairs[:, 0].copy(), pairs[:, 1] > 0
        seconds[is_local] = from_local(seconds[is_local], self.zone)
        return seconds

    def _moment(self, text: str) -> datetime | None:
        try:
            if self._format:
                return datetime.strptime(text, self._format)
            try:
                return datetime.fromisoformat(text)
            except ValueError:
                return self._spelled_out(text)
        except (ValueError, OverflowError):
            return None

    def _spelled_out(self, text: str) -> datetime | None:
        from dateutil import parser

        day_first = bool(self._day_first and _DAY_MONTH_DATE.match(text))
        # dateutil fills in what is left out; a whole date reads the same over any default.
        one, other = (
            parser.parse(text, default=default, dayfirst=day_first)
            for default in (datetime(2000, 1, 1), datetime(2004, 3, 2))
        )
        return one if one == other else None

    def _detect_day_order(self, texts: Sequence[str | None]) -> bool | None:
        ambiguous = None
        for text in texts:
            if text and (found := _DAY_MONTH_DATE.match(text)):
                first, second = int(found[1]), int(found[3])
                if first > 12 or second > 12 or found[2] == ".":
                    return second <= 12
                if first != second:
                    ambiguous = ambiguous or text
        if ambiguous:
            raise WattlineError(
                f"{self._place}: {ambiguous!r} could put the day or the month first. Write dates as "
                "2024-02-01 or, for a recording, set layout.time_format, such as '%d/%m/%Y %H:%M:%S'."
            )
        return None

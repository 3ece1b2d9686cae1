"""Numbers, words and times from a table's columns, however they were typed."""

import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wattline.arrays import Array
from wattline.errors import WattlineError
from wattline.io.names import as_seen
from wattline.io.times import DAY_S, TimeReader, from_digits, from_local, from_unix, in_digit_range

BLANKS = ("", "-", "?", "na", "n/a", "nan", "null", "none")
"""What exports write for a missing value, in lower case."""
_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
_GROUPED = {".": r"^[+-]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?$", ",": r"^[+-]?[1-9]\d{0,2}(\.\d{3})+(,\d*)?$"}
_OTHER_MINUS = "^(?:\u2212(.+)|\\((.+)\\)|(.+)-)$"
_WITH_UNIT = r"^[+-]?\d[\d.,]*[^\d.,:-]+[23]?$"
_SPREADSHEET_1970 = 25_569
"""The serial number of 1970-01-01 in Excel's 1900 date system."""
SPREADSHEET_DAYS = (36_000, 73_000)
"""The serial numbers that are taken for dates: chosen to span 1998 to 2099."""
_AMBIGUOUS_COMMA = r"^[+-]?[1-9]\d{0,2},\d{3}$"
_COMMA_DECIMAL = r"^[+-]?[\d.]*,\d+([eE][+-]?\d+)?$"


def _floats(column: Any) -> Array:
    """Nulls become NaN. Arrow's own `to_numpy` would import pandas, which takes longer than a small replay."""
    column = pc.cast(column, pa.float64(), safe=False)
    values = np.frombuffer(column.buffers()[1], float, len(column), 8 * column.offset).copy()
    if column.null_count:
        values[_mask(pc.is_null(column))] = np.nan
    return values


def _mask(flags: Any) -> Array:
    return np.from_dlpack(pc.cast(flags, pa.uint8())) > 0


def _matches(text: Any, pattern: str) -> Array:
    return _floats(pc.match_substring_regex(text, pattern, ignore_case=True)) > 0


def _plain(column: Any) -> Any:
    return column.dictionary_decode() if pa.types.is_dictionary(column.type) else column


def numbers(
    column: Any,
    place: str,
    *,
    unreadable: float = np.nan,
    decimal: str | None = None,
    comma_likely: bool = False,
) -> Array:
    """Read a column as floats, allowing for decimal commas, grouped thousands and accountants' minus signs.

    Args:
        column: An Arrow array of numbers or text.
        place: The file and column, for error messages.
        unreadable: The value for a cell that is neither a number nor blank.
        decimal: The decimal mark, or None to detect it.
        comma_likely: Whether a comma that could be either, as in 1,234, marks decimals. Otherwise it is an error.

    Returns:
        A float for each cell, with NaN for a blank.

    >>> numbers(pa.array(["1.234,5", "(2,5)", "n/a"]), "trips.csv").tolist()
    [1234.5, -2.5, nan]
    """
    column = _plain(column)
    is_text = pa.types.is_string(column.type) or pa.types.is_large_string(column.type)
    try:
        if not (is_text and decimal == ","):
            return _floats(column)
    except pa.ArrowNotImplementedError:
        raise WattlineError(f"{place}: holds {column.type}, not numbers.") from None
    except pa.ArrowInvalid:
        pass

    text = pc.replace_substring_regex(pc.utf8_normalize(column, "NFKC"), "[\\s'\u2019]", "")
    text = pc.replace_substring_regex(text, _OTHER_MINUS, r"-\1\2\3")
    mark = decimal or _decimal_mark(text, place, comma_likely)
    ungrouped = pc.replace_substring(text, "," if mark == "." else ".", "")
    text = pc.if_else(pc.match_substring_regex(text, _GROUPED[mark]), ungrouped, text)
    text = pc.replace_substring(text, ",", ".")
    is_number = _matches(text, _NUMBER)
    values = np.full(len(text), np.nan)
    values[is_number] = _floats(pc.filter(text, pc.match_substring_regex(text, _NUMBER)))
    is_blank = _mask(pc.is_null(text)) | _matches(text, "^(" + "|".join(BLANKS).replace("?", r"\?") + ")$")
    has_unit = _matches(text, _WITH_UNIT)
    if has_unit.sum() > max(is_number.sum(), 3):
        raise WattlineError(
            f"{place}: cells such as {column[int(has_unit.argmax())].as_py()!r} hold more than a number. "
            "Take the unit out of them."
        )
    values[~is_number & ~is_blank] = unreadable
    return values


def has_decimal_commas(column: Any) -> bool:
    """Return whether the Arrow `column` has a number whose comma can only mark decimals, such as 12,5."""
    if not pa.types.is_string((text := _plain(column)).type):
        return False
    return bool((_matches(text, _COMMA_DECIMAL) & ~_matches(text, _AMBIGUOUS_COMMA)).any())


def _decimal_mark(text: Any, place: str, comma_likely: bool) -> str:
    comma, ambiguous = _matches(text, _COMMA_DECIMAL), _matches(text, _AMBIGUOUS_COMMA)
    point = _matches(text, r"\.\d*$")
    if (comma & ~ambiguous).any():
        return "," if comma.sum() >= point.sum() else "."
    if not ambiguous.any() or point.any():
        return "."
    if comma_likely:
        return ","
    raise WattlineError(
        f"{place}: the comma in {text[int(ambiguous.argmax())].as_py()!r} could mark decimals or thousands. "
        "Write it with no thousands mark or, in a recording, set layout.decimal to ',' or '.'."
    )


def distinct_words(column: Any) -> tuple[list[str], Array]:
    """Return the distinct texts of the Arrow `column`, and for each row the index of its own. A blank is ''.

    >>> words, which = distinct_words(pa.array(["49.0", None, "49.0"]))
    >>> words, which.tolist()
    (['49', ''], [0, 1, 0])
    """
    encoded = pc.dictionary_encode(pc.cast(_plain(column), pa.string()), null_encoding="encode")
    # Fixed-width exports pad with NULs, and pandas writes route 49 as 49.0 in a column with blanks.
    words = [
        re.sub(r"^(\d+)\.0+$", r"\1", as_seen((word or "").strip("\0"))) for word in encoded.dictionary.to_pylist()
    ]
    return ["" if word.lower() in BLANKS else word for word in words], np.from_dlpack(encoded.indices)


def unix_seconds(column: Any, reader: TimeReader, place: str, *, has_format: bool = False) -> Array:
    """Read a column of times: timestamps, Unix time, digits, a spreadsheet's days, or text.

    Args:
        column: An Arrow array.
        reader: Reads the cells that are text, and gives the zone of times that carry no offset.
        place: The file and column, for error messages.
        has_format: Whether `reader` has a format, which then applies to numbers too.

    Returns:
        Unix seconds, with NaN where a cell is not a time.

    >>> unix_seconds(pa.array(["1970-01-01 02:00"]), TimeReader("Europe/Zurich"), "trips.csv").tolist()
    [3600.0]
    """
    column = _plain(column)
    if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
        return _from_timestamps(column, getattr(column.type, "tz", None), reader.zone)
    text = pc.cast(column, pa.string()) if has_format else column
    if not has_format:
        try:
            return _from_numbers(_floats(column), reader.zone)
        except pa.ArrowException:
            pass
        for zone in ("UTC", None):
            try:
                return _from_timestamps(pc.cast(column, pa.timestamp("us", zone)), zone, reader.zone)
            except pa.ArrowException:
                continue
    seconds = (
        np.full(len(text), np.nan)
        if has_format
        else _from_numbers(numbers(text, place, comma_likely=True), reader.zone)
    )
    written = np.flatnonzero(np.isnan(seconds))
    cells = text.to_pylist()
    seconds[written] = reader.read([cells[row] for row in written.tolist()])
    return seconds


def _from_numbers(values: Array, zone: str) -> Array:
    """Unix time; digits such as 20240131063000; or a spreadsheet's days, whose steps are too small for seconds."""
    if in_digit_range(values).any():
        return from_digits(values, zone)
    distinct = np.unique(values[np.isfinite(values)][:1000])
    low, high = SPREADSHEET_DAYS
    if len(distinct) > 1 and low < np.median(distinct) < high and np.median(np.diff(distinct)) < 60 / DAY_S:
        return from_spreadsheet(values, zone)
    # InfluxDB counts nanoseconds, and some loggers microseconds. Either is taken from 1973 on, as milliseconds are.
    typical = np.median(distinct) if len(distinct) else 0
    return from_unix(values / (1e9 if typical > 1e17 else 1e6 if typical > 1e14 else 1))


def from_spreadsheet(days: Array, zone: str) -> Array:
    """Return Unix seconds for a spreadsheet's serial `days`, which are local times in `zone`."""
    return from_local(((days - _SPREADSHEET_1970) * DAY_S).round(2), zone)


def joined(dates: Any, times: Any) -> Any:
    """Return one text column from the Arrow columns `dates` and `times` of day, which may be typed or text."""
    dates, times = (pc.utf8_trim_whitespace(pc.cast(_plain(column), pa.string())) for column in (dates, times))
    dates = pc.replace_substring_regex(dates, r"[ T]00:00:00(\.0+)?$", "")
    together = pc.binary_join_element_wise(dates, pc.replace_substring_regex(times, r"^(\d:)", r"0\1"), " ")
    # A time that is whole already needs no date.
    return pc.if_else(pc.match_substring_regex(times, r"^\d{1,2}:\d\d"), together, times)


def _from_timestamps(column: Any, own_zone: str | None, zone: str) -> Array:
    seconds = _floats(pc.cast(pc.cast(column, pa.timestamp("us", own_zone), safe=False), pa.int64())) / 1e6
    return seconds if own_zone else from_local(seconds, zone)

"""Telling from their cells which columns hold the date, the time of day, or both."""

import re
from typing import Literal

from wattline.io.tables import Table, first_words

Form = Literal["date", "clock", "whole"]

_DATE = r"\d{1,4}[-/.]\d\d?[-/.]\d{1,4}"
_FORMS: dict[Form, re.Pattern[str]] = {
    "date": re.compile(rf"{_DATE}([ T]00:00(:00(\.0+)?)?)?"),
    "clock": re.compile(r"\d\d?:\d\d(:\d\d([.,]\d+)?)?\s*([ap]m)?", re.IGNORECASE),
    # Written out; Unix time from 2001 to 2033, in any unit; or digits such as 20240131063000.
    "whole": re.compile(rf"{_DATE}[ T].+|1\d{{9}}(\d{{3}}){{0,3}}(\.\d*)?|20\d{{12}}"),
}


def time_columns(table: Table, candidates: list[str]) -> tuple[str, str | None] | None:
    """Choose the columns that say when each row was recorded.

    Args:
        table: The open table.
        candidates: The columns to choose among, with the likeliest first.

    Returns:
        The column of times, and that of dates if the first has only the time of day. None if there are no such columns.
    """
    first: dict[Form, str] = {}
    for name, words in first_words(table, candidates).items():
        for form, pattern in _FORMS.items():
            if words and sum(pattern.fullmatch(word) is not None for word in words) >= 0.9 * len(words):
                first.setdefault(form, name)
                break
    # A later column of whole times may be when the row was uploaded.
    is_split = "clock" in first and "date" in first
    if is_split and ("whole" not in first or candidates.index(first["clock"]) < candidates.index(first["whole"])):
        return first["clock"], first["date"]
    return (first["whole"], None) if "whole" in first else None

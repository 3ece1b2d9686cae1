"""Names that look the same, made equal."""

import re
import unicodedata

_INVISIBLE = re.compile("[\u00ad\u200b\u200e\u200f\u2060\ufeff]")
"""The soft hyphen, the zero-width space, the direction marks, the word joiner and the byte-order mark."""
_SPACE = re.compile(r"\s")


def as_seen(name: str) -> str:
    r"""Return `name` with plain spaces, none at its ends, no invisible characters, and its accents composed.

    >>> as_seen("Line\u00a049\u200b ")
    'Line 49'
    """
    if name.isascii():
        return name.strip()
    return _SPACE.sub(" ", _INVISIBLE.sub("", unicodedata.normalize("NFC", name))).strip()

"""Positions as exports write them: both in one cell, or on China's shifted datum."""

import re

import numpy as np

from wattline.arrays import Array

_NUMBER = r"([+-]?\d+(?:[.,]\d+)?)"
_PAIR = re.compile(rf"(point)?[\s(\[]*{_NUMBER}(?:\s*[,;/|]\s*|\s+){_NUMBER}[\s)\]]*", re.IGNORECASE)
_AXIS_M, _ECCENTRICITY_SQUARED = 6_378_245.0, 0.00669342162296594323
"""The Krasovsky 1940 ellipsoid, on which GCJ-02 is defined."""


def split_positions(texts: list[str], *, longitude_first: bool, unreadable: float) -> Array:
    """Parse cells that hold both coordinates.

    Args:
        texts: The cells.
        longitude_first: Whether longitude comes first. It also does in WKT, and where the first number is over 90.
        unreadable: The value for a cell that is neither a position nor empty.

    Returns:
        A row of latitude and longitude for each cell, with NaN for an empty one.

    >>> split_positions(["47.4, 8.5", "POINT(8.5 47.4)"], longitude_first=False, unreadable=np.nan).tolist()
    [[47.4, 8.5], [47.4, 8.5]]
    """
    pairs = np.full((len(texts), 2), np.nan)
    for row, text in enumerate(texts):
        if found := _PAIR.fullmatch(text):
            first, second = (float(number.replace(",", ".")) for number in found.groups()[1:])
            is_swapped = abs(second) <= 90 and (found[1] or longitude_first or abs(first) > 90)
            pairs[row] = (second, first) if is_swapped else (first, second)
        elif text:
            pairs[row] = unreadable
    return pairs


def from_gcj02(latitude: Array, longitude: Array) -> tuple[Array, Array]:
    """Return the WGS-84 position for a GCJ-02 `latitude` and `longitude`. Outside China it is the same.

    The shift changes so slowly from place to place that three rounds of fixed-point iteration undo it to a centimetre.
    """
    in_china = (longitude > 72) & (longitude < 138) & (latitude > 0.8) & (latitude < 56)
    true_latitude, true_longitude = latitude, longitude
    with np.errstate(invalid="ignore"):
        for _ in range(3):
            north, east = _shift(true_latitude, true_longitude)
            true_latitude, true_longitude = latitude - north, longitude - east
    return np.where(in_china, true_latitude, latitude), np.where(in_china, true_longitude, longitude)


def _shift(latitude: Array, longitude: Array) -> tuple[Array, Array]:
    """GCJ-02's shift north and east in degrees, by the reverse-engineered formula that open converters use."""
    x, y = longitude - 105, latitude - 35

    def waves(value: Array, *terms: tuple[float, float]) -> Array:
        return sum((2 / 3 * size * np.sin(np.pi * value / period) for size, period in terms), np.zeros_like(value))

    common = 0.1 * x * y + waves(x, (20, 1 / 6), (20, 1 / 2))
    north_m = -100 + 2 * x + 3 * y + 0.2 * y**2 + 0.2 * np.sqrt(np.abs(x)) + common
    north_m += waves(y, (20, 1), (40, 3), (160, 12), (320, 30))
    east_m = 300 + x + 2 * y + 0.1 * x**2 + 0.1 * np.sqrt(np.abs(x)) + common
    east_m += waves(x, (20, 1), (40, 3), (150, 12), (300, 30))
    flattening = 1 - _ECCENTRICITY_SQUARED * np.sin(np.radians(latitude)) ** 2
    meridian_m = _AXIS_M * (1 - _ECCENTRICITY_SQUARED) / flattening**1.5
    parallel_m = _AXIS_M / np.sqrt(flattening) * np.cos(np.radians(latitude))
    return np.degrees(north_m / meridian_m), np.degrees(east_m / parallel_m)

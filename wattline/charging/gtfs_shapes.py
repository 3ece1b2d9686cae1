"""The distance that a trip covers along its shape."""

import numpy as np

from wattline.arrays import Array
from wattline.telemetry.signals import METRES_PER_DEGREE

_KM_PER_DEGREE = METRES_PER_DEGREE / 1000
_STOP_TO_STOP_DETOUR = 1.15
"""Road distance over straight lines between stops, for a trip with no shape. It is a rule of thumb."""
_LEAST_SHARE = 0.8
"""Of the straight lines between stops. A road is never shorter; chosen with room for stops that lie beside it."""
_TIE_BREAK = 1e-3
"""The cost of a km of the trip, in km of a stop's distance from the shape. Chosen to decide nothing but ties."""


def length_km(points: Array) -> float:
    """Return the length of the line through `points`, which are rows of latitude and longitude in degrees.

    >>> round(length_km(np.array([[47.0, 8.0], [47.1, 8.0]])), 1)
    11.1
    """
    return float(_steps_km(points).sum())


def _steps_km(points: Array) -> Array:
    north, east = np.diff(points, axis=0).T
    return np.hypot(north, east * np.cos(np.radians(points[1:, 0]))) * _KM_PER_DEGREE


def trip_km(stops: Array, shape: Array | None) -> float:
    """Return the distance from the first of a trip's `stops` to its last, along its `shape` if it has one.

    Both are rows of latitude and longitude. The shape is measured, since a feed does not give its distances' unit.

    >>> round(trip_km(np.array([[47.02, 8.0], [47.07, 8.0]]), np.array([[47.0, 8.0], [47.1, 8.0]])), 1)
    5.6
    """
    straight_km = length_km(stops)
    if shape is None or not length_km(shape):
        return _STOP_TO_STOP_DETOUR * straight_km
    # Some feeds give both directions one shape.
    for points in (shape, shape[::-1]):
        if (km := _matched_km(stops, points)) > _LEAST_SHARE * straight_km > 0:
            return km
    return length_km(shape)


def _matched_km(stops: Array, shape: Array) -> float:
    """Place the stops on the shape in their order, as near as can be in sum, so that loops are told apart.

    It is dynamic programming: `cost` is the least for the stops so far with the last on each segment.
    """
    scale = _KM_PER_DEGREE * np.array([1, np.cos(np.radians(shape[0, 0]))])
    starts, vectors, steps_km = shape[:-1] * scale, np.diff(shape, axis=0) * scale, _steps_km(shape)
    before_km, squares = steps_km.cumsum() - steps_km, np.maximum((vectors**2).sum(axis=1), 1e-12)

    def projected(stop: Array) -> tuple[Array, Array]:
        share = np.clip(((stop * scale - starts) * vectors).sum(axis=1) / squares, 0, 1)
        return np.hypot(*(starts + share[:, None] * vectors - stop * scale).T), before_km + share * steps_km

    off_km, first_km = projected(stops[0])
    cost, along_km, segments = off_km - _TIE_BREAK * first_km, first_km, np.arange(len(starts))
    for stop in stops[1:]:
        least, previous_km = np.minimum.accumulate(cost), along_km
        off_km, along_km = projected(stop)
        # The stop before is on an earlier segment, or else on this one, where going back counts against it.
        best = np.r_[0, np.maximum.accumulate(np.where(cost == least, segments, 0))[:-1]]
        moved, stayed = np.r_[np.inf, least[:-1]], cost + np.maximum(previous_km - along_km, 0)
        cost, first_km = np.minimum(moved, stayed) + off_km, np.where(moved < stayed, first_km[best], first_km)
    last = np.argmin(cost + _TIE_BREAK * along_km)
    return float(along_km[last] - first_km[last])

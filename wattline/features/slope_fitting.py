"""Building the slope grid from the roads that a fleet drove and, if there is one, an elevation file.

The difference between adjacent cells is mostly noise, so each grade is fitted over about 200 m. A road that
the fleet drove is fitted along its own path, which is right on bends and across hillsides. Elsewhere the
terrain's gradient stands in.
"""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from scipy.ndimage import binary_dilation, convolve1d

from wattline.arrays import Array, Columns
from wattline.errors import WattlineError
from wattline.features.rows import take
from wattline.features.slope import (
    CELL_M,
    DETAIL_STRIDES,
    MAX_GRADE,
    SECTORS,
    STEPS,
    TILE,
    UNKNOWN,
    Plane,
    SlopeGrid,
    detail_keys,
    sector_of,
)

if TYPE_CHECKING:
    from wattline.features.elevation import Elevation

_STEP_M = 10.0
"""Between the points of a path. Chosen to put a few in each cell."""
_FIT_M = 200.0
"""Chosen to span two pixels of the coarsest common elevation files, which have 90 m."""
_LONGEST_HOP_M = 400.0
"""Chosen: between positions that are farther apart, a straight line is not the road."""
_FARTHEST_M = 1_000_000.0
"""From the fleet's middle. A position beyond this is a receiver's fault."""
_TERRAIN_MARGIN_TILES = 4
"""About 8 km around the roads driven, for diversions and new routes."""
_ROAD_SHARES = {-1: 0.5, 0: 1.0, 1: 0.5, 3: -0.25, 4: -0.5, 5: -0.25}
"""What a point's grade counts for, by sectors from its own heading. The way back has the opposite sign."""
_DETAIL_SHARES = {-2: 0.14, -1: 0.6, 0: 1.0, 1: 0.6, 2: 0.14}
"""What a reading counts for, by its distance in small cells: a normal curve of one cell, about a receiver's error."""
_TURN_SHARES = {-1: 0.3, 0: 1.0, 1: 0.3}
"""The same by sectors. Chosen so that a heading on a sector's edge finds its road."""
_DETAIL_PRIOR = 1.0
"""The trust in there being no detail. Chosen to be that of one reading at 1 m/s."""
_MAX_DETAIL_CELLS = 100_000
"""The most driven, which is some 800 km of lanes. Chosen to bound memory; the others have too few passes to tell."""
_KEYS_AT_ONCE = 100_000
"""Chosen so that the working arrays take tens of megabytes."""


@dataclass
class Survey:
    """What heights say of a fleet's roads."""

    terrain: SlopeGrid
    """With room for every road, and the terrain's gradient if there is an elevation file."""
    points: Array
    """Along the roads driven: rows of east, north, heading, grade and time."""

    def grid(self, held_out: tuple[float, float]) -> SlopeGrid:
        """The terrain with the roads on it, but for those driven between the two Unix times `held_out`."""
        time = self.points[-1]
        return with_roads(self.terrain, self.points[:-1, (time < held_out[0]) | (time > held_out[1])])


def survey(tracks: Columns, dem: Path | None, by_altitude: bool) -> Survey | None:
    """Find the roads that a fleet drove, and their grades.

    Args:
        tracks: The `slot`, `time`, `latitude`, `longitude` and `altitude_m` of seconds of driving with a position.
        dem: An elevation file.
        by_altitude: With no such file, the fleet's own altitude gives the heights.

    Returns:
        The survey, whose grades are all unknown if there are no heights. None if there is no known path.

    Raises:
        WattlineError: The elevation file cannot be read, or is of no use for these recordings.
    """
    by_altitude = by_altitude and dem is None and bool(np.isfinite(tracks["altitude_m"]).any())
    order = np.lexsort((tracks["time"], tracks["slot"]))
    roads = take(tracks, order[np.isfinite(tracks["altitude_m"][order])] if by_altitude else order)
    plane = Plane(*(float(np.median(roads[name])) if len(order) else 0.0 for name in ("latitude", "longitude")))
    paths = list(_paths(roads, plane))
    if not paths:
        if dem:
            raise WattlineError(f"{dem}: the recordings hold no positions to look up in it. Leave out --dem.")
        return None

    grid = _empty_grid(plane, np.concatenate(paths, axis=1), _TERRAIN_MARGIN_TILES if dem else 0)
    if dem:
        from wattline.features.elevation import Elevation

        with closing(Elevation(dem)) as elevation:
            for path in paths:
                heights = elevation.heights(*plane.degrees(path[0], path[1]))
                path[2] = heights
            if not any(np.isfinite(path[2]).any() for path in paths):
                raise WattlineError(
                    f"{dem}: does not cover the recordings, which lie around latitude {plane.latitude:.2f}, "
                    f"longitude {plane.longitude:.2f}."
                )
            _paint_terrain(grid, elevation)
    return Survey(grid, np.hstack([np.empty((5, 0)), *map(_graded, paths if dem or by_altitude else ())]))


def _paths(roads: Columns, plane: Plane) -> Iterator[Array]:
    """Unbroken stretches of driving, as rows of east, north, altitude and time at even steps along the way."""
    points = np.array([*plane.metres(roads["latitude"], roads["longitude"]), roads["altitude_m"], roads["time"]])
    hop_m = np.hypot(*np.diff(points[:2]))
    too_far = hop_m > np.minimum(_LONGEST_HOP_M, 60 * np.diff(roads["time"]) + 200)
    breaks = np.flatnonzero(too_far | (np.diff(roads["slot"]) != 0)) + 1
    for stretch in np.split(points, breaks, axis=1):
        along_m = np.concatenate([[0], np.hypot(*np.diff(stretch[:2])).cumsum()])
        if along_m[-1] > _FIT_M + _STEP_M and np.abs(stretch[:2]).max() < _FARTHEST_M:
            steps = np.arange(0, along_m[-1], _STEP_M)
            yield np.array([np.interp(steps, along_m, row) for row in stretch])


def _slope_weights(step_m: float) -> Array:
    """Weights whose convolution with evenly spaced heights is their least-squares slope."""
    reach = round(_FIT_M / 2 / step_m)
    offsets_m = np.arange(reach, -reach - 1, -1) * step_m
    return offsets_m / (offsets_m**2).sum()


def _graded(path: Array) -> Array:
    """Rows of east, north, heading, grade and time."""
    east, north, height, time = path
    heading = np.degrees(np.arctan2(np.gradient(east), np.gradient(north)))
    grade = convolve1d(height, _slope_weights(_STEP_M), mode="constant", cval=np.nan)
    return np.array([east, north, heading, grade, time])[:, np.abs(grade) <= MAX_GRADE]


def _empty_grid(plane: Plane, points: Array, margin_tiles: int) -> SlopeGrid:
    tile_m = TILE * CELL_M
    shifts = product((-CELL_M, CELL_M), repeat=2)
    tiles = np.hstack([np.floor((points[:2] + np.c_[list(shift)]) / tile_m).astype(np.int64) for shift in shifts])
    corner = tiles.min(axis=1) - margin_tiles - 1
    stored = np.zeros(tiles.max(axis=1) - corner + margin_tiles + 2, bool)
    stored[tuple(tiles - corner[:, None])] = True
    stored = binary_dilation(stored, np.ones((2 * margin_tiles + 1,) * 2, bool))
    directory = (stored.cumsum().reshape(stored.shape) * stored).astype(np.int32)
    return SlopeGrid(plane, corner, directory, np.full((stored.sum() + 1, TILE, TILE, SECTORS), UNKNOWN, np.int16))


def _as_steps(grade: Array) -> Array:
    return np.where(np.isnan(grade), UNKNOWN, np.rint(np.clip(grade, -MAX_GRADE, MAX_GRADE) * STEPS))


def _paint_terrain(grid: SlopeGrid, elevation: "Elevation") -> None:
    weights = _slope_weights(CELL_M)
    pad = len(weights) // 2
    centres = np.arange(-pad, TILE + pad) + 0.5
    bearings = np.arange(SECTORS) * 2 * np.pi / SECTORS
    for place in np.argwhere(grid.directory):
        east, north = np.meshgrid(*((tile * TILE + centres) * CELL_M for tile in place + grid.corner), indexing="ij")
        heights = elevation.heights(*grid.plane.degrees(east.ravel(), north.ravel())).reshape(east.shape)
        eastward, northward = (convolve1d(heights, weights, axis)[pad:-pad, pad:-pad, None] for axis in (0, 1))
        grid.tiles[grid.directory[tuple(place)]] = _as_steps(eastward * np.sin(bearings) + northward * np.cos(bearings))


def with_roads(grid: SlopeGrid, points: Array, trust: Array | float = 1.0) -> SlopeGrid:
    """A copy of `grid` in which the cells at and beside some points have those points' mean grade.

    Args:
        grid: The grades elsewhere.
        points: Rows of east, north, heading and grade.
        trust: Each point's weight in the mean.
    """
    east, north, heading, grade = points
    own_sector, sums = sector_of(heading), []
    for shift_x, shift_y in product((-1, 0, 1), repeat=2):
        cells = grid.cells(east + shift_x * CELL_M, north + shift_y * CELL_M)
        # Each point also counts, faintly, where the next pass may be.
        share = np.broadcast_to(trust * 0.2 ** (abs(shift_x) + abs(shift_y)), grade.shape)
        sums.append(_summed(np.ravel_multi_index((*cells, own_sector), grid.tiles.shape), share * grade, share))
    key, total, weight = _summed(*map(np.concatenate, zip(*sums, strict=True)))
    tiles = grid.tiles.copy()
    for keys, totals, weights in _spread_over_sectors(key, total, weight, _ROAD_SHARES):
        tiles.reshape(-1)[keys] = _as_steps(totals / weights)
    tiles[0] = UNKNOWN
    return replace(grid, tiles=tiles)


def with_detail(grid: SlopeGrid, points: Array, trust: Array) -> SlopeGrid:
    """A copy of `grid` with new detail, from `points` whose last row is what each adds to its cell's grade.

    The other rows are east, north and heading, and `trust` is each point's weight.
    """
    key, total, weight = _summed(detail_keys(*points[:3]), trust * points[3], trust)
    busiest = np.sort(np.argsort(weight, kind="stable")[-_MAX_DETAIL_CELLS:])
    key, total, weight = key[busiest], total[busiest], weight[busiest]
    for stride in DETAIL_STRIDES:
        key, total, weight = _spread([key + step * stride for step in _DETAIL_SHARES], total, weight, _DETAIL_SHARES)
    parts = []
    for keys, totals, weights in _spread_over_sectors(key, total, weight, _TURN_SHARES):
        steps = _as_steps(totals / (weights + _DETAIL_PRIOR)).astype(np.int16)
        parts.append((keys[steps != 0], steps[steps != 0]))
    key, steps = map(np.concatenate, zip(*parts, strict=True))
    return replace(grid, detail_keys=key, detail_steps=steps)


def _spread(moved: list[Array], total: Array, weight: Array, shares: dict[int, float]) -> tuple[Array, ...]:
    """Keys, totals and weights, once each share of every total has gone to the matching array of moved keys."""
    sizes = list(shares.values())
    return _summed(np.concatenate(moved), np.outer(sizes, total).ravel(), np.outer(np.abs(sizes), weight).ravel())


def _spread_over_sectors(
    key: Array, total: Array, weight: Array, shares: dict[int, float]
) -> Iterator[tuple[Array, ...]]:
    """`_spread` within each cell of these rising keys, for some cells at a time, to bound memory."""
    ends = np.searchsorted(key, key[_KEYS_AT_ONCE::_KEYS_AT_ONCE] // SECTORS * SECTORS)
    for keys, totals, weights in zip(*(np.split(column, ends) for column in (key, total, weight)), strict=True):
        yield _spread([_turned(keys, turn) for turn in shares], totals, weights, shares)


def _turned(keys: Array, sectors: int) -> Array:
    return keys - keys % SECTORS + (keys + sectors) % SECTORS


def _summed(keys: Array, *columns: Array) -> tuple[Array, ...]:
    """The distinct keys, rising, and each column's sum for each."""
    distinct, which = np.unique(keys, return_inverse=True)
    return distinct, *(np.bincount(which, column) for column in columns)

"""Building the slope grid from the roads that a fleet drove and, if there is one, an elevation file.

The difference between adjacent cells is mostly noise, so each grade is fitted over about 200 m. A road that
the fleet drove is fitted along its own path, which is right on bends and across hillsides. Elsewhere the
terrain's gradient stands in.
"""

from collections.abc import Iterator
from contextlib import closing
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from scipy.ndimage import binary_dilation, convolve1d

from wattline.arrays import Array
from wattline.errors import WattlineError
from wattline.features.frame import Frame
from wattline.features.slope import CELL_M, MAX_GRADE, SECTORS, STEPS, TILE, UNKNOWN, Plane, SlopeGrid, sector_of

if TYPE_CHECKING:
    from wattline.features.elevation import Elevation

_STEP_M = 10.0
_FIT_M = 200.0
_LONGEST_HOP_M = 400.0
_FARTHEST_M = 1_000_000.0
_TERRAIN_MARGIN_TILES = 4


def survey(frame: Frame, dem: Path | None, by_altitude: bool) -> SlopeGrid | None:
    """The grid, or None when there is no known path. With no heights to go by, its grades are all unknown."""
    located = np.isfinite(frame["latitude"] + frame["longitude"]) & (frame["moving"] > 0)
    by_altitude = by_altitude and dem is None and np.isfinite(frame["altitude_m"][located]).any()
    if by_altitude:
        located &= np.isfinite(frame["altitude_m"])
    roads = frame.take(np.flatnonzero(located)[np.lexsort((frame.time[located], frame.slot[located]))])
    plane = Plane(*(float(np.median(roads[name])) if len(roads) else 0.0 for name in ("latitude", "longitude")))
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
    if dem or by_altitude:
        paint_roads(grid, np.concatenate([_graded(path) for path in paths], axis=1))
    return grid


def _paths(roads: Frame, plane: Plane) -> Iterator[Array]:
    """Unbroken stretches of driving, as rows of east, north and altitude at even steps along the way."""
    points = np.array([*plane.metres(roads["latitude"], roads["longitude"]), roads["altitude_m"]])
    hop_m = np.hypot(*np.diff(points[:2]))
    too_far = hop_m > np.minimum(_LONGEST_HOP_M, 60 * np.diff(roads.time) + 200)
    breaks = np.flatnonzero(too_far | (np.diff(roads.slot) != 0)) + 1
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
    """Rows of east, north, heading and grade."""
    east, north, height = path
    heading = np.degrees(np.arctan2(np.gradient(east), np.gradient(north)))
    grade = convolve1d(height, _slope_weights(_STEP_M), mode="constant", cval=np.nan)
    return np.array([east, north, heading, grade])[:, np.abs(grade) <= MAX_GRADE]


def _empty_grid(plane: Plane, points: Array, margin_tiles: int) -> SlopeGrid:
    tile_m = TILE * CELL_M
    near = np.concatenate([points[:2] + np.c_[list(shift)] for shift in product((-CELL_M, CELL_M), repeat=2)], 1)
    tiles = np.floor(near / tile_m).astype(np.int64)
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


def paint_roads(grid: SlopeGrid, points: Array, trust: Array | float = 1.0) -> None:
    """Average rows of east, north, heading and grade. Each also counts, faintly, where the next pass may be."""
    east, north, heading, grade = points
    total, weight = np.zeros(grid.tiles.size), np.zeros(grid.tiles.size)
    for shift_x, shift_y in product((-1, 0, 1), repeat=2):
        cells = grid.cells(east + shift_x * CELL_M, north + shift_y * CELL_M)
        first_sector = np.ravel_multi_index((*cells, 0), grid.tiles.shape)
        for turn, sign in product((-1, 0, 1), (1, -1)):
            sector = (sector_of(heading) + turn + (sign < 0) * SECTORS // 2) % SECTORS
            share = trust * 0.2 ** (abs(shift_x) + abs(shift_y)) * 0.5 ** (abs(turn) + (sign < 0))
            np.add.at(total, first_sector + sector, share * sign * grade)
            np.add.at(weight, first_sector + sector, share)
    driven = np.flatnonzero(weight)
    grid.tiles.reshape(-1)[driven] = _as_steps(total[driven] / weight[driven])
    grid.tiles[0] = UNKNOWN

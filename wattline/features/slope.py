"""The slope grid: a signed grade for each 30 m cell and direction of travel, with finer detail on the roads driven."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np

from wattline.arrays import Array
from wattline.telemetry.signals import METRES_PER_DEGREE

CELL_M = 30.0
"""The power paper's cell."""
DETAIL_CELL_M = 8.0
"""Chosen on the July mission of ZTBus, where detail smoothed over 6 to 12 m did equally well, and 25 m worse."""
SECTORS = 8
TILE = 64
"""Cells along a tile's side. Only tiles near the fleet's roads are stored."""
UNKNOWN = np.iinfo(np.int16).min
STEPS = 10_000
"""Stored steps in a grade of 1."""
MAX_GRADE = 0.25
"""Steeper than any bus route."""
DETAIL_STRIDES = (SECTORS << 24, SECTORS)
"""What a cell to the east and a cell to the north add to a key of the detail. 2**24 cells span the globe."""


@dataclass(frozen=True)
class Plane:
    """A flat map around one place, which over a city is true to a fraction of a percent."""

    latitude: float
    longitude: float

    @property
    def _east_scale(self) -> float:
        return METRES_PER_DEGREE * math.cos(math.radians(self.latitude))

    def metres(self, latitude: Array, longitude: Array) -> tuple[Array, Array]:
        """The metres east and north of the origin at each `latitude` and `longitude`."""
        return (longitude - self.longitude) * self._east_scale, (latitude - self.latitude) * METRES_PER_DEGREE

    def degrees(self, east: Array, north: Array) -> tuple[Array, Array]:
        """The latitude and longitude of the places that lie these metres `east` and `north` of the origin."""
        return self.latitude + north / METRES_PER_DEGREE, self.longitude + east / self._east_scale


def sector_of(heading_deg: Array) -> Array:
    """Which of the `SECTORS` each compass `heading_deg` lies in, counted clockwise from north."""
    return np.rint(heading_deg * (SECTORS / 360)).astype(np.int64) % SECTORS


def detail_keys(east: Array, north: Array, heading_deg: Array) -> Array:
    """One integer for the small cell and the sector of each place, given in metres `east` and `north`."""
    x, y = (np.floor(metres / DETAIL_CELL_M).astype(np.int64) for metres in (east, north))
    return x * DETAIL_STRIDES[0] + y * DETAIL_STRIDES[1] + sector_of(heading_deg)


@dataclass
class SlopeGrid:
    """The grades of a fleet's roads and their surroundings, in `STEPS`."""

    plane: Plane
    corner: Array
    """The directory's first tile, counted east and north from the plane's origin."""
    directory: Array
    """Each tile's index in `tiles`. Tile 0 is all unknown."""
    tiles: Array
    detail_keys: Array = field(default_factory=lambda: np.empty(0, np.int64))
    """Rising. The places where measured power showed the road to differ from its cell."""
    detail_steps: Array = field(default_factory=lambda: np.empty(0, np.int16))
    """What each of those adds to its cell's grade."""

    @property
    def is_mapped(self) -> bool:
        """Whether any cell has a grade."""
        return bool((self.tiles != UNKNOWN).any())

    def cells(self, east: Array, north: Array) -> tuple[Array, Array, Array]:
        """The index in `tiles` of each place `east` and `north`: its tile, and its cell within that."""
        tile_x, x = np.divmod(np.floor(east / CELL_M).astype(np.int64), TILE)
        tile_y, y = np.divmod(np.floor(north / CELL_M).astype(np.int64), TILE)
        # The directory has an empty border, which everything outside it is clipped to.
        column = np.clip(tile_x - self.corner[0], 0, self.directory.shape[0] - 1)
        row = np.clip(tile_y - self.corner[1], 0, self.directory.shape[1] - 1)
        return self.directory[column, row], x, y

    def grade(self, latitude: Array, longitude: Array, heading_deg: Array) -> Array:
        """Rise over run at each `latitude` and `longitude`, towards its `heading_deg`. NaN where it is unknown."""
        grade = np.full(len(latitude), np.nan)
        known = np.flatnonzero(np.isfinite(latitude + longitude + heading_deg))
        east, north = self.plane.metres(latitude[known], longitude[known])
        steps = self.tiles[(*self.cells(east, north), sector_of(heading_deg[known]))]
        grade[known] = np.where(steps == UNKNOWN, np.nan, steps / STEPS)
        if len(self.detail_keys):
            keys = detail_keys(east, north, heading_deg[known])
            nearest = np.searchsorted(self.detail_keys[:-1], keys)
            grade[known] += (self.detail_keys[nearest] == keys) * self.detail_steps[nearest] / STEPS
        return grade

    def save(self, path: Path) -> None:
        """Write it to the NumPy archive at `path`."""
        arrays = {name: value for name, value in vars(self).items() if name != "plane"}
        np.savez_compressed(path, origin=[self.plane.latitude, self.plane.longitude], **arrays)

    @classmethod
    def load(cls, path: Path) -> Self:
        """The grid that `save` wrote to `path`."""
        with np.load(path) as stored:
            return cls(Plane(*stored["origin"]), **{name: stored[name] for name in stored if name != "origin"})

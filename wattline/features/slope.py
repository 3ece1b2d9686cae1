"""The slope grid: a signed grade for each 30 m cell and direction of travel."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from wattline.arrays import Array
from wattline.telemetry.signals import METRES_PER_DEGREE

CELL_M = 30.0
SECTORS = 8
TILE = 64
"""Cells along a tile's side. Only tiles near the fleet's roads are stored."""
UNKNOWN = np.iinfo(np.int16).min
STEPS = 10_000
"""Stored steps in a grade of 1."""
MAX_GRADE = 0.25


@dataclass(frozen=True)
class Plane:
    """A flat map around one place, which over a city is true to a fraction of a percent."""

    latitude: float
    longitude: float

    @property
    def _east_scale(self) -> float:
        return METRES_PER_DEGREE * math.cos(math.radians(self.latitude))

    def metres(self, latitude: Array, longitude: Array) -> tuple[Array, Array]:
        """East and north."""
        return (longitude - self.longitude) * self._east_scale, (latitude - self.latitude) * METRES_PER_DEGREE

    def degrees(self, east: Array, north: Array) -> tuple[Array, Array]:
        """Latitude and longitude."""
        return self.latitude + north / METRES_PER_DEGREE, self.longitude + east / self._east_scale


def sector_of(heading_deg: Array) -> Array:
    return np.rint(heading_deg * (SECTORS / 360)).astype(np.int64) % SECTORS


@dataclass
class SlopeGrid:
    plane: Plane
    corner: Array
    """The directory's first tile, counted east and north from the plane's origin."""
    directory: Array
    """Each tile's index in `tiles`. Tile 0 is all unknown."""
    tiles: Array

    @property
    def is_mapped(self) -> bool:
        return bool((self.tiles != UNKNOWN).any())

    def cells(self, east: Array, north: Array) -> tuple[Array, Array, Array]:
        """The index in `tiles` of each place: its tile, and its cell within that."""
        tile_x, x = np.divmod(np.floor(east / CELL_M).astype(np.int64), TILE)
        tile_y, y = np.divmod(np.floor(north / CELL_M).astype(np.int64), TILE)
        # The directory has an empty border, which everything outside it is clipped to.
        column = np.clip(tile_x - self.corner[0], 0, self.directory.shape[0] - 1)
        row = np.clip(tile_y - self.corner[1], 0, self.directory.shape[1] - 1)
        return self.directory[column, row], x, y

    def grade(self, latitude: Array, longitude: Array, heading_deg: Array) -> Array:
        """Rise over run in the direction of travel, or NaN. Two array look-ups, whatever the grid's size."""
        grade = np.full(len(latitude), np.nan)
        known = np.flatnonzero(np.isfinite(latitude + longitude + heading_deg))
        tile, x, y = self.cells(*self.plane.metres(latitude[known], longitude[known]))
        steps = self.tiles[tile, x, y, sector_of(heading_deg[known])]
        grade[known] = np.where(steps == UNKNOWN, np.nan, steps / STEPS)
        return grade

    def save(self, path: Path) -> None:
        origin = [self.plane.latitude, self.plane.longitude]
        np.savez_compressed(path, origin=origin, corner=self.corner, directory=self.directory, tiles=self.tiles)

    @classmethod
    def load(cls, path: Path) -> Self:
        with np.load(path) as stored:
            return cls(Plane(*stored["origin"]), stored["corner"], stored["directory"], stored["tiles"])

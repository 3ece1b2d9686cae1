"""Heights from an elevation file: GeoTIFF or HGT, in any coordinate system."""

import re
from pathlib import Path

import numpy as np
import rasterio
import rasterio.warp
from rasterio.windows import Window
from scipy.ndimage import map_coordinates

from wattline.arrays import Array
from wattline.errors import WattlineError

_VOID_BELOW_M = -1000  # Not every file declares its no-data value.
_USUAL_VOIDS = (-32768, -32767, -9999)  # Once scaled, these could pass for heights.
_UNITS_M = {
    r"m|met(re|er)s?\b.*": 1.0,
    r"dm|decimet(re|er)s?": 0.1,
    r"cm|centimet(re|er)s?": 0.01,
    r"ft|(international )?f(oo|ee)t": 0.3048,
    r"us[-_ ]?(ft|survey f(oo|ee)t)|ftus|foot_us": 1200 / 3937,
}
"""The units of a band or of a vertical coordinate system, as GDAL, EPSG and Esri spell them."""


class Elevation:
    """A file of ground heights, read by latitude and longitude."""

    def __init__(self, path: Path) -> None:
        self.path = path
        if not path.is_file():
            raise WattlineError(f"{path}: no such file.")
        try:
            # Other formats can point to other files, or to the network.
            self._file = rasterio.open(path, driver="SRTMHGT" if path.suffix.lower() == ".hgt" else "GTiff")
        except rasterio.errors.RasterioError:
            raise WattlineError(
                f"{path}: not a GeoTIFF, or an HGT tile with its original name, such as N47E008.hgt."
            ) from None
        if self._file.crs is None:
            raise WattlineError(f"{path}: has no coordinate system. Export it again as a GeoTIFF with one.")
        unit = self._file.units[0] or "m"
        if not (unit_m := next((size for name, size in _UNITS_M.items() if re.fullmatch(name, unit, re.I)), None)):
            raise WattlineError(f"{path}: its heights are in {unit!r}. Export it again in metres or feet.")
        self._scale_m, self._offset_m = unit_m * self._file.scales[0], unit_m * self._file.offsets[0]

    def close(self) -> None:
        """Close the file."""
        self._file.close()

    def heights(self, latitude: Array, longitude: Array) -> Array:
        """Metres, sampled bilinearly; NaN outside the file and beside a void."""
        x, y = longitude, latitude
        if self._file.crs.to_epsg() != 4326:
            x, y = map(np.array, rasterio.warp.transform("EPSG:4326", self._file.crs, longitude, latitude))
        to_pixels = ~self._file.transform
        # A pixel's height is that of its centre.
        column = to_pixels.a * x + to_pixels.b * y + to_pixels.c - 0.5
        row = to_pixels.d * x + to_pixels.e * y + to_pixels.f - 0.5
        inside = (column >= 0) & (column <= self._file.width - 1) & (row >= 0) & (row <= self._file.height - 1)
        heights = np.full(len(latitude), np.nan)
        if inside.any():
            row, column = row[inside], column[inside]
            top, left = int(row.min()), int(column.min())
            window = Window.from_slices((top, int(np.ceil(row.max())) + 1), (left, int(np.ceil(column.max())) + 1))
            try:
                pixels = self._file.read(1, window=window, masked=True, out_dtype="float32").filled(np.nan)
            except rasterio.errors.RasterioError:
                raise WattlineError(f"{self.path}: the file is damaged or cut short.") from None
            is_void, pixels = np.isin(pixels, _USUAL_VOIDS), pixels * self._scale_m + self._offset_m
            pixels[is_void | (pixels < _VOID_BELOW_M)] = np.nan
            heights[inside] = map_coordinates(pixels, [row - top, column - left], order=1, mode="nearest")
        return heights

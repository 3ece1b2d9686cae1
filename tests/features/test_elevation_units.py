"""Elevation files whose numbers are not metres."""

import numpy as np
import pytest
import rasterio
from pytest import approx

from wattline import WattlineError
from wattline.features.elevation import Elevation


def height_m(path, number, crs="EPSG:4326", **band):
    place = rasterio.Affine(0.1, 0, 8, 0, -0.1, 47.4)
    with rasterio.open(path, "w", "GTiff", 4, 4, 1, crs, place, "float32") as file:
        file.write(np.full((1, 4, 4), number, "float32"))
        for name, value in band.items():
            setattr(file, name, [value])
    return Elevation(path).heights(np.array([47.2]), np.array([8.2]))[0]


@pytest.mark.parametrize(
    ("number", "options"),
    [
        (410, {"units": "metre"}),
        (4100, {"scales": 0.1}),
        (-1800, {"scales": 0.05, "offsets": 500}),
        (1345.14, {"units": "ft"}),
        (13_451.4, {"units": "US survey foot", "scales": 0.1}),
        (1345.14, {"crs": "EPSG:4326+6360"}),
    ],
)
def test_heights_are_in_metres(tmp_path, number, options):
    assert height_m(tmp_path / "a.tif", number, **options) == approx(410, abs=0.01)


def test_a_void_is_not_scaled_into_a_height(tmp_path):
    assert np.isnan(height_m(tmp_path / "a.tif", -32768, scales=0.01))


def test_an_unknown_unit_is_refused(tmp_path):
    with pytest.raises(WattlineError, match="'fathom'"):
        height_m(tmp_path / "a.tif", 1, units="fathom")

"""Migrations of a model bundle's manifest."""

from typing import Any

# Format 1 held these parts of a stage's calibration as lists. This is what their places meant.
_PLACES = {"margins_kw": ("driving", "regenerating", "standing"), "symptom_noise": ("load", "gain", "drag")}


def from_format_1(manifest: dict[str, Any]) -> dict[str, Any]:
    """The `manifest` in format 2, in which each margin is named by its mode, and each noise by its symptom."""
    for calibration in (stage.get("calibration", {}) for stage in manifest["stages"]):
        for field in _PLACES.keys() & calibration.keys():
            calibration[field] = dict(zip(_PLACES[field], calibration[field], strict=True))
    return manifest

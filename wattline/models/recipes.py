"""The two ways to build a model: the default, and the paper's own as a yardstick."""

from dataclasses import dataclass

from wattline.features.calendar import WEATHER_FEATURES
from wattline.models.boosting import Boosting
from wattline.models.physics import Form

CALENDAR_FEATURES = ("period", "rest_day", *WEATHER_FEATURES)


@dataclass(frozen=True)
class Recipe:
    physics: Form
    features: tuple[str, ...]
    """Besides the effort signal. Those that a fleet lacks are left out."""
    on_physics: bool
    """The trees learn what physics leaves over, and not power itself."""
    boosting: Boosting
    stops_early: bool
    blend: dict[str, float]
    """Each booster's share of `predicted_kw`."""
    max_rows: int | None = None
    """For the trees. Neighbouring seconds are so alike that more rows add only time."""


_PAPER_FEATURES = ("speed_ms", "accel_ms2", "motor_speed_rpm", "cabin_temp_c", "ambient_temp_c")

RECIPES = {
    "default": Recipe(
        physics="drivetrain",
        features=(
            *_PAPER_FEATURES,
            *("grade", "mode", "passengers", "wheel_kw", "pull_change", "speed_change_ms2", "standing_s"),
            *CALENDAR_FEATURES,
        ),
        on_physics=True,
        boosting=Boosting(
            trees=400, learning_rate=0.08, depth=8, subsample=0.8, l1=0, l2=10, leaves=31, min_leaf_rows=40
        ),
        stops_early=True,
        blend={"lightgbm": 0.5, "xgboost": 0.5},
        max_rows=400_000,
    ),
    "paper": Recipe(
        physics="paper",
        features=_PAPER_FEATURES,
        on_physics=False,
        boosting=Boosting(trees=646, learning_rate=0.122, depth=8, subsample=0.885, l1=4.722, l2=1.196),
        stops_early=False,
        blend={"lightgbm": 1.0},
    ),
}

"""The two ways to build a model: the default, and the power paper's own as a baseline."""

from dataclasses import dataclass, replace

from wattline.features.calendar import CALENDAR_FEATURES
from wattline.features.rows import AHEAD_FEATURES, OPTIONAL_SIGNALS
from wattline.models.learners import BOOSTERS
from wattline.models.learners.contract import Boosting
from wattline.models.physics import Form

EFFORT = "effort"
"""Among a recipe's features: torque or traction force, whichever the model is driven by."""


@dataclass(frozen=True)
class Recipe:
    """The choices that training makes."""

    physics: Form
    features: tuple[str, ...]
    """For the trees. Those that a fleet lacks are left out."""
    on_physics: bool
    """The trees learn the residual of the physics, and not power itself."""
    boosting: Boosting | None
    """Validation decides how many of these trees are kept. None is the paper's settings, with every tree."""
    blend: dict[str, float]
    """Each booster's share of `predicted_kw`."""
    max_rows: int | None = None
    """Limits a cheap fit to fewer rows than training holds."""
    rival: Boosting | None = None
    """Trees with these settings also try to learn power with no physics, and serve if they do better."""

    def settings(self, learner: str) -> Boosting:
        """The settings of the booster named `learner`."""
        return self.boosting or BOOSTERS[learner].paper

    def trees_alone(self, has_effort: bool) -> "Recipe":
        """Its rival, whose trees also take the effort signal if the stage `has_effort`, and else the grade."""
        features = (*self.features, EFFORT if has_effort else "grade")
        return replace(self, features=features, on_physics=False, boosting=self.rival, rival=None)


_MOTION_AND_AIR = ("speed_ms", "accel_ms2", "motor_speed_rpm", "cabin_temp_c", "ambient_temp_c")

RECIPES = {
    "default": Recipe(
        physics="drivetrain",
        # Effort and grade reach the prediction through physics alone, which is what keeps it physical.
        features=(
            *_MOTION_AND_AIR,
            *("speed_change_ms2", "jerk_ms3", *AHEAD_FEATURES, "kinetic_kw_per_tonne"),
            *("standing_s", "running_s", "passengers", "doors_open", "brake", *OPTIONAL_SIGNALS),
            *CALENDAR_FEATURES,
        ),
        on_physics=True,
        # Chosen to be small and well regularised, since what physics leaves is mostly noise.
        boosting=Boosting(
            trees=400, learning_rate=0.08, depth=8, subsample=0.8, l2=10, leaves=15, min_leaf_rows=100, column_share=0.5
        ),
        blend={"lightgbm": 0.5, "xgboost": 0.5},
        # LightGBM's default size of tree, since these have all of power to learn.
        rival=Boosting(trees=400, learning_rate=0.1, depth=8, subsample=0.8, l2=1, leaves=31, min_leaf_rows=20),
    ),
    "paper": Recipe(
        physics="paper",
        features=(EFFORT, *_MOTION_AND_AIR),
        on_physics=False,
        boosting=None,
        blend={"lightgbm": 1.0},
    ),
}

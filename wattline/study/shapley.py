"""SHAP values for any model.

SHAP is handed row numbers in place of values, one for each player, and the model gathers each player's columns
from the row that it names. So a player may be several columns, or a word.
"""

from collections.abc import Callable, Collection

import numpy as np

from wattline.arrays import Array
from wattline.models.seeding import seeded_global_generator


def shapley(
    model: Callable[[Array], Array],
    players: Collection[str],
    background: Array,
    explained: Array,
    coalitions: int | None = None,
) -> tuple[float, dict[str, Array]]:
    """Compute SHAP values with the kernel method.

    Args:
        model: Predicts from a matrix of row numbers, with a column for each player.
        players: The names of the inputs, or groups of inputs, that share the credit.
        background: The numbers of the rows that give the baseline.
        explained: The numbers of the rows to explain.
        coalitions: How many to try. With None, all are, and the values are exact.

    Returns:
        The baseline, and each player's value for each explained row.
    """
    import shap

    def spread(numbers: Array) -> Array:
        return np.repeat(numbers[:, None], len(players), axis=1).astype(float)

    explainer, samples = shap.KernelExplainer(model, spread(background)), coalitions or 2 ** len(players)
    with seeded_global_generator():
        values = explainer.shap_values(spread(explained), nsamples=samples, l1_reg=False, silent=True)
    return float(explainer.expected_value), dict(zip(players, values.T, strict=True))

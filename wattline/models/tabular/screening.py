"""Which of a table's columns a learner must not be given, and why."""

import numpy as np

from wattline.kernels import Array
from wattline.models.tabular.inputs import Column, is_number
from wattline.models.tabular.reading import words_of

_LABEL_WORDS = {"id", "uuid", "vin", "index", "unnamed", "serial", "zip", "postal", "postcode"}
_AFTERWARDS_WORDS = {"end", "final", "duration", "hours", "minutes", "mean", "average", "avg"}
_RATE_WORDS = {"per", "mean", "average", "avg", "rate", "efficiency", "specific"}
_MOST_LABELS = 100
_SAME_FACTOR = 0.005


def is_label(name: str) -> bool:
    """Its numbers name things, and measure nothing."""
    return bool(_LABEL_WORDS.intersection(words_of(name)))


def is_known_afterwards(column: Column) -> bool:
    return column.kind == "duration" or bool(column.after or _AFTERWARDS_WORDS.intersection(words_of(column.name)))


def fault_of(column: Column, values: dict[str, Array], target: Array) -> str | None:
    own = values[column.name]
    known = own[np.isfinite(own)] if is_number(own) else own[own != ""]
    distinct = len(set(known.tolist()))
    if distinct < 2:
        return "the same in every row" if distinct else "empty"
    if column.kind == "category":
        is_key = distinct > len(known) / 2 or (distinct > _MOST_LABELS and is_label(column.name))
        return "an identifier" if is_key else None
    if column.kind == "time":
        return None
    if len(known) == len(own) and np.all(np.diff(own) == 1) and own[0] in (0, 1):
        return "an identifier"
    if _follows_from(own, target):
        return "computed from the target"
    if _RATE_WORDS.intersection(words_of(column.name)):
        for name, other in values.items():
            if name != column.name and is_number(other) and _follows_from(own * other, target):
                return f"the target divided by {name}"
    return None


def _follows_from(values: Array, target: Array) -> bool:
    """A straight line of the target, or the target times a factor that was revised now and then."""
    known = np.isfinite(values)
    values, target = values[known], target[known]
    if len(values) < 10 or not values.std() * target.std() > 0:
        return False
    if abs(np.corrcoef(values, target)[0, 1]) > 0.9999:
        return True
    # Rounding spoils the factor of small values.
    sizeable = (np.abs(target) >= np.median(np.abs(target))) & (target != 0) & (values != 0)
    sizes = np.log(np.abs(target[sizeable]))
    if len(sizes) < 10 or min(len(np.unique(sizes)), sizes.std() / _SAME_FACTOR) < 10:
        return False
    factors = np.sort(np.log(np.abs(values[sizeable])) - sizes)
    for _ in range(3):
        ends = np.searchsorted(factors, factors + _SAME_FACTOR)
        first = (ends - np.arange(len(factors))).argmax()
        factors = np.delete(factors, slice(first, ends[first]))
        if len(factors) <= 0.05 * len(sizes):
            return True
    return False

"""Which of a table's columns a learner must not be given, and why."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np

from wattline.arrays import Array
from wattline.models.tabular.inputs import InputColumn, Inputs, is_number, take
from wattline.models.tabular.preparation import correlation
from wattline.models.tabular.reading import words_of

# Words in column names, chosen from what tables of trips and charging sessions commonly call things.
_LABEL_WORDS = {"id", "uuid", "vin", "index", "unnamed", "serial", "zip", "postal", "postcode"}
_NAMED_BY_NUMBER = {"route", "line", "bus", "vehicle", "block", "depot", "station", "charger", "driver"}
_AFTERWARDS_WORDS = {"end", "stop", "final", "duration", "hours", "minutes", "mean", "average", "avg"}
_RATE_WORDS = {"per", "mean", "average", "avg", "rate", "efficiency", "specific"}
_CONSEQUENCE_WORDS = {"cost", "fee", "bill", "paid", "co", "ghg", "emissions", "savings"}
_MAX_LABELS = 100
"""Chosen: a column that is named as an id, and has more values than this, is taken to identify rows."""
_SAME_FACTOR = 0.005
"""Ratios within this share of each other count as one. Chosen to allow for rounding to three digits."""
_SCREENED_ROWS, _MAX_PAIRED = 2000, 60
"""Chosen to bound the time of screening every pair of columns."""
_COMPUTED = "computed from the target"


def is_label(name: str) -> bool:
    """Whether whole numbers in a column with this `name` identify things, as a route's do, and measure nothing."""
    words = set(words_of(name))
    return bool(words & _LABEL_WORDS) or words - {"number", "no", "nr"} in [{one} for one in _NAMED_BY_NUMBER]


def is_known_afterwards(column: InputColumn) -> bool:
    """Whether a `column`'s kind or name suggests that it is known only once its trip or session has ended."""
    is_lapse = column.kind == "duration" and not _has_word(column.name, {"start", "departure"})
    return is_lapse or bool(column.after) or _has_word(column.name, _AFTERWARDS_WORDS)


def faults(columns: list[InputColumn], values: Inputs, target: Array) -> dict[str, str]:
    """Why each of `columns` that is constant, is an identifier, or leaks the `target` must be left out, by name.

    `values` holds the columns' values.
    """
    found = {column.name: fault for column in columns if (fault := _why_uninformative(column, values[column.name]))}
    # Without the extremes, since one wild row can make any two columns look alike.
    rows = np.argsort(target)[len(target) // 50 : len(target) - len(target) // 50 - 1]
    rows = rows[:: len(rows) // _SCREENED_ROWS + 1]
    names = [one.name for one in columns if one.kind in ("number", "duration") and one.name not in found]
    values, target = take(values, rows), target[rows]
    found |= {name: _COMPUTED for name in names if _follows_from(name, values[name], target)}
    for pair in combinations([name for name in names if name not in found][:_MAX_PAIRED], 2):
        if not found.keys() & set(pair):
            found |= dict(_leak_together(*pair, values, target))
    return found


def _has_word(name: str, words: set[str]) -> bool:
    return bool(words.intersection(words_of(name.replace("/", " per "))))


def _why_uninformative(column: InputColumn, own: Array) -> str | None:
    known = own[np.isfinite(own)] if is_number(own) else own[own != ""]
    distinct = len(set(known.tolist()))
    if distinct < 2:
        return "the same in every row" if distinct else "empty"
    if column.kind == "category":
        is_key = distinct > len(known) / 2 or (distinct > _MAX_LABELS and _has_word(column.name, _LABEL_WORDS))
    else:
        is_key = column.kind != "time" and bool(np.all(np.diff(own) == 1)) and own[0] in (0, 1)
    return "an identifier" if is_key else None


def _leak_together(one: str, other: str, values: Inputs, target: Array) -> Iterator[tuple[str, str]]:
    """Parts that add up to the target, readings from before and after it, or a rate and what it is a rate of."""
    with np.errstate(all="ignore"):
        products = (values[one] * values[other], values[one] / values[other], values[other] / values[one])
    late = [name for name in (one, other) if _has_word(name, _AFTERWARDS_WORDS)]
    rates = [name for name in (one, other) if _has_word(name, _RATE_WORDS)]
    # Two readings of one gauge, such as SOC in whole points, differ by the target only roughly.
    is_gauge = len(late) == 1 and set(words_of(one)) & set(words_of(other))
    added, parted = (_fit(values[one] + sign * values[other], target) for sign in (1, -1))
    if added > 0.9999 or parted > (0.99 if is_gauge else 0.9999):
        leaking = late or [one, other]
    else:
        leaking = rates if rates and any(_is_multiple(product, target) for product in products) else []
    for name in leaking:
        yield name, f"giving the target away together with {other if name == one else one}"


def _fit(values: Array, target: Array) -> float:
    known = np.isfinite(values)
    return abs(correlation(values[known], target[known])) if known.sum() >= 10 else 0


def _follows_from(name: str, values: Array, target: Array) -> bool:
    return _is_multiple(values, target) or (_has_word(name, _CONSEQUENCE_WORDS) and _fit(values, target) > 0.7)


def _is_multiple(values: Array, target: Array) -> bool:
    """A straight line of the target, or the target times a factor that was revised now and then."""
    if (fit := _fit(values, target)) > 0.9999 or not fit:
        return bool(fit)
    # Rounding spoils the factor of small values.
    sizeable = (np.abs(target) >= np.median(np.abs(target))) & (target != 0) & (values != 0) & np.isfinite(values)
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

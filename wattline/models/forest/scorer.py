"""A fast scorer for a sum of shallow trees.

It does not walk each row down each tree. It sends 512 rows down at once, as a set with one bit a row, so that a
split is one AND and no branch. The rows that turn right at each depth are gathered into a set of their own, and
eight such sets make a byte for each row that indexes its leaf. A deeper tree is cut into pieces of eight levels,
each of which adds to what the piece above it gave.
"""

from typing import NamedTuple

import numpy as np

from wattline.arrays import Array
from wattline.models.forest.simd import PLANES, ROWS, WORDS, allocate, load, no_rows, spread, store
from wattline.state.kernels import helper, kernel

_TOGETHER = 4
"""Pieces whose leaves are added up in one pass over the rows. The kernel's last loop is written for four."""
_EVERY_ROW, _DISCARDED = 0, 1
"""Places in the kernel's scratch for the rows at a root, and for those at a leaf."""


class _Plan(NamedTuple):
    thresholds: Array
    """Each feature's in rising order, and then one spare."""
    starts: Array
    """Where each feature's thresholds start."""
    splits: Array
    """In the order to take them: where its rows are, its test, and where its left and right rows go."""
    level_ends: Array
    """By piece and level: the index in `splits` after its last."""
    leaves: Array
    """By piece and byte."""


class Scorer:
    """The tables for scoring a `Forest`'s `nodes` and `roots`, which take this many `features`."""

    def __init__(self, nodes: Array, roots: Array, features: int) -> None:
        self._plan, self._places = _plan(nodes, roots, features)

    def add_to(self, scores: Array, columns: Array) -> None:
        """Add the trees' sum to `scores`. `columns` is a contiguous float64 matrix with a row for each feature."""
        tests, reaching = allocate(2 * len(self._plan.thresholds)), allocate(self._places)
        reaching[_EVERY_ROW] = ~np.uint64(0)
        scratch = (tests, reaching, allocate(PLANES), np.empty((_TOGETHER, ROWS), np.uint8), np.empty(ROWS, np.uint32))
        _score(*self._plan, *scratch, columns, scores)


def _plan(nodes: Array, roots: Array, features: int) -> tuple[_Plan, int]:
    """The plan, and how many places of scratch it uses."""
    test, thresholds, starts = np.zeros(len(nodes), np.int64), [], [0]
    for feature in range(features):
        own = nodes["feature"] == feature
        distinct, rank = np.unique(nodes["value"][own], return_inverse=True)
        test[own] = 2 * (starts[-1] + rank) + ~nodes["missing_left"][own]
        thresholds += [np.append(distinct, np.inf)]
        starts.append(starts[-1] + len(distinct) + 1)

    levels = _levels(nodes, roots)
    tree, step, leaves = _cut_into_pieces(nodes, roots, levels)
    order = np.concatenate([np.empty(0, np.int64), *levels])
    order = order[np.argsort(step[order], kind="stable")]
    place = np.full(len(nodes), _DISCARDED)
    place[order] = 2 + np.arange(len(order)) - np.searchsorted(tree[order], tree[order])
    place[roots] = _EVERY_ROW
    splits = [place[order], test[order], place[nodes["left"][order]], place[nodes["right"][order]]]
    level_ends = np.bincount(step[order], minlength=len(leaves) * PLANES).cumsum().reshape(-1, PLANES)
    plan = _Plan(
        np.concatenate(thresholds), np.array(starts), np.column_stack(splits).astype(np.uint32), level_ends, leaves
    )
    return plan, max(int(place.max()), _DISCARDED) + 1


def _levels(nodes: Array, roots: Array) -> list[Array]:
    """The splits at each depth. Pruning can leave nodes that no root reaches, and those are left out."""
    levels, level, seen = [], roots, 0
    while len(level := level[nodes["feature"][level] >= 0]):
        levels.append(level)
        if (seen := seen + len(level)) > len(nodes):
            raise ValueError("the nodes do not form trees")
        level = np.concatenate([nodes["left"][level], nodes["right"][level]])
    return levels


def _cut_into_pieces(nodes: Array, roots: Array, levels: list[Array]) -> tuple[Array, Array, Array]:
    """Each split's tree, its step (`piece * PLANES + level`), and each piece's table of leaves.

    A row that never enters a piece has byte 0 there, as does one that always turns left. So a lower piece
    holds differences from its leftmost leaf, and the piece above gives that leaf's value.
    """
    leftmost = nodes["value"].copy()
    for level in reversed(levels):
        leftmost[level] = leftmost[nodes["left"][level]]
    tops = np.concatenate([roots, *levels[PLANES::PLANES]])
    leaves = np.zeros((-(-len(tops) // _TOGETHER) * _TOGETHER, 1 << PLANES))
    tree, piece, byte, step = np.zeros((4, len(nodes)), np.int64)
    given = np.zeros(len(nodes))
    tree[roots] = np.arange(len(roots))
    for level in levels:
        tree[nodes["left"][level]] = tree[nodes["right"][level]] = tree[level]
    piece_at = np.zeros(len(nodes), np.int64)
    piece_at[tops[np.argsort(tree[tops], kind="stable")]] = np.arange(len(tops))

    leaves[piece_at[roots], 0] = leftmost[roots]
    for depth, level in enumerate(levels):
        if depth % PLANES == 0:
            piece[level], byte[level], given[level] = piece_at[level], 0, leftmost[level] if depth else 0
        step[level] = piece[level] * PLANES + depth % PLANES
        left, right = nodes["left"][level], nodes["right"][level]
        for array in (piece, byte, given):
            array[left] = array[right] = array[level]
        byte[right] |= 1 << depth % PLANES
        leaves[piece[right], byte[right]] = leftmost[right] - given[right]
    return tree, step, leaves


@helper
def _take_tests(thresholds: Array, start: int, stop: int, values: Array, bins: Array, tests: Array) -> None:
    """For each of a feature's thresholds, the rows above it: without those that lack a value, and then with."""
    for row in range(len(values)):
        bins[row] = start
    span = stop - start
    while span > 1:  # A binary search for every row in step, which has no branch to mispredict.
        half = span // 2
        for row in range(len(values)):
            bins[row] += half * (thresholds[np.uint32(bins[row] + half - 1)] < values[row])
        span -= half

    for threshold in range(start, stop):
        store(tests, 2 * threshold, no_rows())
    lacking = 2 * stop - 1
    store(tests, lacking, no_rows())
    for row in range(len(values)):
        word, bit = divmod(row, ROWS // WORDS)
        tests[lacking if np.isnan(values[row]) else 2 * bins[row], word] |= np.uint64(1) << np.uint64(bit)
    above, missing = no_rows(), load(tests, lacking)
    for threshold in range(stop - 1, start - 1, -1):
        up_to = load(tests, 2 * threshold)
        store(tests, 2 * threshold, above)
        store(tests, 2 * threshold + 1, above | missing)
        above = above | up_to


@kernel
def _score(
    thresholds: Array,
    starts: Array,
    splits: Array,
    level_ends: Array,
    leaves: Array,
    tests: Array,
    reaching: Array,
    turns: Array,
    bytes_: Array,
    bins: Array,
    columns: Array,
    scores: Array,
) -> None:
    for begin in range(0, len(scores), ROWS):
        totals = scores[begin : begin + ROWS]
        for feature in range(len(columns)):
            values = columns[feature, begin : begin + ROWS]
            _take_tests(thresholds, starts[feature], starts[feature + 1], values, bins, tests)
        taken = 0
        for first in range(0, len(leaves), _TOGETHER):
            for piece in range(_TOGETHER):
                for level in range(PLANES):
                    turned, end = no_rows(), level_ends[first + piece, level]
                    for split in range(np.uint64(taken), np.uint64(end)):
                        here = load(reaching, splits[split, 0])
                        right = here & load(tests, splits[split, 1])
                        store(reaching, splits[split, 2], here ^ right)
                        store(reaching, splits[split, 3], right)
                        turned = turned | right
                    store(turns, level, turned)
                    taken = end
                spread(turns, bytes_[piece])
            a, b, c, d = leaves[first], leaves[first + 1], leaves[first + 2], leaves[first + 3]
            for row in range(len(totals)):
                totals[row] += (a[bytes_[0, row]] + b[bytes_[1, row]]) + (c[bytes_[2, row]] + d[bytes_[3, row]])

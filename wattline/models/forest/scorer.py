"""A fast scorer for a sum of shallow trees.

It does not walk each row down each tree. It sends 512 rows down at once, as a set with one bit a row, through
subtrees of four levels that need no branch. The rows that turn right at each depth are gathered into a set of their
own, and eight such sets make a byte for each row that indexes its leaf. A deeper tree is cut into pieces of eight
levels, each of which adds to what the piece above it gave.
"""

from typing import Any, NamedTuple

import numpy as np

from wattline.arrays import Array
from wattline.models.forest.simd import (
    LEVELS,
    PLANES,
    ROWS,
    WORDS,
    allocate,
    descend,
    load,
    no_rows,
    spread,
    store,
)
from wattline.state.kernels import helper, kernel
from wattline.state.prefetching import LINE_BYTES, prefetch_start

_TOGETHER = 4
"""Pieces whose leaves are added up in one pass over the rows. The kernel's last loop is written for four."""
_LEAVES, _EXITS = 2**PLANES, 2**LEVELS
"""Of a piece, and of a subtree."""
_TIERS = PLANES // LEVELS
"""Of subtrees, in a piece."""
_EVERY_ROW, _NO_ROW = 0, 0
"""The first set among those that reach subtrees, and the first among the tests."""


class _Plan(NamedTuple):
    thresholds: Array
    """One spare for `_NO_ROW`. Then each feature's in rising order, and one spare."""
    starts: Array
    """Where each feature's thresholds start."""
    subtrees: Array
    """In the order to take them: the place of the rows that reach it, and then its splits as `descend` takes them."""
    exits: Array
    """By subtree: the first place for the rows that leave it by each path, or 0 if no subtree is below it."""
    tier_ends: Array
    """By piece and tier: the index in `subtrees` after its last."""
    leaves: Array
    """Each piece's in turn, by byte."""


class Scorer:
    """The tables for scoring a `Forest`'s `nodes` and `roots`, which take this many `features`."""

    def __init__(self, nodes: Array, roots: Array, features: int) -> None:
        self._plan = _plan(nodes, roots, features)
        self._places = int(self._plan.exits.max(initial=0)) + _EXITS

    def add_to(self, scores: Array, columns: Array) -> None:
        """Add the trees' sum to `scores`. `columns` is a contiguous float64 matrix with a row for each feature."""
        tests, reaching = allocate(2 * len(self._plan.thresholds)), allocate(self._places)
        tests[_NO_ROW], reaching[_EVERY_ROW] = 0, ~np.uint64(0)
        scratch = (tests, reaching, allocate(PLANES), np.empty(_TOGETHER * ROWS, np.uint8), np.empty(ROWS, np.uint32))
        _score(*self._plan, *scratch, columns, scores)


def _plan(nodes: Array, roots: Array, features: int) -> _Plan:
    test, thresholds, starts = np.zeros(len(nodes), np.int64), [np.zeros(1)], [1]
    for feature in range(features):
        own = nodes["feature"] == feature
        distinct, rank = np.unique(nodes["value"][own], return_inverse=True)
        test[own] = starts[-1] + rank
        thresholds += [np.append(distinct, np.inf)]
        starts.append(starts[-1] + len(distinct) + 1)
    test += starts[-1] * ~nodes["missing_left"]

    levels = _levels(nodes, roots)
    tree, tier, leaves = _cut_into_pieces(nodes, roots, levels)
    tops = np.concatenate([np.empty(0, np.int64), *levels[::LEVELS]])
    tops = tops[np.argsort(tier[tops], kind="stable")]
    subtrees, exits = _cut_into_subtrees(nodes, levels, tops, tree[tops], test)
    tier_ends = np.bincount(tier[tops], minlength=len(leaves) * _TIERS).cumsum().reshape(-1, _TIERS)
    return _Plan(np.concatenate(thresholds), np.array(starts), subtrees, exits, tier_ends, leaves.ravel())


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
    """Each split's tree, its tier (counted through all pieces), and each piece's table of leaves.

    A row that never enters a piece has byte 0 there, as does one that always turns left. So a lower piece
    holds differences from its leftmost leaf, and the piece above gives that leaf's value.
    """
    leftmost = nodes["value"].copy()
    for level in reversed(levels):
        leftmost[level] = leftmost[nodes["left"][level]]
    tops = np.concatenate([roots, *levels[PLANES::PLANES]])
    leaves = np.zeros((-(-len(tops) // _TOGETHER) * _TOGETHER, _LEAVES))
    tree, piece, byte, tier = np.zeros((4, len(nodes)), np.int64)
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
        tier[level] = piece[level] * _TIERS + depth % PLANES // LEVELS
        left, right = nodes["left"][level], nodes["right"][level]
        for array in (piece, byte, given):
            array[left] = array[right] = array[level]
        byte[right] |= 1 << depth % PLANES
        leaves[piece[right], byte[right]] = leftmost[right] - given[right]
    return tree, tier, leaves


def _cut_into_subtrees(
    nodes: Array, levels: list[Array], tops: Array, trees: Array, test: Array
) -> tuple[Array, Array]:
    """The plan's `subtrees` and `exits`, from each one's top node and tree, and each split's `test`."""
    subtrees, exits = np.full((len(tops), _EXITS), _NO_ROW, np.uint32), np.zeros(len(tops), np.uint32)
    # Each tree uses the same places again.
    own_exits = _EXITS * (1 + np.arange(len(tops)) - np.searchsorted(trees, trees))
    subtree_at, subtree, path = np.zeros((3, len(nodes)), np.int64)
    subtree_at[tops] = np.arange(len(tops))
    for depth, level in enumerate(levels):
        if depth % LEVELS == 0:
            if depth:
                exits[subtree[level]] = own_exits[subtree[level]]
            subtrees[subtree_at[level], 0] = exits[subtree[level]] + path[level] if depth else _EVERY_ROW
            subtree[level], path[level] = subtree_at[level], 0
        turn = 1 << depth % LEVELS
        subtrees[subtree[level], turn + path[level]] = test[level] * WORDS
        left, right = nodes["left"][level], nodes["right"][level]
        subtree[left] = subtree[right] = subtree[level]
        path[left], path[right] = path[level], path[level] + turn
    return subtrees, exits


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
        store(tests, threshold, no_rows())
    lacking = len(thresholds) + start
    store(tests, lacking, no_rows())
    for row in range(len(values)):
        word, bit = divmod(row, ROWS // WORDS)
        tests[lacking if np.isnan(values[row]) else bins[row], word] |= np.uint64(1) << np.uint64(bit)
    above, missing = no_rows(), load(tests, lacking)
    for threshold in range(stop - 1, start - 1, -1):
        up_to = load(tests, threshold)
        store(tests, threshold, above)
        store(tests, len(thresholds) + threshold, above | missing)
        above = above | up_to


@helper
def _fork(reaching: Array, first: int, paths: int, turning: Any) -> None:
    """Split the rows of each of so many `paths`, from the place `first` on, by whether they are `turning` right."""
    for path in range(paths):
        here = load(reaching, first + path)
        store(reaching, first + paths + path, here & turning)
        store(reaching, first + path, here ^ (here & turning))


@kernel
def _score(
    thresholds: Array,
    starts: Array,
    subtrees: Array,
    exits: Array,
    tier_ends: Array,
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
        for first in range(0, len(tier_ends), _TOGETHER):
            for piece in range(_TOGETHER):
                for leaf in range(0, _LEAVES, LINE_BYTES // 8):  # A large forest's do not stay in the cache.
                    prefetch_start(leaves, (first + piece) * _LEAVES + leaf)
                for tier in range(_TIERS):
                    one = two = three = four = no_rows()
                    end = tier_ends[first + piece, tier]
                    for subtree in range(np.uint64(taken), np.uint64(end)):
                        here, right = load(reaching, subtrees[subtree, 0]), descend(tests, subtrees[subtree])
                        one, two = one | here & right[0], two | here & right[1]
                        three, four = three | here & right[2], four | here & right[3]
                        if exits[subtree]:
                            store(reaching, exits[subtree], here)
                            for level in range(LEVELS):
                                _fork(reaching, exits[subtree], 1 << level, right[level])
                    for level, turned in enumerate((one, two, three, four)):
                        store(turns, tier * LEVELS + level, turned)
                    taken = end
                spread(turns, bytes_[piece * ROWS :])
            # Both are flat, so that the loop needs two addresses and not eight.
            table = leaves[first * _LEAVES :]
            for row in range(len(totals)):
                a, b = table[bytes_[row]], table[_LEAVES + bytes_[ROWS + row]]
                c, d = table[2 * _LEAVES + bytes_[2 * ROWS + row]], table[3 * _LEAVES + bytes_[3 * ROWS + row]]
                totals[row] += (a + b) + (c + d)

"""One array form for every library's trees, and a scorer for it.

The scorer never walks a tree. A leaf is a box: an interval on each feature. For every interval between a
feature's thresholds there is a bit mask of the leaves that it lies in. ANDing one mask per feature leaves
exactly one bit for each tree, and that is its leaf. The idea is from "QuickScorer: a Fast Algorithm to
Rank Documents with Additive Ensembles of Regression Trees". Here a tree with more leaves than a word has
bits simply takes several words, of which all but one come out empty.
"""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from llvmlite import ir
from numba import types
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import intrinsic

from wattline.kernels import Array, helper, kernel

NODE = np.dtype(
    [
        ("feature", "i4"),  # -1 in a leaf
        ("left", "i4"),  # taken when the value is at most the threshold
        ("right", "i4"),
        ("missing_left", "?"),
        ("value", "f8"),  # the threshold, or what a leaf adds
    ],
    align=True,
)

_BITS = 32
_WORDS = 64
"""In a block: as many as stay in registers while a row's masks are ANDed."""
_ROWS = 2048
"""Scored against one block before the next, so that the block stays in cache."""


@dataclass
class Forest:
    nodes: Array
    roots: Array
    features: int
    base: float = 0.0
    single_precision: bool = False
    """The library rounds its inputs to float32 before it compares them."""

    def predict(self, columns: Array) -> Array:
        """Score a matrix that has a row for each feature and a column for each sample."""
        if len(columns) != self.features:
            raise ValueError(f"the forest takes {self.features} features, and got {len(columns)}")
        if self.single_precision:
            with np.errstate(over="ignore"):
                columns = columns.astype(np.float32)
        scores = np.full(columns.shape[1], self.base)
        if len(self.roots):
            bins = np.empty((_ROWS, self.features), np.int32)
            _score(*self.tables, np.ascontiguousarray(columns, float), bins, np.empty(_WORDS, np.uint32), scores)
        return scores

    @cached_property
    def tables(self) -> tuple[Array, Array, Array, Array]:
        """The thresholds, where each feature's bins start, the masks and the leaf values."""
        nodes = self.nodes
        splits = [nodes["feature"] == feature for feature in range(self.features)]
        thresholds = [np.unique(nodes["value"][split]) for split in splits]
        # A feature has a bin below each threshold, one above the last, and one for NaN.
        starts = np.cumsum([0] + [len(values) + 2 for values in thresholds])
        edges = np.concatenate([np.append(values, [np.inf, np.inf]) for values in thresholds])
        cut = np.zeros(len(nodes), np.int64)
        for start, split, values in zip(starts, splits, thresholds, strict=False):
            cut[split] = start + np.searchsorted(values, nodes["value"][split])

        # Each node's box, a level at a time: its first and last bin, and whether NaN reaches it.
        first = np.empty((len(nodes), self.features), np.int32)
        last, takes_nan = first.copy(), np.ones(first.shape, bool)
        tree = np.full(len(nodes), -1)
        level = self.roots
        first[level], last[level], tree[level] = starts[:-1], starts[1:] - 2, np.arange(len(level))
        while len(level := level[nodes["feature"][level] >= 0]):
            feature, left, right = (nodes[name][level] for name in ("feature", "left", "right"))
            if (tree[left] >= 0).any() or (tree[right] >= 0).any():
                raise ValueError("the nodes do not form trees")
            for array in (first, last, takes_nan, tree):
                array[left] = array[right] = array[level]
            last[left, feature] = np.minimum(last[left, feature], cut[level])
            first[right, feature] = np.maximum(first[right, feature], cut[level] + 1)
            takes_nan[left, feature] &= nodes["missing_left"][level]
            takes_nan[right, feature] &= ~nodes["missing_left"][level]
            level = np.concatenate([left, right])

        leaves = np.flatnonzero((nodes["feature"] < 0) & (tree >= 0))  # Pruning leaves orphans.
        leaves = leaves[np.argsort(tree[leaves], kind="stable")]
        sizes = np.bincount(tree[leaves])
        words = -(-sizes // _BITS)
        place = np.repeat((words.cumsum() - words) * _BITS - (sizes.cumsum() - sizes), sizes) + np.arange(len(leaves))
        blocks = -(-int(words.sum()) // _WORDS)
        values = np.zeros((blocks * _WORDS, _BITS + 1))  # An empty word has 32 trailing zeros, and adds 0.
        values[place // _BITS, place % _BITS] = nodes["value"][leaves]
        masks = _aligned_zeros((blocks, int(starts[-1]), _WORDS))
        _fill_masks(place, first[leaves], last[leaves], takes_nan[leaves], starts, masks)
        return edges, starts, masks, values.reshape(blocks, -1)

    def save(self, path: Path) -> None:
        np.savez_compressed(path, **{name: getattr(self, name) for name in self.__dataclass_fields__})

    @classmethod
    def load(cls, path: Path) -> Self:
        with np.load(path) as stored:
            scalars = {name: stored[name].item() for name in ("features", "base", "single_precision")}
            return cls(stored["nodes"].astype(NODE), stored["roots"], **scalars)


def _aligned_zeros(shape: tuple[int, int, int]) -> Array:
    """Masks that start on a cache line, so that no load straddles two."""
    size = int(np.prod(shape))
    spare = np.zeros(size + 16, np.uint32)
    skip = -spare.ctypes.data % 64 // 4
    return spare[skip : skip + size].reshape(shape)


@kernel
def _fill_masks(place: Array, first: Array, last: Array, takes_nan: Array, starts: Array, masks: Array) -> None:
    """Flip each leaf's bit where its intervals begin and end, then carry the flips along."""
    for leaf in range(len(place)):
        block, word = divmod(place[leaf] // _BITS, _WORDS)
        bit = np.uint32(1 << place[leaf] % _BITS)
        for feature in range(first.shape[1]):
            if first[leaf, feature] <= last[leaf, feature]:
                masks[block, first[leaf, feature], word] ^= bit
                masks[block, last[leaf, feature] + 1, word] ^= bit
            if takes_nan[leaf, feature]:
                masks[block, starts[feature + 1] - 1, word] ^= bit
    for block in range(len(masks)):
        for feature in range(first.shape[1]):
            for bin_ in range(starts[feature] + 1, starts[feature + 1]):
                for word in range(_WORDS):
                    masks[block, bin_, word] ^= masks[block, bin_ - 1, word]


@intrinsic  # type: ignore[untyped-decorator]
def _and_masks(_: Any, masks: Any, bins: Any, reached: Any) -> Any:
    """`reached[:] = np.bitwise_and.reduce(masks[bins])`, held in vector registers throughout."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        from numba.core import cgutils

        table, rows, out = (
            context.make_array(kind)(context, builder, value)
            for kind, value in zip(signature.args, arguments, strict=True)
        )
        vector = ir.VectorType(ir.IntType(_BITS), _WORDS)
        vectors = builder.bitcast(table.data, vector.as_pointer())
        so_far = cgutils.alloca_once_value(builder, ir.Constant(vector, [-1] * _WORDS))
        with cgutils.for_range(builder, rows.nitems) as loop:
            row = builder.load(builder.gep(rows.data, [loop.index]))
            mask = builder.load(builder.gep(vectors, [row]), align=4)
            builder.store(builder.and_(builder.load(so_far), mask), so_far)
        builder.store(builder.load(so_far), builder.bitcast(out.data, vector.as_pointer()), align=4)

    return types.void(masks, bins, reached), generate


@helper
def _bin(edges: Array, start: int, stop: int, values: Array, bins: Array) -> None:
    """A binary search for many values in step, which has no branch to mispredict."""
    for row in range(len(values)):
        bins[row] = start
    span = stop - start - 1
    while span > 1:
        half = span // 2
        for row in range(len(values)):
            bins[row] += half * (edges[np.uint32(bins[row] + half - 1)] < values[row])
        span -= half
    for row in range(len(values)):
        if np.isnan(values[row]):
            bins[row] = stop - 1


@kernel
def _score(
    edges: Array,
    starts: Array,
    masks: Array,
    values: Array,
    columns: Array,
    bins: Array,
    reached: Array,
    scores: Array,
) -> None:
    for begin in range(0, len(scores), _ROWS):
        count = min(_ROWS, len(scores) - begin)
        for feature in range(len(columns)):
            _bin(
                edges,
                starts[feature],
                starts[feature + 1],
                columns[feature, begin : begin + count],
                bins[:, feature],
            )
        for block in range(len(masks)):
            block_masks, leaf = masks[block], values[block]
            for row in range(count):
                _and_masks(block_masks, bins[row], reached)
                # Four sums, so that each addition need not wait for the one before.
                a = b = c = d = 0.0
                for word in range(0, _WORDS, 4):
                    a += leaf[np.uint32((_BITS + 1) * word + trailing_zeros(reached[word]))]
                    b += leaf[np.uint32((_BITS + 1) * (word + 1) + trailing_zeros(reached[word + 1]))]
                    c += leaf[np.uint32((_BITS + 1) * (word + 2) + trailing_zeros(reached[word + 2]))]
                    d += leaf[np.uint32((_BITS + 1) * (word + 3) + trailing_zeros(reached[word + 3]))]
                scores[begin + row] += (a + b) + (c + d)

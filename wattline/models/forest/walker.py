"""A scorer that walks each row down each tree, for the deep trees of a random forest.

The tables of `scorer` would take 2 kB for every few of their nodes. Walking also adds the trees up in scikit-learn's
own order, so the results are the same to the last bit.
"""

import numpy as np

from wattline.arrays import Array
from wattline.state.kernels import kernel


class Walker:
    """Scores a `Forest`'s `nodes` and `roots`. Each node must come before its children."""

    def __init__(self, nodes: Array, roots: Array) -> None:
        # The kernel checks no index, and would never leave a cycle.
        splits = np.flatnonzero(nodes["feature"] >= 0)
        children = np.array([nodes["left"][splits], nodes["right"][splits]])
        if (children <= splits).any() or roots.min() < 0 or children.max(initial=roots.max()) >= len(nodes):
            raise ValueError("the nodes do not form trees")
        self._nodes, self._roots = nodes, roots

    def add_to(self, scores: Array, columns: Array) -> None:
        """Add the trees' sum to `scores`. `columns` is a contiguous float64 matrix with a row for each feature."""
        _walk(self._nodes, self._roots, columns, scores)


@kernel
def _walk(nodes: Array, roots: Array, columns: Array, scores: Array) -> None:
    for root in roots:
        for row in range(len(scores)):
            node = nodes[root]
            while node.feature >= 0:
                value = columns[node.feature, row]
                goes_left = node.missing_left if np.isnan(value) else value <= node.value
                node = nodes[node.left if goes_left else node.right]
            scores[row] += node.value

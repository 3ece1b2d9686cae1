"""One array form for every library's regression trees."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.lib.recfunctions import assign_fields_by_name, require_fields

from wattline.arrays import Array
from wattline.models.forest.scorer import Scorer
from wattline.models.forest.walker import Walker
from wattline.state.kernels import as_input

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


@dataclass
class Forest:
    """Regression trees, whose leaves are added up unless `votes` or `averaged` says otherwise.

    >>> stump = np.array([(0, 1, 2, True, 5.0), (-1, 0, 0, False, 10.0), (-1, 0, 0, False, 20.0)], NODE)
    >>> Forest(stump, roots=np.array([0]), features=1).predict(np.array([[4, 6, np.nan]])).tolist()
    [10.0, 20.0, 10.0]
    """

    nodes: Array
    """Those of every tree, of type `NODE`."""
    roots: Array
    """Each tree's index in `nodes`."""
    features: int
    """How many inputs it takes."""
    base: float = 0.0
    """What the trees' sum starts from."""
    single_precision: bool = False
    """The library rounds its inputs to float32 before it compares them."""
    votes: Array = field(default_factory=lambda: np.empty(0))
    """If there are any, the score is the median of the trees by these weights, as in AdaBoost."""
    averaged: bool = False
    """The score is the mean of the trees, as in a random forest."""

    def predict(self, columns: Array) -> Array:
        """A score for each sample in `columns`, which has a row for each feature and a column for each sample."""
        if len(columns) != self.features:
            raise ValueError(f"the forest takes {self.features} features, and got {len(columns)}")
        if len(self.votes):
            return self._median(columns)
        if self.single_precision:
            with np.errstate(over="ignore"):
                columns = columns.astype(np.float32)
        scores = np.full(columns.shape[1], self.base)
        self._scorer.add_to(scores, as_input(columns))
        return scores / len(self.roots) if self.averaged else scores

    def arrays(self) -> dict[str, Array]:
        """Each field as an array, by name."""
        # The copy has zeros between a node's fields, and not whatever was in memory, so that equal forests save alike.
        nodes = np.zeros(len(self.nodes), NODE)
        assign_fields_by_name(nodes, self.nodes)
        return {one.name: np.asarray(getattr(self, one.name)) for one in fields(self)} | {"nodes": nodes}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> Self:
        """The forest with these `arrays`. Its fields, and those of its nodes, are matched by name."""
        known = {one.name: arrays[one.name] for one in fields(cls) if one.name in arrays}
        known["nodes"] = require_fields(known["nodes"], NODE)
        values: dict[str, Any] = {name: array if array.ndim else array.item() for name, array in known.items()}
        return cls(**values)

    def save(self, path: Path) -> None:
        """Write its arrays to the `.npz` file at `path`."""
        np.savez_compressed(path, **self.arrays())  # type: ignore[arg-type]

    @classmethod
    def load(cls, path: Path) -> Self:
        """The forest in the `.npz` file at `path`."""
        with np.load(path) as stored:
            return cls.from_arrays(stored)

    @cached_property
    def _scorer(self) -> Scorer | Walker:
        if self.nodes["feature"].max() >= self.features:
            raise ValueError("a node names a feature that the forest lacks")
        return Walker(self.nodes, self.roots) if self.averaged else Scorer(self.nodes, self.roots, self.features)

    def _median(self, columns: Array) -> Array:
        scores = np.array([tree.predict(columns) for tree in self._trees])
        order = np.argsort(scores, axis=0)
        running = self.votes[order].cumsum(axis=0)
        samples = np.arange(columns.shape[1])
        return scores[order[(running >= running[-1] / 2).argmax(axis=0), samples], samples]

    @cached_property
    def _trees(self) -> list[Self]:
        """Each as a forest of its own. Voting trees lie one after another, root first."""
        trees = []
        for root, nodes in zip(self.roots, np.split(self.nodes.copy(), self.roots[1:]), strict=True):
            nodes["left"] -= root
            nodes["right"] -= root
            trees.append(replace(self, nodes=nodes, roots=self.roots[:1], votes=self.votes[:0]))
        return trees

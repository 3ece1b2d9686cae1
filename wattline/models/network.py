"""A small neural network as plain numbers. With no hidden layer, it is a linear model."""

from collections.abc import Iterable
from functools import cached_property
from itertools import pairwise
from typing import Self

import msgspec
import numpy as np

from wattline.arrays import Array
from wattline.state.kernels import kernel


class Network(msgspec.Struct, dict=True):
    """A multilayer perceptron with one output.

    >>> Network(sizes=[2, 1], weights=[3, 4, 0.5]).predict(np.array([[1.0, 10.0]])).tolist()
    [43.5]
    """

    sizes: list[int]
    """Of each layer, from the inputs to the one output. Hidden layers are ReLU."""
    weights: list[float]
    """For each layer, a row for each of its inputs and then one of biases."""
    bounds: list[tuple[float, float]] = []
    """If there are any, each input is clipped to its own."""

    def __post_init__(self) -> None:
        count = sum((inputs + 1) * outputs for inputs, outputs in pairwise(self.sizes))
        is_shaped = self.sizes[1:][-1:] == [1] and min(self.sizes) > 0 and len(self.bounds) in (0, self.sizes[0])
        if not is_shaped or len(self.weights) != count:
            raise ValueError("the network's weights do not fit its layers")

    @classmethod
    def of(cls, layers: Iterable[Array]) -> Self:
        """The network with these `layers`, each a matrix with a row for each input and then one of biases."""
        layers = list(layers)
        sizes = [len(layers[0]) - 1, *(layer.shape[1] for layer in layers)]
        return cls(sizes, np.concatenate([layer.ravel() for layer in layers]).tolist())

    @classmethod
    def random(cls, inputs: int, hidden: Iterable[int]) -> Self:
        """An untrained network with this many `inputs`, and `hidden` layers of these widths.

        Hidden layers have He initialisation, and the output starts near zero.
        """
        draw, layers = np.random.default_rng(0).normal, []
        for rows, columns in pairwise([inputs, *hidden, 1]):
            spread = (2 / rows) ** 0.5 if columns > 1 else 0.01
            layers.append(np.vstack([draw(0, spread, (rows, columns)), np.zeros(columns)]))
        return cls.of(layers)

    def layers(self) -> list[Array]:
        """A copy of its weights, as the matrices that `of` takes."""
        shapes = [(inputs + 1, outputs) for inputs, outputs in pairwise(self.sizes)]
        parts = np.split(np.array(self.weights), np.cumsum([rows * columns for rows, columns in shapes])[:-1])
        return [part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)]

    def unscaled(self, centres: Array, scales: Array) -> Self:
        """The same function of raw values, for a network that was fitted to standardised ones.

        `centres` and `scales` are those of each input, and then of the target.
        """
        layers = self.layers()
        layers[0][:-1] /= scales[:-1, None]
        layers[0][-1] -= centres[:-1] @ layers[0][:-1]
        layers[-1] *= scales[-1]
        layers[-1][-1] += centres[-1]
        return self.of(layers)

    def predict(self, inputs: Array) -> Array:
        """A prediction for each row of `inputs`."""
        if inputs.shape[1] != self.sizes[0]:
            raise ValueError(f"the network takes {self.sizes[0]} inputs, and got {inputs.shape[1]}")
        if self.bounds:
            inputs = np.clip(inputs, *np.transpose(self.bounds))
        scores, scratch = np.empty(len(inputs)), np.empty((2, max(self.sizes)))
        _forward(*self._arrays, np.ascontiguousarray(inputs, float), scratch[0], scratch[1], scores)
        return scores

    @cached_property
    def _arrays(self) -> tuple[Array, Array]:
        return np.array(self.sizes), np.array(self.weights, float)


@kernel
def _forward(sizes: Array, weights: Array, inputs: Array, signal: Array, sums: Array, scores: Array) -> None:
    """Row by row, since a matrix product would round differently for different batch sizes."""
    for row in range(len(inputs)):
        for unit in range(sizes[0]):
            signal[unit] = inputs[row, unit]
        start = 0
        for layer in range(len(sizes) - 1):
            width = sizes[layer + 1]
            for unit in range(width):
                sums[unit] = 0.0
            for source in range(sizes[layer] + 1):
                value = signal[source] if source < sizes[layer] else 1.0
                own = weights[start : start + width]
                for unit in range(width):
                    sums[unit] += value * own[unit]
                start += width
            for unit in range(width):
                signal[unit] = max(sums[unit], 0.0)
        scores[row] = sums[0]

"""What every client can do, whatever it learns from."""

from abc import ABC, abstractmethod
from typing import Annotated, ClassVar

import msgspec
import numpy as np

from wattline.arrays import Array
from wattline.models.learners.descent import Round, Trainer
from wattline.models.network import Network
from wattline.study.federated.client_pool import answers

TRAINING_ENDS, VALIDATION_ENDS = 0.6, 0.7
"""As shares of a client's rows. The last 30% are for the test, as in the federated paper."""

Count = Annotated[int, msgspec.Meta(gt=0)]
"""A number of rows."""
Size = Annotated[float, msgspec.Meta(ge=0)]
"""A sum that cannot be negative."""


class Errors(msgspec.Struct):
    """Sums over some rows, from which scores can be made for several clients together."""

    rows: Count
    total: float
    squares: Size
    """Both of the target."""
    error: float
    error_sizes: Size
    error_squares: Size

    @classmethod
    def of(cls, actual: Array, predicted: Array) -> "Errors":
        """The sums for rows with these `actual` and `predicted` values."""
        error = predicted - actual
        return cls(len(actual), *(float(one.sum()) for one in (actual, actual**2, error, np.abs(error), error**2)))

    @classmethod
    def together(cls, parts: list["Errors"]) -> "Errors":
        """The sums over all the rows of these `parts`."""
        return cls(*map(sum, zip(*map(msgspec.structs.astuple, parts), strict=True)))

    def scores(self) -> dict[str, float | None]:
        """The count of rows, RMSE, MAE, R² and explained variance, by name."""
        variance, mse = self.squares / self.rows - (self.total / self.rows) ** 2, self.error_squares / self.rows
        return {
            "rows": self.rows,
            "rmse": mse**0.5,
            "mae": self.error_sizes / self.rows,
            "r2": 1 - mse / variance if variance > 0 else None,
            "explained_variance": 1 - (mse - (self.error / self.rows) ** 2) / variance if variance > 0 else None,
        }


class Hello(msgspec.Struct):
    """What a client says of itself when it joins."""

    name: str
    task: str
    rows: Count
    token: str


class Client(ABC):
    """One party to a federation, with a `name`, and the `task` that all must share."""

    hidden: ClassVar[tuple[int, ...]]
    """The layers of its task's network."""

    def __init__(self, name: str, task: str) -> None:
        self.name, self.task, self.token = name, task, ""
        self._trainer: Trainer | None = None

    @property
    @abstractmethod
    def rows(self) -> int:
        """How many rows it trains on."""

    @answers
    def hello(self) -> Hello:
        """Its name, task, count of rows and token."""
        return Hello(self.name, self.task, self.rows, self.token)

    @answers
    def take_round(self, network: Network, number: int) -> Round:
        """Improve `network` on its own rows, in the round with this `number`."""
        assert self._trainer
        return self._trainer.take_round(network, number)

"""The clients of a federation, as the server sees them, and the questions that it may put to them.

All that can leave a client is what a method marked `@answers` returns.
"""

from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any, Concatenate, ParamSpec, TypeVar, get_type_hints

import msgspec
import numpy as np

from wattline.arrays import Array
from wattline.errors import WattlineError

Answer = TypeVar("Answer")
Arguments = ParamSpec("Arguments")
Method = TypeVar("Method", bound=Callable[..., Any])
Delivery = Callable[[bytes], Mapping[str, bytes | None]]
"""Sends a question to each remaining client, and gives the replies by name. None stands for one that has gone."""

QUESTIONS: set[str] = set()


def answers(method: Method) -> Method:
    """Mark a client's `method` as one that the server may call, and return it unchanged."""
    QUESTIONS.add(method.__name__)
    return method


def encode_question(method: Callable[..., Any], *arguments: object) -> bytes:
    """The message that asks a client to call `method` with these `arguments`."""
    return msgspec.json.encode([method.__name__, *arguments])


def answer(client: object, question: bytes) -> bytes:
    """The `client`'s encoded reply to a `question`. One for a method that is not marked raises `WattlineError`."""
    name, *values = msgspec.json.decode(question)
    if name not in QUESTIONS or not hasattr(client, name):
        raise WattlineError(f"The server asked for {name!r:.40}, which this client does not give.")
    method = getattr(client, name)
    kinds = [kind for argument, kind in get_type_hints(method).items() if argument != "return"]
    return msgspec.json.encode(method(*map(msgspec.convert, values, kinds)))


def decode_answer(method: Callable[..., Answer], text: bytes) -> Answer:
    """The reply `text`, as the type that `method` returns.

    JSON has no NaN or infinity, so a reply with one raises `msgspec.DecodeError`, like any other of the wrong shape.
    """
    return msgspec.json.decode(text, type=get_type_hints(method)["return"])


class ClientPool:
    """Calls a method on every client, and counts those that fail."""

    def __init__(self, rows: dict[str, int], deliver: Delivery) -> None:
        """`rows` says how many each client trains on, and `deliver` carries the messages."""
        self.rows, self._deliver = rows, deliver
        self.incidents = Counter[tuple[str, str]]()

    @classmethod
    def of_one(cls, client: Any) -> "ClientPool":
        """A pool of this `client` alone, in the same process."""
        return cls({"alone": client.rows}, lambda question: {"alone": answer(client, question)})

    def ask(
        self, method: Callable[Concatenate[Any, Arguments], Answer], check: Callable[[Answer], bool] | None = None
    ) -> Callable[Arguments, dict[str, Answer]]:
        """A function that calls `method` on every client, and gives the replies that pass `check`, by client."""

        def put(*arguments: Arguments.args, **_: Arguments.kwargs) -> dict[str, Answer]:
            usable = {}
            for name, text in sorted(self._deliver(encode_question(method, *arguments)).items()):
                try:
                    if text is not None:
                        found = decode_answer(method, text)
                        if check and not check(found):
                            raise msgspec.DecodeError
                        usable[name] = found
                    else:
                        self.incidents[name, "dropped out"] += 1
                except msgspec.DecodeError:
                    self.incidents[name, "sent numbers that were not finite, or did not fit"] += 1
            if not usable:
                what = "; ".join(f"{name} {incident}" for name, incident in self.incidents)
                raise WattlineError(f"No client is left with a usable answer: {what}.")
            return usable

        return put

    def mean(self, values: Mapping[str, Any]) -> Array:
        """The mean of `values`, which are by client, weighted by each client's rows."""
        return np.average(list(values.values()), axis=0, weights=[self.rows[name] for name in values])

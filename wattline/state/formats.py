"""Reading what Wattline stored, in this format or an earlier one."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

import msgspec

from wattline.errors import WattlineError

Stored = TypeVar("Stored")


class _Version(msgspec.Struct):
    format: int


@dataclass(frozen=True)
class Format:
    """The current version of one kind of stored thing, and the steps that bring earlier versions up to it.

    >>> class Bus(msgspec.Struct):
    ...     capacity_kwh: float
    >>> bus = Format(2, {1: lambda old: {"capacity_kwh": old["battery"]}})
    >>> bus.decode(b'{"format": 1, "battery": 300}', Bus, "bus.json")
    Bus(capacity_kwh=300.0)
    """

    version: int
    migrations: Mapping[int, Callable[[Any], Any]] = field(default_factory=dict)
    """By the version that each takes. It gives the next. A version that only lacks fields needs none."""

    def decode(self, content: bytes, kind: type[Stored], place: object, codec: Any = msgspec.json) -> Stored:
        """Read a document that has a field `format`.

        Args:
            content: The document, of any version up to this one.
            kind: The type of the current version.
            place: Where it is stored, for the error that a later version raises.
            codec: `msgspec.json` or `msgspec.msgpack`.

        Returns:
            The document in the current version.
        """
        version = codec.decode(content, type=_Version).format
        if version == self.version:
            return codec.decode(content, type=kind)
        return self.upgrade(codec.decode(content), version, kind, place)

    def upgrade(self, document: Any, version: int, kind: type[Stored], place: object) -> Stored:
        """Like `decode`, for a `document` that is already plain data, and whose `version` is known."""
        if version > self.version:
            raise WattlineError(
                f"{place}: has format {version}, and this Wattline reads up to {self.version}. Upgrade it."
            )
        for step in sorted(step for step in self.migrations if step >= version):
            document = self.migrations[step](document)
        # Not strictly, since JSON can only spell a number's key as text.
        return msgspec.convert(document | {"format": self.version}, kind, strict=False)

"""Reading what Wattline stored, unless a later Wattline stored it."""

from typing import Any, TypeVar

import msgspec

from wattline.errors import WattlineError

Stored = TypeVar("Stored")


class _Version(msgspec.Struct):
    format: int


def decode_stored(content: bytes, kind: type[Stored], newest: int, place: object, codec: Any = msgspec.json) -> Stored:
    """The version is read first and alone, since a newer format need not fit `kind`."""
    if (version := codec.decode(content, type=_Version).format) > newest:
        raise WattlineError(f"{place}: has format {version}, and this Wattline reads up to {newest}. Upgrade it.")
    return codec.decode(content, type=kind)

"""Field types that several outputs share, and the means to describe a field in its JSON Schema."""

from functools import cache
from typing import Annotated, Any, Literal, get_args, get_origin, get_type_hints

from msgspec import Meta


def about(description: str) -> Meta:
    """An annotation that gives a field this description."""
    return Meta(description=description)


def one_of(*choices: str) -> Meta:
    """An annotation that lists a field's values in its schema, but lets a reader take those of a later version."""
    return Meta(extra_json_schema={"enum": list(choices)})


Time = Annotated[str, Meta(extra_json_schema={"format": "date-time"})]
Model = Annotated[str, about("The id of the bundle that made this")]
Flags = Annotated[str, about("Names of flags, separated by spaces")]
Revision = Annotated[int, about("Rises with each message for this key; the highest replaces the rest")]

UNTRAINED = "untrained"
"""The `model` of rows that were predicted for a typical bus, with no bundle."""


@cache
def field_types(row_type: type) -> dict[str, Any]:
    """Each field of a row type, with `Time` or the plain type of its values, whether or not it may be null."""
    return {name: _plain_type(hint) for name, hint in get_type_hints(row_type, include_extras=True).items()}


def _plain_type(hint: Any) -> Any:
    origin, parts = get_origin(hint), get_args(hint)
    if origin is None or origin is list:
        return origin or hint
    if origin is Annotated and get_args(Time)[1] in parts:
        return Time
    return type(parts[0]) if origin is Literal else _plain_type(parts[0])

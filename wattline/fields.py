"""Field types that several outputs share, and the means to describe a field in its JSON Schema."""

from typing import Annotated

from msgspec import Meta


def about(description: str) -> Meta:
    return Meta(description=description)


def one_of(*choices: str) -> Meta:
    return Meta(extra_json_schema={"enum": list(choices)})


Time = Annotated[str, Meta(extra_json_schema={"format": "date-time"})]
Model = Annotated[str, about("The id of the bundle that made this")]
Flags = Annotated[str, about("Names of flags, separated by spaces")]
Revision = Annotated[int, about("Rises with each message for this key; the highest replaces the rest")]

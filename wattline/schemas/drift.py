"""A drift alarm."""

from typing import Annotated

import msgspec

from wattline.schemas.fields import Model, Time, about, one_of


class Drift(msgspec.Struct, gc=False):
    """A vehicle, or the whole fleet, has begun or ceased to use other than what is predicted."""

    vehicle_id: Annotated[str | None, about("Null for the fleet")]
    time: Time
    scope: Annotated[str, one_of("vehicle", "fleet")]
    kind: Annotated[str, one_of("load", "gain", "drag", "frozen")]
    event: Annotated[str, one_of("raised", "cleared")]
    size_kw: Annotated[float | None, about("What it adds to the mean power in service")]
    size_pct: Annotated[float | None, about("Of the mean power in service")]
    likely_cause: str | None
    model: Model

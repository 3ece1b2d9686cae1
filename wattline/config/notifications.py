"""The `[notify]` settings: who is told of alerts, and how often."""

from typing import Annotated, Literal

from pydantic import Field, SecretStr

from wattline.config.section import Positive, Section


class Route(Section):
    """One entry under `[notify.routes]`: a service, and what it is sent."""

    url: SecretStr
    """In Apprise's form, which holds the service's password or token."""
    severity: Literal["warning", "critical"] = "warning"
    """The least that is sent."""
    depots: tuple[str, ...] = ()
    """If any are given, the buses of other depots are left out."""


class Notify(Section):
    """The `[notify]` settings: the routes by name, and the timing of messages."""

    routes: dict[str, Route] = Field(default_factory=dict)
    group_s: Annotated[float, Field(ge=0, le=3600)] = 30
    """How long notices gather into one message. It is Prometheus Alertmanager's default wait."""
    repeat_critical_s: Positive = 3600
    repeat_warning_s: Positive = 86_400
    stopped_after_s: Annotated[float, Field(ge=3, allow_inf_nan=False)] = 120
    """A broker or workers that are silent for this long have stopped. Chosen to outlast a restart."""
    feed_silent_s: Positive = 900
    """The feed has stopped if no bus is heard for this long while one is in service."""
    parked_silent_s: Positive = 2 * 86_400
    """The same, while none is. Chosen to outlast a day with no service and the nights on both sides."""

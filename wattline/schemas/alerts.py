"""An alert: something that a person must act on."""

from typing import Annotated

import msgspec

from wattline.schemas.fields import Time, about, one_of

SEVERITY_OF = {
    "not_charging": "critical",
    "not_plugged_in": "critical",
    "will_miss_target": "critical",
    "will_not_finish": "critical",
    "feed_down": "critical",
    "charger_fault": "critical",
    "request_refused": "warning",
    "wrong_block": "warning",
    "suspect_signal": "warning",
    "unknown_bus": "warning",
}
"""Every kind of alert. A critical one can cost a bus its duty unless someone acts now."""


class Alert(msgspec.Struct, kw_only=True, gc=False):
    """A condition has begun or ended. For each `vehicle_id` and `kind`, the two events alternate."""

    vehicle_id: Annotated[str | None, about("Null for the fleet")]
    time: Time
    kind: Annotated[str, one_of(*SEVERITY_OF)]
    event: Annotated[str, one_of("raised", "cleared")]
    severity: Annotated[str, one_of("warning", "critical"), about("The same when it is cleared as when it was raised")]
    depot: str | None
    message: Annotated[str, about("What is wrong and what to do, in plain text")]

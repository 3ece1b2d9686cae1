"""A row of power."""

from typing import Annotated, Literal

import msgspec

from wattline.schemas.fields import Flags, Model, Time, about


class Power(msgspec.Struct, gc=False):
    """One reading of one vehicle. It covers the dt_s seconds that end one second after its time."""

    vehicle_id: str
    time: Time
    dt_s: float
    trip_id: Annotated[str, about("The trip, idle spell or charging session that it belongs to")]
    mode: Literal["driving", "regenerating", "standing", "charging"]
    measured_kw: Annotated[float | None, about("Discharge is positive")]
    predicted_kw: Annotated[float, about("The vehicle's own demand, predicted without the meter")]
    physics_kw: float
    lightgbm_kw: float
    xgboost_kw: float
    lower_kw: Annotated[float, about("With upper_kw, the range that holds 95% of measurements")]
    upper_kw: float
    adapted_kw: Annotated[float, about("predicted_kw, corrected by measurements at least 60 s old")]
    grade: Annotated[float | None, about("Rise over run in the direction of travel")]
    speed_kmh: float | None
    latitude: float | None
    longitude: float | None
    flags: Flags
    model: Model
    auxiliary_kw: Annotated[
        float | None, about("Heating, cooling and all else but the drivetrain: measured at stops, estimated between")
    ] = None

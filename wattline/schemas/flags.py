"""What a second, or some second of a trip, should be read with care for."""

from enum import IntFlag, auto
from functools import cache


class Flag(IntFlag):
    """The flags of a second. A trip has every flag that any of its seconds has."""

    no_power = auto()
    no_speed = auto()
    no_motor_speed = auto()
    no_torque = auto()
    no_traction_force = auto()
    no_cabin_temp = auto()
    no_ambient_temp = auto()
    no_grade = auto()
    late = auto()
    seen_in_training = auto()
    untrained = auto()
    from_counter = auto()
    from_soc = auto()
    estimated = auto()
    gap = auto()
    shunting = auto()
    frozen_speed = auto()
    wrong_sign = auto()
    wrong_unit = auto()
    shared_id = auto()
    wrong_time = auto()


SUSPECT = (Flag.frozen_speed | Flag.wrong_sign | Flag.wrong_unit | Flag.shared_id).value
"""The flags of signals that are at odds with one another. Nothing is learnt from a second that has any."""


@cache
def flag_names(bits: int) -> str:
    """The names of the flags in `bits`, separated by spaces."""
    return " ".join(str(flag.name) for flag in Flag(bits))

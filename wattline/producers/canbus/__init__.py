"""CAN frames, from a log or an interface, decoded with the user's DBC."""

from wattline.producers.canbus.dbc import candidates, units_of
from wattline.producers.canbus.decoding import CanDecoder
from wattline.producers.canbus.logs import EARLIEST_TIME, SUFFIXES, log_table
from wattline.producers.canbus.senders import MixedSendersError, column_name

__all__ = [
    "EARLIEST_TIME",
    "SUFFIXES",
    "CanDecoder",
    "MixedSendersError",
    "candidates",
    "column_name",
    "log_table",
    "units_of",
]

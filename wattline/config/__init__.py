"""Every setting, declared once with its default and its meaning.

Unless a setting says where its default comes from, the default is a round figure chosen by judgement, and not fitted.
"""

from wattline.config.connections import Federation, Gbt32960, Kafka, Link, Login, Mqtt, Vdv463, is_loopback
from wattline.config.fleet import TYPICAL_CAPACITY_KWH, Charging, Fleet, Place, RosterColumns, Vehicle
from wattline.config.layout import Column, Layout
from wattline.config.notifications import Notify, Route
from wattline.config.processing import Alignment, Retention, Trips, Worker
from wattline.config.schedule import Schedule, Supply
from wattline.config.section import Section, known_zone
from wattline.config.settings import Settings, load_settings

__all__ = [
    "TYPICAL_CAPACITY_KWH",
    "Alignment",
    "Charging",
    "Column",
    "Federation",
    "Fleet",
    "Gbt32960",
    "Kafka",
    "Layout",
    "Link",
    "Login",
    "Mqtt",
    "Notify",
    "Place",
    "Retention",
    "RosterColumns",
    "Route",
    "Schedule",
    "Section",
    "Settings",
    "Supply",
    "Trips",
    "Vdv463",
    "Vehicle",
    "Worker",
    "is_loopback",
    "known_zone",
    "load_settings",
]

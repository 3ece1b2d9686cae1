"""The names and units that exports give their columns, in English and in GB/T 32960's Chinese."""

import re
import unicodedata
from functools import lru_cache
from typing import NamedTuple

from wattline.io.tables import plain_name
from wattline.telemetry.signals import CONVERSIONS, NAMES

_SPELLINGS = {
    "time": "timestamp datetime utc terminaltime collecttime yr_modahrmn 时间 数据采集时间 采集时间 数据时间 上报时间",
    "date": "day 日期",
    "vehicle_id": "vin vid vehicle bus bus_id 车架号 车辆vin vin码 车辆编号",
    "position": "location gps coordinates latlon latlng lonlat lnglat 经纬度 位置",
    "speed_kmh": "speed vehicle_speed velocity vhc_speed 车速",
    "accel_ms2": "acceleration 加速度",
    "motor_torque_nm": "torque motor_torque 驱动电机转矩",
    "motor_speed_rpm": "motor_speed rpm 驱动电机转速",
    "traction_force_n": "traction_force",
    "pack_voltage_v": "voltage sumvoltage total_voltage pack_voltage battery_voltage hv_voltage 总电压",
    "pack_current_a": "current sumcurrent total_current pack_current battery_current hv_current 总电流",
    "power_kw": "power battery_power 功率",
    "energy_kwh": "energy total_energy energy_counter cumulative_energy energy_consumed 累计耗电量",
    "soc_pct": "soc state_of_charge bcell_soc 荷电状态",
    "odometer_km": "odometer odo mileage summileage total_mileage vhc_totalmile 累计里程",
    "latitude": "lat 纬度",
    "longitude": "lon lng 经度",
    "altitude_m": "altitude elevation 海拔",
    "heading_deg": "heading course bearing",
    "cabin_temp_c": "cabin_temp cabin_temperature",
    "ambient_temp_c": "ambient_temp ambient_temperature outside_temp outside_temperature 环境温度",
    "max_cell_voltage_v": "maxbatterysinglevoltageval bcell_maxvoltage 电池单体电压最高值",
    "min_cell_voltage_v": "minbatterysinglevoltageval bcell_minvoltage 电池单体电压最低值",
    "max_cell_temp_c": "maxtmpval bcell_maxtemp 最高温度值",
    "min_cell_temp_c": "mintmpval bcell_mintemp 最低温度值",
    "controller_voltage_v": "电机控制器输入电压",
    "controller_current_a": "电机控制器直流母线电流",
    "charging": "chargestatus charging_status charging_signal 充电状态",
    "doors_open": "door_open door_is_open",
    "ignition": "ignition_on key_on",
    "brake": "brake_pedal brake_pressure",
    "route_id": "route line 线路",
}
_MEANING = {plain_name(name): name for name in NAMES} | {
    plain_name(spelling): name for name, others in _SPELLINGS.items() for spelling in (name, *others.split())
}
NAME_COLUMNS = (
    *("signal", "signalname", "field", "diagnostic", "diagnosticname", "diagnosticid", "parameter", "metric"),
    *("variable", "sensor", "channel", "measurement", "key", "tag", "name"),
)
VALUE_COLUMNS = ("value", "signalvalue", "data", "reading", "val", "wert", "valeur", "valor", "值", "数值")
"""The plain names of the two columns of a table that has a row for each signal, with the likeliest first."""
_UNIT_SPELLINGS = {
    "km/h": "kmh kph kmph",
    "m/s": "mps",
    "m/s2": "m/s^2",
    "Nm": "n·m n.m n*m n-m",
    "rpm": "r/min 1/min",
    "%": "pct percent",
    "mi": "miles",
    "deg": "° degrees",
    "degC": "°c c celsius",
    "degF": "°f f",
}
_UNITS = {
    spelling.lower(): unit
    for own, others in CONVERSIONS.items()
    for unit in (own, *others)
    for spelling in (unit, *_UNIT_SPELLINGS.get(unit, "").split())
}
_LONGEST_HEADING = 200
"""Chosen above any known name with its unit. The patterns below are slow on much longer text."""
_BRACKETED = re.compile(r"(.*?)\s*[(\[]\s*([^()\[\]]*?)\s*[)\]]\s*")
_SUFFIXED = re.compile(r"(.+?)(?:[_ ]|\s*/\s*)([^_ ]+)")
_CHINESE = re.compile(r"[\u4e00-\u9fff]|^sum(voltage|current|mileage)$|^vhc")


class Heading(NamedTuple):
    """What a column's heading says: what the column holds, and in which unit."""

    meaning: str
    """A signal, or `time`, `date`, `vehicle_id` or `position`."""
    unit: str | None = None
    """As `CONVERSIONS` spells it, or as the header does if it is not known."""


@lru_cache(4096)
def parse_heading(header: str) -> Heading | None:
    """Return what the column named `header` holds and its unit, or None if the name is not known.

    >>> parse_heading("Speed [mph]")
    Heading(meaning='speed_kmh', unit='mph')
    """
    if len(header) > _LONGEST_HEADING:
        return None
    if meaning := _MEANING.get(plain_name(header)):
        return Heading(meaning)
    text = unicodedata.normalize("NFKC", header).strip()
    if (found := _BRACKETED.fullmatch(text)) and (meaning := _MEANING.get(plain_name(found[1]))):
        return Heading(meaning, known_unit(found[2]) or found[2] or None)
    if (found := _SUFFIXED.fullmatch(text)) and (meaning := _MEANING.get(plain_name(found[1]))):
        unit = known_unit(found[2])
        return Heading(meaning, unit) if unit or meaning == "time" else None
    return None


def names_signal(header: str) -> bool:
    """Return whether `header` is a known name of a signal."""
    heading = parse_heading(header)
    return heading is not None and heading.meaning in NAMES


def known_unit(text: str) -> str | None:
    """Return the unit in `text` as `CONVERSIONS` spells it, or None if it is not known."""
    return _UNITS.get(unicodedata.normalize("NFKC", text).lower().replace(" ", ""))


def may_mean_time(plain: str) -> bool:
    """Return whether the `plain` name could be a time or date column's, perhaps with a unit run on to it."""
    return _MEANING.get(plain) in ("time", "date") or plain.startswith(("timestamp", "timeutc", "datetime"))


def is_chinese(headers: list[str]) -> bool:
    """Return whether `headers` are a GB/T 32960 platform's. Its exports are in China's time, and do not say so."""
    return any(_CHINESE.search(plain_name(header)) for header in headers if parse_heading(header))

"""The layouts of public data sets, which are recognised by their headers."""

from wattline.config import Column, Layout

ZTBUS = Layout(
    time="time_unix",
    vehicle_from_name=r"^B\d+|^[^.]+",
    signals={
        "power_kw": Column(column="electric_powerDemand", unit="W"),
        "speed_kmh": Column(column="odometry_vehicleSpeed", unit="m/s"),
        "traction_force_n": Column(column="traction_tractionForce"),
        "latitude": Column(column="gnss_latitude", unit="rad"),
        "longitude": Column(column="gnss_longitude", unit="rad"),
        "altitude_m": Column(column="gnss_altitude"),
        "heading_deg": Column(column="gnss_course", unit="rad"),
        "ambient_temp_c": Column(column="temperature_ambient", unit="K"),
        "passengers": Column(column="itcs_numberOfPassengers"),
        "doors_open": Column(column="status_doorIsOpen"),
        "brake": Column(column="traction_brakePressure"),
        "route_id": Column(column="itcs_busRoute"),
    },
)
"""The columns and units of the ZTBus data set of Zurich trolley buses."""

I3 = Layout(
    time="Time [s]",
    relative_time=True,
    vehicle_from_name=r"^[^.]+",
    signals={
        "speed_kmh": Column(column="Velocity [km/h]"),
        "accel_ms2": Column(column="Longitudinal Acceleration [m/s^2]"),
        "motor_torque_nm": Column(column="Motor Torque [Nm]"),
        "pack_voltage_v": Column(column="Battery Voltage [V]"),
        "pack_current_a": Column(column="Battery Current [A]", sign=-1),
        "soc_pct": Column(column="SoC [%]"),
        "altitude_m": Column(column="Elevation [m]"),
        "cabin_temp_c": Column(column="Cabin Temperature Sensor [°C]"),
        "ambient_temp_c": Column(column="Ambient Temperature [°C]"),
        "heating_kw": Column(column="Heating Power CAN [kW]"),
        "max_cell_temp_c": Column(column="max. Battery Temperature [°C]"),
    },
)
"""Those of the Technical University of Munich's trips of a BMW i3, doi:10.21227/6jr9-5235."""

SCUT = Layout(
    year=2000,  # The files give none.
    vehicle_from_name=r"^[^.]+",
    signals={
        "speed_kmh": Column(column="vhc_speed"),
        "odometer_km": Column(column="vhc_totalMile"),
        "soc_pct": Column(column="bcell_soc"),
    },
)
"""Those of South China University of Technology's battery buses. Its other columns are known by their headings."""

KNOWN = {"ZTBus": ZTBUS, "i3": I3, "SCUT": SCUT}

import numpy as np
import pytest
from drives import replay
from pytest import approx

import wattline
from wattline import Fault


def test_a_seed_fixes_the_fleet():
    one, same, other = (wattline.simulate(buses=1, hours=0.1, seed=seed) for seed in (1, 1, 2))
    assert one.equals(same)
    assert not one.equals(other)


def test_a_run_of_the_line_is_like_a_real_bus(fleet):
    result = replay(fleet)
    for trip in result.trips.groupby("vehicle_id").first().itertuples():
        assert trip.distance_km == approx(13.5, abs=0.05)
        assert 0.7 < trip.measured_kwh / trip.distance_km < 2
        assert (trip.soc_start_pct - trip.soc_end_pct) * 3 == approx(trip.measured_kwh, abs=2)
    assert (result.stops.kind == "charging").sum() == 3
    assert fleet.time[:3].diff()[1:].tolist() == approx([0.2, 0.2], abs=1e-6)
    unsent = {"traction_force_n", "power_kw", "energy_kwh", "brake", "ignition", "doors_open", "spare_1", "spare_2"}
    assert set(fleet.columns[fleet.isna().all()]) == unsent


def test_trips_idle_spells_and_charging_sum_to_the_meter(fleet):
    result = replay(fleet)
    volts = fleet.pack_voltage_v.where(fleet.pack_voltage_v < 1000).ffill()
    meter_kwh = (volts * fleet.pack_current_a).sum() / 5 / 3.6e6
    assert result.trips.measured_kwh.sum() + result.stops.measured_kwh.sum() == approx(meter_kwh, abs=1e-3)


@pytest.mark.parametrize(
    "kind", ["dragging_brake", "stuck_heater", "current_bias", "frozen_torque", "power_blank", "outage"]
)
def test_a_fault_changes_its_own_bus_from_its_own_moment(kind):
    sound, faulty = (wattline.simulate(2, hours=0.2, faults=faults) for faults in ([], [Fault(kind, 2, after_s=300)]))
    onset = int(np.argmax(sound.vehicle_id == "bus-02")) + 5 * 300
    assert faulty[:onset].equals(sound[:onset])
    assert not faulty.equals(sound)

"""Faults planted in a simulated fleet, and in a real mission."""

from itertools import chain

import numpy as np
import pandas as pd
import pytest
from drives import replay
from pytest import approx
from scipy.signal import lfilter

import wattline
from wattline import Fault
from wattline.drift.monitor import DriftMonitor, DriftState
from wattline.engine.fleet import FleetStage
from wattline.jobs import replaying, training
from wattline.jobs.backlog import Backlog
from wattline.models.training import Options
from wattline.producers.simulator import Simulation
from wattline.schemas.summaries import ResidualWindow

SETTINGS = wattline.Settings()


def at_1_hz(simulation):
    return (records[::5] for records in simulation)


@pytest.fixture(scope="module")
def week_model():
    return training.TrainingData(at_1_hz(Simulation(buses=2, days=6, hours=2.5)), SETTINGS).fit(Options())


def alarms(model, faults=(), sinks=(), **fleet):
    simulation = Simulation(**{"buses": 4, "hours": 3, "seed": 1} | fleet, faults=faults)
    return replaying.replay(at_1_hz(simulation), model, SETTINGS, sinks=sinks)[0].drift


def events(drift):
    return [(alarm.vehicle_id, alarm.kind, alarm.event) for alarm in drift]


@pytest.mark.parametrize(
    ("fault", "kind", "cause", "size_pct"),
    [
        ("stuck_heater", "load", "heater", approx(45, abs=15)),
        ("dragging_brake", "drag", "brake", approx(35, abs=15)),
        ("current_bias", "gain", "current sensor", approx(20, abs=5)),
        ("frozen_torque", "frozen", "torque", None),
    ],
)
def test_each_fault_is_named_raised_once_and_cleared(week_model, fault, kind, cause, size_pct):
    drift = alarms(week_model, [Fault(fault, bus=3, after_s=1800, lasting_s=5400)])
    assert events(drift) == [("bus-03", kind, "raised"), ("bus-03", kind, "cleared")]
    assert cause in drift[0].likely_cause and drift[0].size_pct == size_pct
    # The fault begins at 22:15 and ends at 23:45. All that while, the correction follows it.
    assert "22:15" < drift[0].time[11:16] < ("23:45" if kind == "drag" else "22:45")
    assert "23:45" < drift[1].time[11:16].replace("00:", "24:") < "24:15"


def test_rush_hour_passengers_raise_nothing_even_uncounted():
    def uncounted(seed):
        return wattline.simulate(buses=2, hours=5, seed=seed)[::5].drop(columns="passengers")

    assert replay(uncounted(1), wattline.train(uncounted(0))).drift.empty


def test_a_cold_snap_is_one_alarm_for_the_fleet_and_hides_no_fault(week_model):
    faults = [Fault("cold_snap", day=2, lasting_s=2 * 86_400, size=1.6), Fault("stuck_heater", 4, 3, 1800, 3600)]
    assert events(alarms(week_model, faults, buses=6, days=4)) == [
        (None, "load", "raised"),
        ("bus-04", "load", "raised"),
        ("bus-04", "load", "cleared"),
        (None, "load", "cleared"),
    ]


def test_alarms_do_not_depend_on_a_save_and_restore(week_model):
    backlog = Backlog()
    expected = alarms(week_model, [Fault("cold_snap", day=2), Fault("current_bias", 2)], [backlog], days=2)
    saved, drift = None, []
    for summary in chain.from_iterable(backlog.in_time_order()):
        stage = FleetStage(SETTINGS, saved)
        drift += stage.step([summary]).rows("drift")
        saved = stage.save()
    assert drift == expected and len(drift) >= 3


def test_a_real_mission_is_quiet_until_its_meter_reads_high(missions, ztbus_model):
    mission = pd.read_csv(missions[1]).assign(vehicle_id="B183")
    assert replay(mission, ztbus_model).drift.empty
    mission.loc[6000:, "electric_powerDemand"] *= 1.2
    [alarm] = replay(mission, ztbus_model).drift.itertuples()
    assert alarm.kind == "gain" and 0 < alarm.time.timestamp() - mission.time_unix[6000] < 1800


def test_a_slow_feed_is_not_judged_and_says_so(week_model):
    records = wattline.simulate(buses=1, hours=2, seed=1, faults=[Fault("stuck_heater", bus=1)])
    assert not replay(records[::5], week_model).summary["drift_not_judged"]
    slow = replay(records[::50], week_model)
    assert slow.drift.empty and slow.summary["drift_not_judged"] == ["bus-01"]


@pytest.mark.parametrize(("load", "may_move", "raised"), [(0.3, 0, 1), (0.3, 0.4, 0), (-0.3, 0.4, 0), (0.7, 0.4, 1)])
def test_a_lone_bus_raises_nothing_that_unseen_heating_could_explain(load, may_move, raised):
    monitor, blind = DriftMonitor(DriftState()), {"load_may_rise": may_move, "load_may_fall": may_move}
    windows = (ResidualWindow("bus", 120 * step, "model", 25, load=load, **blind) for step in range(60))
    assert sum(len(monitor.update(window)) for window in windows) == raised


def test_a_month_of_noise_that_comes_in_runs_raises_nothing():
    noise = lfilter([0.75**0.5], [1, -0.5], np.random.default_rng(0).normal(0, 0.1, 10_000))
    monitor = DriftMonitor(DriftState())
    windows = (ResidualWindow("bus", 120 * at, "model", 25, load=one, load_noise=0.1) for at, one in enumerate(noise))
    assert not any(map(monitor.update, windows))

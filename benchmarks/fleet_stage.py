"""How many live buses one core's fleet stage keeps up with, without and with a roster (simulated data).

Every bus is in service, and has four weeks of working days behind it. The stage is driven as a worker drives it at the
default settings: summaries decoded and stepped, ticks, checkpoints, and outputs encoded. Kafka's client is left out.
The buses drive copies of one day, so a real fleet's checkpoint would be somewhat larger.
"""

import gc
import os
import time
from collections import Counter, defaultdict
from contextlib import contextmanager
from dataclasses import replace

import msgspec
import numpy as np

import wattline
from wattline.charging.duties import Block, Days, Duty, Leg, Schedule
from wattline.charging.inputs import PlanningInputs
from wattline.charging.learnt import Learnt
from wattline.charging.usual_duty import KEPT_DAYS, DutyPattern
from wattline.engine.fleet import FleetStage, decode_summary
from wattline.io.times import DAY_S
from wattline.jobs.summarising import Summariser
from wattline.models.router import ModelRouter
from wattline.producers.simulator import Simulation
from wattline.sinks.messages import MessageSink

BUSES = int(os.environ.get("BENCH_FLEET_BUSES", 1000))
WARM_UP_S, TIMED_S = 900, 1800
LEGS, LEG_S, LEG_KM = 16, 3360, 13.5
"""The simulator's day, as a roster with a row for each trip."""
SETTINGS = wattline.Settings()


def one_day():
    """The summaries of one bus's day."""
    summariser = Summariser(SETTINGS)
    summariser.add(Simulation(buses=1, hours=LEGS * LEG_S / 3600).bus_day(1, 1)[::5])
    return [summary for period in summariser.in_time_order() for summary in period]


def router_with_past(day, delays_s):
    """A bundle that has learnt the `day`, and gives each bus working days of its own that are like it."""
    trainer, random = FleetStage(SETTINGS), np.random.default_rng(0)
    trainer.learn(day)
    learnt = msgspec.json.decode(trainer.learnt(), type=Learnt)
    [known] = learnt.vehicles.values()

    def past(delay_s):
        usual = msgspec.structs.replace(known.patterns[-1], departure_s=known.patterns[-1].departure_s + delay_s)
        days = np.multiply(msgspec.structs.astuple(usual), random.uniform(0.98, 1.02, (KEPT_DAYS, 6)))
        return msgspec.structs.replace(known, until=0, patterns=[DutyPattern(*day) for day in days.tolist()])

    learnt.vehicles = {bus: past(delay_s) for bus, delay_s in delays_s.items()}
    return ModelRouter(replace(wattline.Bundle.untrained(), fleet_json=msgspec.json.encode(learnt)), SETTINGS.fleet)


def roster(start, delays_s):
    def duty(bus, delay_s):
        departures = ((start + delay_s) % DAY_S + LEG_S * leg for leg in range(LEGS))
        return Duty(Block(bus, tuple(Leg(at, at + LEG_S - 360, LEG_KM) for at in departures)), Days(), "the roster")

    return Schedule("UTC", {bus: [duty(bus, delay_s)] for bus, delay_s in delays_s.items()}, is_by_clock=True)


def messages_by_tick(day, delays_s):
    """Every bus drives the same `day`, each later by its delay."""
    start, tick_s, messages = day[0].time, SETTINGS.worker.tick_every_s, defaultdict(list)
    for bus, delay_s in delays_s.items():
        for summary in day:
            if (after_s := summary.time + delay_s - start) >= WARM_UP_S + TIMED_S:
                break
            names = ("time", "since", "began", "moved_at", "soc_as_of")
            times = {name: at + delay_s for name in names if (at := getattr(summary, name, None))}
            copy = msgspec.structs.replace(summary, vehicle_id=bus, **times)
            messages[tick_s * (after_s // tick_s + 1)].append(msgspec.json.encode(copy))
    return [(after_s, messages[after_s]) for after_s in np.arange(tick_s, WARM_UP_S + TIMED_S + 1, tick_s).tolist()]


def run(label, inputs, router, start, ticks):
    stage, cpu_s, requests = FleetStage(SETTINGS), Counter(), 0
    stage.take(inputs)
    stage.start_from(router)

    @contextmanager
    def timed(part):
        began = time.process_time()
        yield
        cpu_s[part] += (time.process_time() - began) * (after_s > WARM_UP_S)

    for after_s, messages in ticks:
        sink = MessageSink()
        with timed("summaries"):
            sink.write(stage.step(list(map(decode_summary, messages))))
        with timed("ticks"):
            sink.write(stage.tick(start + after_s))
        if after_s > WARM_UP_S:
            requests += len(sink.messages["charging"].values)
            with timed("checkpoints"):
                saved = stage.save() if after_s % SETTINGS.worker.checkpoint_every_s == 0 else b""
    shares = ", ".join(f"{part} {used_s / cpu_s.total():.0%}" for part, used_s in cpu_s.items())
    print(
        f"{label:22} {BUSES * TIMED_S / cpu_s.total():9,.0f} buses a core ({shares}); "
        f"{requests / BUSES * 3600 / TIMED_S:.1f} requests an hour and {len(saved) / BUSES:,.0f} saved bytes a bus",
        flush=True,
    )


def main():
    day = one_day()
    delays_s = {f"bus-{bus:05}": WARM_UP_S * bus // BUSES for bus in range(BUSES)}
    start, router, ticks = day[0].time, router_with_past(day, delays_s), messages_by_tick(day, delays_s)
    gc.collect()
    gc.freeze()  # The input is not the stage's to sweep.
    run("No roster", PlanningInputs(), router, start, ticks)
    run(f"A roster of {LEGS} legs", PlanningInputs(roster(start, delays_s)), router, start, ticks)

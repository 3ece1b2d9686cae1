"""The step for each vehicle: from records to power, trips and summaries. Replay and the worker both run it."""

from dataclasses import replace

import numpy as np

from wattline.arrays import Array, Columns
from wattline.config import Settings
from wattline.drift.residual_windows import SYMPTOMS, ResidualWindows, as_shares, frozen_signals
from wattline.engine.published import PublishedPower
from wattline.features.alignment import Aligner
from wattline.features.audit import Audit
from wattline.features.frame import Frame
from wattline.features.rows import CHARGING, MODES
from wattline.models.online.auxiliary import AuxiliaryEstimator
from wattline.models.online.corrector import OnlineCorrector
from wattline.models.predictor import MODELS, Prediction
from wattline.models.router import ModelRouter
from wattline.schemas.batch import Batch, as_rows, as_times, nan_as_none
from wattline.schemas.flags import Flag
from wattline.schemas.summaries import ResidualWindow, Status
from wattline.state.checkpoints import Checkpoint, labels_in
from wattline.state.rows import Field, RowType
from wattline.state.tables import State, VehicleTable
from wattline.telemetry.records import Records
from wattline.telemetry.resampling import Resampler, Seconds
from wattline.trips.columns import IdCache, flag_texts, segment_columns, status_columns
from wattline.trips.ledger import TRIP
from wattline.trips.tracker import SegmentUpdates, TripTracker

_SOURCE_FLAGS = np.array([0, Flag.from_counter.value, Flag.from_soc.value])
_MISSED_REPORTS = 2.5
"""A slow feed is silent only once it has missed two reports."""
_MODES = np.array(MODES, object)
# `heard_at` is the first tick after the vehicle's latest record, and NaN until that tick comes.
_PRESENCE = RowType(Field("heard_at", default=np.nan), Field("closed", "?"))


class Engine:
    """A fleet's state, and the steps that change it.

    Each vehicle's results depend on its own records and on the ticks, in order, and on nothing else: not
    on where batches split, nor on other vehicles, nor on a save and restore in between.
    """

    def __init__(self, router: ModelRouter, settings: Settings) -> None:
        """It scores with `router`."""
        self.router = router
        self.published: PublishedPower | None = None
        """Set while input whose rows are already published is run again."""
        self._settings = settings
        self._resampler = Resampler(settings)
        self._aligner = Aligner()
        self._corrector = OnlineCorrector()
        self._auxiliary = AuxiliaryEstimator()
        self._windows = ResidualWindows()
        self._tracker = TripTracker(settings)
        self._presence = VehicleTable(_PRESENCE)
        self._ids = IdCache()
        self.slots, self.labels, self.quality = (
            self._resampler.slots,
            self._resampler.labels,
            self._resampler.quality,
        )
        self.state: State = {
            **self._resampler.state,
            **self._aligner.state,
            **self._corrector.state,
            **self._auxiliary.state,
            **self._windows.state,
            **self._tracker.state,
            "presence": self._presence,
        }

    def step(self, records: Records) -> Batch:
        """Take records in their order of arrival, and return the rows that they complete."""
        batches = []
        # At the very record that finds no slot, so that it does not matter where batches split.
        while (room := self.slots.room_for(records.vehicle)) < len(records):
            batches.append(self._step(replace(records[:room], rejected=records.rejected)))
            records = records[room:]
            if not len(junk := self._resampler.barely_heard()):
                break
            batches.append(self._close(junk, final=True))
        return Batch.concat([*batches, self._step(records)])

    def _step(self, records: Records) -> Batch:
        seconds = self._resampler.push(records)
        self._presence.reserve(len(self.slots.ids))
        self._presence.reset(self._resampler.heard)
        batch = Batch(rejected=seconds.rejected)
        self._report(self._score(seconds, batch), batch)
        return batch

    def tick(self, wall_time: float) -> list[Batch]:
        """Close the trips of vehicles that have fallen silent, and forget those long gone."""
        slots = self.slots.occupied()
        presence = self._presence.rows
        presence["heard_at"][slots[np.isnan(presence["heard_at"][slots])]] = wall_time
        silent_s = wall_time - presence["heard_at"][slots]
        lateness_s, step_s = self._resampler.waits_s(slots)
        is_quiet = (silent_s >= np.maximum(self._settings.trips.silence_s, lateness_s)) & ~presence["closed"][slots]
        is_over = silent_s >= _MISSED_REPORTS * step_s
        batches = [self._flush(chosen)] if len(chosen := slots[is_quiet & ~is_over]) else []
        for chosen, final in ((is_quiet & is_over, False), (silent_s >= self._settings.worker.evict_after_s, True)):
            batches += [self._close(slots[chosen], final)] if chosen.any() else []
        return batches

    def sign_off(self, vehicle: str) -> Batch:
        """Close a vehicle's trip now, as silence would."""
        slot = self.slots.slot_of.get(vehicle)
        return Batch() if slot is None else self._close(np.array([slot]), final=False)

    def finish(self) -> Batch:
        """The end of the input: settle everything, and forget every vehicle."""
        return self._close(self.slots.occupied(), final=True)

    def audit(self) -> Audit:
        """What the checks of sign and unit have found so far, by slot."""
        return self._aligner.audit()

    def use(self, router: ModelRouter) -> None:
        """Score with this router's bundles from here on. Trips carry on."""
        before = self._model_ids()
        self.router = router
        self._restart_changed(before)

    def save(self) -> bytes:
        """A checkpoint of every vehicle."""
        tables = {name: table.store() for name, table in self.state.items()}
        # A feed that invents a route name for every run would otherwise grow the state for ever.
        for key in self.labels.keys() - labels_in(tables):
            del self.labels[key]
        vehicles, models = self.slots.ids.tolist(), self._model_ids().tolist()
        labels, evicted = list(self.labels.items()), self._resampler.evicted
        return Checkpoint(vehicles=vehicles, models=models, labels=labels, tables=tables, evicted=evicted).encode()

    def restore(self, saved: bytes) -> None:
        """Take up a checkpoint of this or any earlier version. The engine must be new."""
        checkpoint = Checkpoint.decode(saved)
        checkpoint.restore(self.state)
        self.slots.restore(checkpoint.vehicles)
        self._presence.reserve(len(checkpoint.vehicles))
        self.labels.update(checkpoint.labels)
        self._resampler.evicted = checkpoint.evicted
        self._restart_changed(np.array(checkpoint.models, object))

    def _model_ids(self) -> Array:
        return self.router.model_ids(self.slots.ids)

    def _restart_changed(self, model_ids: Array) -> None:
        """The errors of one bundle say nothing of the next."""
        changed = np.flatnonzero(model_ids != self._model_ids())
        self._corrector.restart(changed)
        self._auxiliary.restart(changed)
        self._windows.restart(changed)

    def _flush(self, slots: Array) -> Batch:
        seconds = self._resampler.flush(slots, final=False)
        batch = Batch(rejected=seconds.rejected)
        self._report(self._score(seconds, batch), batch)
        return batch

    def _close(self, slots: Array, final: bool) -> Batch:
        seconds = self._resampler.flush(slots, final=final)
        batch = Batch(rejected=seconds.rejected)
        self._report([*self._score(seconds, batch), *self._tracker.close(slots, final=final)], batch)
        self._presence.rows["closed"][slots] = True
        if final:
            self._resampler.evict(slots)
            for table in self.state.values():
                if isinstance(table, VehicleTable):
                    table.reset(slots)
            self._ids.forget(slots)
        return batch

    def _score(self, seconds: Seconds, batch: Batch) -> list[SegmentUpdates]:
        if not len(seconds.rows):
            return []
        frame = self._aligner.align(seconds.rows)
        vehicles = self.slots.ids[frame.slot]
        prediction = self.router.predict(frame, vehicles)
        # Rounded to the watt before they are summed, so that a reader's sum of the rows gives the totals.
        kw = {name: prediction[f"{name}_kw"].round(3) for name in MODELS}
        phase = self.slots.phases[frame.slot]
        adapted = self._corrector.adapt(frame, phase, kw["predicted"], prediction)
        kw |= {name: values.round(3) for name, values in adapted.items()} | {"measured": frame["power_kw"].round(6)}
        kw["auxiliary"] = self._auxiliary.estimate(frame, prediction).round(3)
        flags = prediction["flags"] | np.isnan(kw["measured"]) * Flag.no_power.value | frame.late * Flag.late.value
        flags |= _SOURCE_FLAGS[frame["energy_source"].astype(np.int64)] | frame["suspect"].astype(np.int64)
        if self.published:
            self.published.overwrite(vehicles, frame.time, kw, flags)
        readings, updates = self._tracker.assign(frame, phase, kw, flags, prediction, vehicles)

        models = self.router.model_ids(vehicles)
        mode = np.where(frame["on_charge"] > 0, CHARGING, prediction["mode"])
        power = {
            "vehicle_id": vehicles,
            "time": as_times(frame.time),
            "dt_s": frame.dt,
            "trip_id": self._ids.ids(readings, self.slots.ids),
            "mode": _MODES[mode],
            **{f"{name}_kw": values for name, values in kw.items()},
            "grade": prediction["grade"].round(4),
            "speed_kmh": (frame["speed_ms"] * 3.6).round(2),
            **{name: frame[name].round(6) for name in ("latitude", "longitude")},
            "flags": flag_texts(flags),
            "model": models,
            # For the report. They are not published.
            "slot": frame.slot,
            "mode_code": mode,
            "flag_bits": flags,
            "ends_window": np.zeros(len(frame), bool),
        }
        batch.add_columns("power", power)
        batch.features = prediction.columns
        self._add_windows(frame, prediction, power, batch)
        return updates

    def _add_windows(self, frame: Frame, prediction: Prediction, power: Columns, batch: Batch) -> None:
        windows = self._windows.update(frame, prediction.columns | power | {"speed_ms": frame["speed_ms"]})
        power["ends_window"][windows["row"]] = True
        if not len(rows := windows["row"]):
            return
        calibrated = self.router.calibrations[prediction["stage"][rows]]
        usual_kw = calibrated["usual_kw"]
        shares = as_shares(windows, usual_kw).round(5)
        columns = {
            "time": frame.time[rows],
            **{name: power[name][rows] for name in ("vehicle_id", "model")},
            **{name: nan_as_none(shares[:, index]) for index, name in enumerate(SYMPTOMS)},
            **{f"{name}_noise": calibrated["symptom_noise"][:, index].round(5) for index, name in enumerate(SYMPTOMS)},
            "standing_load": nan_as_none(
                np.where(np.isnan(prediction["pull"][rows]), windows["standing_kw"] / usual_kw, np.nan)
            ),
            "frozen": frozen_signals(windows),
            **self.router.blind_spots(prediction, rows),
            "usual_kw": usual_kw.round(3),
        }
        batch.summaries += as_rows(ResidualWindow, columns)

    def _report(self, updates: list[SegmentUpdates], batch: Batch) -> None:
        if not any(len(part.ledgers) for part in updates):
            return
        segments = updates[0].segments if len(updates) == 1 else np.concatenate([part.segments for part in updates])
        ledgers = updates[0].ledgers if len(updates) == 1 else np.concatenate([part.ledgers for part in updates])
        columns = segment_columns(segments, self.slots.ids, self.labels)
        columns["model"] = self.router.model_ids(columns["vehicle_id"])
        is_trip = segments["kind"] == TRIP
        batch.add_columns("trips", {name: column[is_trip] for name, column in columns.items()})
        batch.add_columns("stops", {name: column[~is_trip] for name, column in columns.items()})
        status = status_columns(ledgers, self.slots.ids, self.labels)
        batch.summaries += as_rows(Status, status | {"model": self.router.model_ids(status["vehicle_id"])})

"""The engine. Training, replay and the worker all run this one pipeline."""

from collections.abc import Callable

import numpy as np

from wattline.config import Settings
from wattline.engine.adaptation import Adapter
from wattline.engine.ledger import TRIP
from wattline.engine.lineup import Lineup
from wattline.engine.outputs import Columns, Output, as_times, known
from wattline.engine.trips import IdCache, News, TripBook, segment_columns, status_columns
from wattline.features.alignment import Aligner
from wattline.features.frame import Frame
from wattline.features.rows import CHARGING, MODES
from wattline.flags import Flag, flag_names
from wattline.kernels import Array, State, VehicleTable, blank_row
from wattline.models.predictor import MODELS, Prediction
from wattline.models.symptoms import SYMPTOMS, Examiner, as_shares
from wattline.telemetry.records import Records
from wattline.telemetry.resampling import Resampler, Seconds

_SOURCE_FLAGS = np.array([0, Flag.from_counter.value, Flag.from_soc.value])
_MODES = np.array(MODES, object)
# `heard_at` is the first tick after the vehicle's latest record, and NaN until that tick comes.
_PRESENCE = blank_row([("heard_at", "f8"), ("closed", "?")], heard_at=np.nan)


class Engine:
    """A fleet's state, and the steps that change it.

    Each vehicle's results depend on its own records and on the ticks, in order, and on nothing else: not
    on where batches split, nor on other vehicles, nor on a save and restore in between.
    """

    def __init__(self, lineup: Lineup, settings: Settings, on_frame: Callable[[Frame], None] | None = None) -> None:
        self.lineup = lineup
        self._on_frame = on_frame
        self._settings = settings
        self._resampler = Resampler(settings)
        self._aligner = Aligner(settings.alignment.max_step_s)
        self._adapter = Adapter()
        self._examiner = Examiner()
        self._book = TripBook(settings)
        self._presence = VehicleTable(_PRESENCE)
        self._ids = IdCache()
        self.registry, self.labels, self.quality = (
            self._resampler.registry,
            self._resampler.labels,
            self._resampler.quality,
        )
        self.state: State = {
            **self._resampler.state,
            **self._aligner.state,
            **self._adapter.state,
            **self._examiner.state,
            **self._book.state,
            "presence": self._presence,
        }

    def step(self, records: Records) -> Output:
        seconds = self._resampler.push(records)
        self._presence.reserve(len(self.registry.ids))
        self._presence.reset(self._resampler.heard)
        output = Output(rejected=seconds.rejected)
        self._report(self._score(seconds, output), output)
        return output

    def tick(self, wall_time: float) -> list[Output]:
        """Close the trips of vehicles that have fallen silent, and forget those long gone."""
        slots = self.registry.occupied()
        presence = self._presence.rows
        presence["heard_at"][slots[np.isnan(presence["heard_at"][slots])]] = wall_time
        silent_s = wall_time - presence["heard_at"][slots]
        quiet = slots[(silent_s >= self._settings.trips.silence_s) & ~presence["closed"][slots]]
        gone = slots[silent_s >= self._settings.worker.evict_after_s]
        return [self._close(chosen, final) for chosen, final in ((quiet, False), (gone, True)) if len(chosen)]

    def sign_off(self, vehicle: str) -> Output:
        """Close a vehicle's trip now, as silence would."""
        slot = self.registry.slot_of.get(vehicle)
        return Output() if slot is None else self._close(np.array([slot]), final=False)

    def finish(self) -> Output:
        """The end of the input: settle everything, and forget every vehicle."""
        return self._close(self.registry.occupied(), final=True)

    def use(self, lineup: Lineup) -> None:
        """Score with other bundles from here on. Trips carry on."""
        before = self.model_ids()
        self.lineup = lineup
        self.note_models(before)

    def model_ids(self) -> Array:
        return self.lineup.model_ids(self.registry.ids)

    def note_models(self, before: Array) -> None:
        changed = np.flatnonzero(before != self.model_ids())
        self._adapter.restart(changed)
        self._examiner.restart(changed)

    def _close(self, slots: Array, final: bool) -> Output:
        seconds = self._resampler.flush(slots, final=final)
        output = Output(rejected=seconds.rejected)
        self._report([*self._score(seconds, output), self._book.close(slots, final=final)], output)
        self._presence.rows["closed"][slots] = True
        if final:
            for table in self.state.values():
                if isinstance(table, VehicleTable):
                    table.reset(slots)
            self._ids.forget(slots)
            self.registry.release(slots)
        return output

    def _score(self, seconds: Seconds, output: Output) -> list[News]:
        if not len(seconds.rows):
            return []
        frame = self._aligner.align(seconds.rows)
        if self._on_frame:
            self._on_frame(frame)
        vehicles = self.registry.ids[frame.slot]
        prediction = self.lineup.predict(frame, vehicles)
        # Rounded to the watt before they are summed, so that a reader's sum of the rows gives the totals.
        kw = {name: prediction[f"{name}_kw"].round(3) for name in MODELS}
        phase = self.registry.phases[frame.slot]
        adapted = self._adapter.adapt(frame, phase, kw["predicted"], prediction)
        kw |= {name: values.round(3) for name, values in adapted.items()} | {"measured": frame["power_kw"].round(6)}
        flags = prediction["flags"] | np.isnan(kw["measured"]) * Flag.no_power.value | frame.late * Flag.late.value
        flags |= _SOURCE_FLAGS[frame["energy_source"].astype(np.int64)]
        readings, news = self._book.assign(frame, phase, kw, flags, prediction, vehicles)

        models = self.lineup.model_ids(vehicles)
        mode = np.where(frame["on_charge"] > 0, CHARGING, prediction["mode"])
        power = {
            "vehicle_id": vehicles,
            "time": as_times(frame.time),
            "dt_s": frame.dt,
            "trip_id": self._ids.ids(readings, self.registry.ids),
            "mode": _MODES[mode],
            **{f"{name}_kw": values for name, values in kw.items()},
            "grade": prediction["grade"].round(4),
            "speed_kmh": (frame["speed_ms"] * 3.6).round(2),
            **{name: frame[name].round(6) for name in ("latitude", "longitude")},
            "flags": _flag_texts(flags),
            "model": models,
            # For the report. They are not published.
            "slot": frame.slot,
            "mode_code": mode,
            "flag_bits": flags,
        }
        output.add("power", power)
        output.features = prediction.columns
        self._examine(frame, prediction, power, output)
        return [news]

    def _examine(self, frame: Frame, prediction: Prediction, power: Columns, output: Output) -> None:
        stretches = self._examiner.examine(frame, prediction.columns | power | {"speed_ms": frame["speed_ms"]})
        if not len(rows := stretches["row"]):
            return
        calibrated = self.lineup.calibrations[prediction["stage"][rows]]
        usual_kw = calibrated["usual_kw"]
        shares = as_shares(stretches, usual_kw).round(5)
        output.summaries["stretches"] = {
            "time": frame.time[rows],
            **{name: power[name][rows] for name in ("vehicle_id", "model")},
            **{name: known(shares[:, index]) for index, name in enumerate(SYMPTOMS)},
            **{f"{name}_noise": calibrated["symptom_noise"][:, index].round(5) for index, name in enumerate(SYMPTOMS)},
            "standing_load": known(
                np.where(np.isnan(prediction["pull"][rows]), stretches["standing_kw"] / usual_kw, np.nan)
            ),
            "frozen": stretches["frozen"],
            "usual_kw": usual_kw.round(3),
        }

    def _report(self, news: list[News], output: Output) -> None:
        if not any(len(part.ledgers) for part in news):
            return
        segments = news[0].segments if len(news) == 1 else np.concatenate([part.segments for part in news])
        ledgers = news[0].ledgers if len(news) == 1 else np.concatenate([part.ledgers for part in news])
        columns = segment_columns(segments, self.registry.ids, self.labels)
        columns |= {
            "flags": _flag_texts(segments["flags"]),
            "model": self.lineup.model_ids(columns["vehicle_id"]),
        }
        is_trip = segments["kind"] == TRIP
        output.add("trips", {name: column[is_trip] for name, column in columns.items()})
        output.add("stops", {name: column[~is_trip] for name, column in columns.items()})
        status = status_columns(ledgers, self.registry.ids, self.labels)
        output.summaries["statuses"] = status | {"model": self.lineup.model_ids(status["vehicle_id"])}


def _flag_texts(flags: Array) -> Array:
    present = np.flatnonzero(np.bincount(flags))
    texts = np.empty(present.max(initial=0) + 1, object)
    texts[present] = [flag_names(bits) for bits in present.tolist()]
    return texts[flags]

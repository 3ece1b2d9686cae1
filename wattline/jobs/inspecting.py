"""Auditing recordings before anything else is set up."""

import json
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from wattline.config import Layout, Settings
from wattline.drift.residual_windows import LONGEST_STEP_S
from wattline.errors import WattlineError
from wattline.features import audit
from wattline.features.alignment import Aligner
from wattline.io.tables import Table, format_of
from wattline.io.times import as_stamp
from wattline.jobs.progress import QUIET, Progress
from wattline.jobs.record_checks import record_problems
from wattline.producers import canbus
from wattline.producers.drafting import draft_mapping
from wattline.producers.files import Recordings
from wattline.producers.layouts import UnknownLayoutError, encoding_advice
from wattline.producers.shared_times import SharedTimes
from wattline.producers.vocabulary import is_chinese
from wattline.schemas.rejections import Rejection
from wattline.telemetry.records import Records
from wattline.telemetry.resampling import Resampler, Seconds
from wattline.telemetry.signals import NAMES, WIDTH

_LISTED = 100
"""Of vehicles, files and problems. Chosen to keep the answer readable. The totals cover them all."""
_PRESENT = 0.2
"""The share of the time that a signal must cover to count as present. It is a judgement, and was not fitted."""


def inspect(sources: Any, settings: Settings, progress: Progress = QUIET) -> dict[str, Any]:
    """Audit recordings.

    Args:
        sources: Paths or DataFrames, or a list of them.
        settings: Say how they are written.
        progress: Told how far it has got.

    Returns:
        What `wattline inspect --json` prints. For a layout that is not known: `problems`, a draft `mapping` and,
        if the recordings can be read with that, the same findings under `trial`.
    """
    paths = [
        Path(one)
        for one in (sources if isinstance(sources, list | tuple) else [sources])
        if isinstance(one, str | Path)
    ]
    if (
        settings.layout.dbc
        and not settings.layout.signals
        and any(format_of(path) in canbus.SUFFIXES for path in paths)
    ):
        return {"problems": ["The DBC's signals are not mapped yet."], "mapping": _can_mapping(settings)}
    try:
        recordings = Recordings(sources, settings)
    except UnknownLayoutError as error:
        return _drafted(sources, settings, error, progress)
    return _audited(recordings, settings, progress)


def _audited(recordings: Recordings, settings: Settings, progress: Progress) -> dict[str, Any]:
    inspection = _Inspection(settings)
    inspection.read(progress.follow("Reading", recordings.by_vehicle()))
    inspection.resampler.quality.check_some_used(recordings.title, inspection.first_rejections)
    files = [one.describe() for one in recordings.members]
    findings = inspection.findings(sum(one["clock_jumps"] for one in files))
    return {"file_count": len(files), "files": files[:_LISTED], **findings}


def _drafted(sources: Any, settings: Settings, error: UnknownLayoutError, progress: Progress) -> dict[str, Any]:
    """A mapping for the tables in `error`, and what came of trying it."""
    tables, layout = error.tables, settings.layout
    if encoding_advice(tables[0].header):
        tables, layout = _decoded(sources, settings)
    mapping = draft_mapping(tables, layout)
    drafted = settings.model_copy(update={"layout": Layout(**tomllib.loads(mapping)["layout"])})
    try:
        trial = _audited(Recordings(sources, drafted), drafted, progress)
    except WattlineError as failure:
        return {"problems": [error.fault, f"With this mapping: {failure}"], "mapping": mapping}
    problems = [f"With this mapping: {problem}" for problem in trial["problems"]]
    return {"problems": [error.fault, *problems], "mapping": mapping, "trial": trial}


def _decoded(sources: Any, settings: Settings) -> tuple[list[Table], Layout]:
    """The tables that are still unknown in the encoding of Chinese Windows if that suits, or else in Western's."""
    for encoding in ("gb18030", "cp1252"):
        other = settings.overriding("layout", encoding=encoding)
        try:
            Recordings(sources, other)
        except UnknownLayoutError as error:
            tables = error.tables
        else:
            return [], other.layout
        if is_chinese(tables[0].header):
            break
    return tables, other.layout


def _can_mapping(settings: Settings) -> str:
    lines = [
        "[layout]",
        f"dbc = {json.dumps([str(path.resolve()) for path in settings.layout.dbc])}",
        "",
        "[layout.signals]",
    ]
    for signal, names in canbus.candidates(settings.layout).items():
        choices = [json.dumps(name) for name in names[:8]] or ['"MESSAGE.SIGNAL"']
        lines += [f"# {signal} = {choice}" for choice in choices]
    return "\n".join(lines)


class _Inspection:
    """The ranges, coverage and gaps of recordings, gathered batch by batch."""

    def __init__(self, settings: Settings) -> None:
        self.resampler, self.first_rejections = Resampler(settings), list[Rejection]()
        self._aligner = Aligner()
        self._low, self._high, self._covered_s = np.full(WIDTH, np.nan), np.full(WIDTH, np.nan), np.zeros(WIDTH)
        self._shared_times = SharedTimes()
        self._steps_s: dict[float, float] = {}
        self._span = [np.inf, -np.inf]

    def read(self, batches: Iterable[Records]) -> None:
        for records in batches:
            self._shared_times.add(records)
            self._add(self.resampler.push(records))
        self._add(self.resampler.flush())

    def _add(self, seconds: Seconds) -> None:
        self.first_rejections += seconds.rejected[: _LISTED - len(self.first_rejections)]
        if not len(rows := seconds.rows):
            return
        frame = self._aligner.align(rows)
        self._low = np.fmin(self._low, np.fmin.reduce(rows["values"]))
        self._high = np.fmax(self._high, np.fmax.reduce(rows["values"]))
        self._covered_s += frame.dt @ np.isfinite(frame.matrix[:, :WIDTH])
        self._span = [min(self._span[0], frame.time.min()), max(self._span[1], frame.time.max() + 1)]
        for step_s, count in zip(*np.unique(frame.dt, return_counts=True), strict=True):
            self._steps_s[float(step_s)] = self._steps_s.get(float(step_s), 0) + step_s * count

    def findings(self, clock_jumps: int) -> dict[str, Any]:
        quality, found = self.resampler.quality, self._aligner.audit()
        sums = found.sums()
        vehicles, counts = self.resampler.slots.ids.tolist(), quality.by_signal()
        coverage = dict(zip(NAMES, (self._covered_s / sums["covered_s"]).tolist(), strict=True))
        most_values = max(sum(own.values()) for own in counts.values())
        step_s = max(self._steps_s, key=self._steps_s.__getitem__)
        problems = (
            self._shared_times.problems() + record_problems(quality, self.first_rejections) + audit.problems(sums)
        )
        if not problems:
            problems = [f"{vehicle}: {one}" for vehicle, own in found.suspects(vehicles).items() for one in own]
        return {
            "vehicle_count": len(vehicles),
            "vehicles": {name: _gaps(found.sums(slot)) for slot, name in enumerate(vehicles[:_LISTED])},
            "start": as_stamp(self._span[0]),
            "end": as_stamp(self._span[1]),
            "step_s": step_s if step_s > 1 else round(sums["covered_s"] / most_values, 4),
            "records": {name: value for name, value in quality.as_dict().items() if name != "signals"},
            "signals": {
                name: {
                    "coverage": round(coverage[name], 4),
                    "min": _plain(self._low[column]),
                    "max": _plain(self._high[column]),
                    **counts[name],
                }
                for column, name in enumerate(NAMES)
                if name in counts
            },
            **_gaps(sums),
            "clock_jumps": clock_jumps + quality.rejected["wild_time"] + quality.rejected["future_time"],
            "checks": audit.verdicts(sums),
            "supports": _supports({name for name, share in coverage.items() if share >= _PRESENT}, step_s),
            "problems": problems[:_LISTED],
        }


def _plain(value: float) -> float | None:
    return None if np.isnan(value) else round(float(value), 6)


def _gaps(sums: dict[str, float]) -> dict[str, Any]:
    km = sums["gap_km"] + sums["odometer_km"]
    return {
        "hours": round(sums["covered_s"] / 3600, 3),
        "gaps": int(sums["gaps"]),
        "gap_hours": round(sums["gap_s"] / 3600, 3),
        "distance_in_gaps_over_a_minute_share": round(sums["long_gap_km"] / km, 3) if km else None,
        "distance_in_all_gaps_share": round(sums["gap_km"] / km, 3) if km else None,
        "charges_in_gaps": int(sums["gap_charges"]),
        "odometer_falls": int(sums["odometer_falls"]),
    }


def _supports(has: set[str], step_s: float) -> dict[str, dict[str, Any]]:
    located, metered = {"latitude", "longitude"} <= has, "power_kw" in has
    moves = located or bool(has & {"speed_kmh", "odometer_km"})
    driven = bool(has & {"motor_torque_nm", "traction_force_n"})
    needs = {
        "measured trip energy": (metered, "power, voltage and current, or an energy counter"),
        "estimated trip energy": (metered or moves or "soc_pct" in has, "SOC, or a sign of motion"),
        "distance": (moves, "speed, an odometer or positions"),
        "a model of road load": (metered and moves, "measured power, and speed"),
        "a model of torque": (metered and driven, "measured power, and torque or traction force"),
        "grade": (located or "altitude_m" in has, "positions or altitude"),
        "drift alarms": (
            metered and moves and step_s <= LONGEST_STEP_S,
            "measured power and speed, at least every 2 s",
        ),
        "SOC in charging requests": ("soc_pct" in has, "SOC"),
        "battery capacity": (metered and "soc_pct" in has, "measured power and SOC"),
        "recovering gaps": (bool(has & {"odometer_km", "soc_pct"}), "an odometer or SOC"),
    }
    return {use: {"supported": is_met, "needs": what} for use, (is_met, what) in needs.items()}

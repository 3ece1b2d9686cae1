"""What the commands on recordings, requests and timetables print when they are done."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich.console import RenderableType
from rich.table import Table

from wattline.cli.terminal import printable, table
from wattline.models.bundle import Bundle
from wattline.web.wording import INPUT_TITLES, MODEL_TITLES, REASON_TITLES, STUDY_TITLES, local_time, number

if TYPE_CHECKING:
    from wattline.sinks.replay_summary import ReplaySummary

_ROWS_SHOWN = 12
"""Of any one table, chosen to fit a screen."""


def trained(bundle: Bundle, out: Path) -> Iterator[RenderableType]:
    """The validation errors of `bundle`, and that it was saved in `out`."""
    manifest = bundle.manifest
    titles = {name: title for name, title in MODEL_TITLES.items() if name != "adapted"}
    rows = ([stage, *(number(scores[name], 2) for name in titles)] for stage, scores in manifest.validation.items())
    yield table("Validation RMSE, kW", ["Driven by", *titles.values()], rows)
    if manifest.stages[0].features and not manifest.stages[0].on_physics and manifest.recipe == "default":
        yield "Trees alone did better than physics with trees on top, and are used."
    if manifest.stages[0].gearing is None:
        yield "Drag is not judged, since that needs torque or traction force."
    if "ambient_temp_c" not in manifest.inputs.typical:
        yield "With no ambient temperature, a lone bus's load is not judged until it has about doubled."
    yield f"Trained on {manifest.rows:,} readings. Saved bundle {bundle.id} to {out}"


def accuracy(summary: dict[str, Any]) -> Iterator[RenderableType]:
    """Each model's error in a replay's `summary`, or nothing if no power was measured."""
    scores = summary["accuracy"]
    if not scores["models"]:
        return
    which = "unseen readings" if scores["data"] == "unseen" else "readings SEEN IN TRAINING"
    digits = {"rmse_kw": 2, "mae_kw": 2, "bias_kw": 2, "r2": 4}
    rows = (
        [title, *(number(scores["models"][name][score], places) for score, places in digits.items())]
        for name, title in MODEL_TITLES.items()
    )
    yield table(f"Power on {scores['readings']:,} {which}", ["Model", "RMSE kW", "MAE kW", "Bias kW", "R2"], rows)
    if scores["trips"]["count"]:
        trips = scores["trips"]
        yield f"Trip energy is off by {trips['predicted_error_pct']:.1f}% on average, over {trips['count']} trip(s)."


def evaluated(result: dict[str, Any], out: Path | None) -> Iterator[RenderableType]:
    """The lines and tables for an evaluation's `result`, which was saved in `out` if that is given."""
    study, digits = result["study"], {"rmse": 2, "mae": 2, "mape_pct": 0, "r2": 4}
    rows = (
        [
            STUDY_TITLES[name],
            *(number(scores[score], places) for score, places in digits.items()),
            number(study["trip_error_pct"].get(name), 1),
        ]
        for name, scores in study["test"]["models"].items()
    )
    title = f"Power on {study['test']['readings']:,} test readings"
    yield table(title, ["Model", "RMSE kW", "MAE kW", "MAPE %", "R2", "Trips %"], rows)
    if result["accuracy"]["data"] != "unseen":
        yield "The bundle was TRAINED ON THIS DATA, so its figures flatter it."
    yield f"The 95% interval held {result['accuracy']['interval_coverage']:.1%} of readings."
    if out:
        yield f"Report: {out / 'evaluation.html'}"


def explained(result: dict[str, Any], out: Path | None) -> Iterator[RenderableType]:
    """The lines and tables for an explanation's `result`, which was saved in `out` if that is given."""
    second = result["second"]
    rows = (
        [INPUT_TITLES[name], number(kw, 2), number(second["shap_kw"][name], 2)]
        for name, kw in result["importance_kw"].items()
    )
    yield table("SHAP values, kW", ["Input", "Mean size", f"{second['vehicle_id']} at {second['time']}"], rows)
    for trip in result["trips"]:
        largest = sorted(trip["reasons_kwh"].items(), key=lambda reason: -abs(reason[1]))[:3]
        reasons = ", ".join(
            f"{REASON_TITLES[name].lower()} {kwh:+.2f} +/- {trip['uncertainty_kwh'][name]:.2f}" for name, kwh in largest
        )
        against = f" against {trip['usual_kwh']:.2f} at the rate of {trip['reference_trips']} other trip(s); {reasons}"
        ending = against if trip["reference_trips"] else ", with no other trip to compare it with."
        yield f"{printable(trip['trip_id'])}: {trip['measured_kwh']:.2f} kWh{ending}"
    if out:
        yield f"Report: {out / 'explanation.html'}"


def record_counts(records: dict[str, Any]) -> str:
    """A sentence on how many records were used, duplicated and rejected, from a summary's `records`."""
    rejected = ", ".join(f"{count:,} {reason}" for reason, count in records["rejected"].items())
    masked = sum(sum(counts.values()) - counts["good"] for counts in records["signals"].values())
    return (
        f"Records: {records['used']:,} used, {records['duplicates']:,} duplicates, "
        f"{'rejected: ' + rejected if rejected else 'none rejected'}; {masked:,} values masked."
    )


def _requests(overview: "ReplaySummary") -> Table:
    requests = sorted(overview.requests.values(), key=lambda request: -request.shortfall_kwh)
    rows = [
        [
            request.vehicle_id,
            local_time(request.next_departure, overview.zone) if request.next_departure else "-",
            number(request.soc_pct),
            number(request.arrival_soc_lower_pct if request.state == "in_service" else None),
            number(request.min_target_soc_pct),
            number(request.battery_kwh),
            number(request.shortfall_kwh or None),
        ]
        for request in requests[:_ROWS_SHOWN]
    ]
    rows += [[f"{len(requests) - _ROWS_SHOWN:,} more"]] * (len(requests) > _ROWS_SHOWN)
    figures = ["SOC\n%", "Back with\n%", "Target\n%", "Needs\nkWh", "Under reserve\nkWh"]
    return table("Charging requests", ["Vehicle", "Leaves", *figures], rows, text_columns=2)


def backtested(summary: dict[str, Any], out: Path | None) -> Iterator[RenderableType]:
    """The errors in a back-test's `summary`. `out` is the file written, if any."""
    titles = {
        "forecast": "Forecast, from each trip's actual duration and temperature",
        "day_ahead": "Forecast, from the route's usual speed and the day before",
        "baseline": "A fixed kWh/km",
        "recent_rate": "The last ten trips' kWh/km",
        "least_squares": "Least squares on km, hours, and hours of cold and of heat",
    }
    rows = ([title, number(summary[f"{name}_error_pct"], 2)] for name, title in titles.items())
    yield table(f"Energy of {summary['trips']:,} trips", [f"Days in {summary['timezone']}", "Mean error %"], rows)
    yield f"The 95% upper bound held for {summary['upper_bound_held_pct']:.1f}% of them."
    if summary["arrival_soc_error_points"] is not None:
        yield f"Arrival SOC is off by {summary['arrival_soc_error_points']:.1f} points on average."
    if out:
        yield f"Wrote {out}"


def scored_nights(summary: dict[str, Any], out: Path | None) -> Iterator[RenderableType]:
    """The scores in the `summary` of a back-test of recordings. `out` is the file written, if any."""
    titles = {
        "state_right": "In service or parked, as it was",
        "need_right": "kWh needed fits its real SOC",
        "feasible_if_managed": "Feasible, where it managed",
        "ready_in_time": "Asked for in time, from 04:00",
        "within_bound": "Next day within the bound",
    }
    checks = summary["checks"]
    rows = [
        [title, *("{right} of {of}".format(**own[name]) for own in checks.values())] for name, title in titles.items()
    ]
    rows.append(["Points of SOC to spare", *(number(own["spare_soc_points"]) for own in checks.values())])
    yield table(f"Requests on {summary['nights']:,} bus-nights", [summary["timezone"], *checks], rows)
    if out:
        yield f"Wrote {out}"


def planned(
    blocks: list[dict[str, Any]],
    depots: list[dict[str, Any]],
    temp_c: float,
    health_pct: float,
    zone: str,
    written: Path | None,
) -> Iterator[RenderableType]:
    """The failing `blocks` at `temp_c` and `health_pct`, or the worst, in `zone`; the `depots`; any `written` file."""
    failing = [block for block in blocks if not block["feasible"]]
    figures = {
        "distance_km": "km",
        "capacity_kwh": "Battery\nkWh",
        "battery_needed_kwh": "Needed, new\nkWh",
        "lowest_soc_pct": "Lowest\nSOC %",
        "shortfall_kwh": "Under reserve\nkWh",
    }
    rows = (
        [
            " on ".join(filter(None, (block["vehicle_id"], block["block_id"]))),
            local_time(block["departure"], zone)[-5:],
            *(number(block[name]) for name in figures),
        ]
        for block in failing or blocks[:_ROWS_SHOWN]
    )
    if blocks:
        title = f"{len(failing)} of {len(blocks)} blocks fail at {temp_c:g} C with batteries at {health_pct:g}%"
        title += f"; times in {zone}"
        yield table(title, ["Block", "Leaves", *figures.values()], rows, text_columns=2)
    for depot in depots:
        yield (
            f"{depot['depot'] or 'The depot'} on {depot['day']}: {depot['blocks']} block(s) take {depot['buses']} "
            f"battery bus(es), against {depot['buses_of_unlimited_range']} of unlimited range, and "
            f"{depot['grid_kwh']:,.0f} kWh from the grid at a peak of {depot['peak_kw']:,.0f} kW."
        )
        if depot["not_recharged_kwh"]:
            yield f"The night is too short for {depot['not_recharged_kwh']:,.0f} kWh of that. Raise max_charge_kw."
        if depot["impossible_blocks"]:
            yield f"That leaves out {len(depot['impossible_blocks'])} block(s) that no relay of these buses could run."
    if any(block["extrapolated"] for block in blocks):
        yield "No past trips reach to this temperature, or to some blocks' speeds, so these figures are estimates."
    if any(block["capacity_source"] == "assumed" for block in blocks):
        yield "Some batteries' capacity is assumed. Give --capacity, or capacity_kwh in fleet.vehicles."
    if written:
        yield f"Wrote {written}"


def replayed(overview: "ReplaySummary", summary: dict[str, Any], out: Path, subject: str) -> Iterator[RenderableType]:
    """The trips, accuracy and requests of a replay of `subject`, whose files are in `out`."""
    columns = {"distance_km": 1, "energy_kwh": 2, "uncertainty_kwh": 2, "estimated_kwh": 2}
    trips = overview.segments("trip")
    rows = [
        [
            trip.vehicle_id,
            local_time(trip.start, overview.zone),
            *(number(getattr(trip, name), places) for name, places in columns.items()),
        ]
        for trip in trips[:_ROWS_SHOWN]
    ]
    if len(trips) > _ROWS_SHOWN:
        rows.append([f"{len(trips) - _ROWS_SHOWN:,} more"])
    for name in ("trips", "shunting", "unobserved", "idle", "charging"):
        if summary[name]["count"]:
            totals = [number(summary[name][column], places) for column, places in columns.items()]
            rows.append([f"All {name}", "", *totals])
    header = ["Vehicle", "Start", "km", "Energy", "+/-", "In gaps"]
    yield table(f"{subject}: energy in kWh, times in {overview.zone}", header, rows, text_columns=2)
    yield from accuracy(summary)
    yield _requests(overview)
    yield record_counts(summary["records"])
    if unjudged := summary["drift_not_judged"]:
        yield f"Drift is not judged for {len(unjudged):,} vehicle(s). It needs measured power and speed every 2 s."
    yield f"Alerts: {summary['alerts']}. Drift alarms: {summary['drift_alarms']}. Report: {out / 'report.html'}"

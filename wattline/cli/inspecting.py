"""The command that audits recordings."""

from collections.abc import Iterator
from textwrap import shorten
from typing import TYPE_CHECKING, Any

from wattline.cli.options import Config, Dbc, Files, Json

if TYPE_CHECKING:
    from rich.console import RenderableType

_LISTED_LINES, _LONGEST_LIST = 10, 400
"""Chosen to keep the answer to about a screen."""


def inspect(files: Files, dbc: Dbc = None, config: Config = None, json: Json = False) -> None:
    """Say what recordings hold, and what is wrong with them."""
    from wattline.cli import terminal
    from wattline.config import load_settings
    from wattline.jobs import inspecting

    with terminal.ProgressBars() as progress:
        found = inspecting.inspect(files, load_settings(config).overriding("layout", dbc=dbc), progress)
    terminal.show(found, json, lambda: _describe(found))


def _describe(found: dict[str, Any]) -> Iterator["RenderableType"]:
    from wattline.cli.terminal import printable, table
    from wattline.web.wording import number

    if "mapping" in found:
        yield from (f"# {printable(line)}" for line in _on_draft(found))
        yield found["mapping"]
        return
    yield from _overview(found)
    yield ""
    masks = {"Sentinels": ["sentinel", "zero_position"], "Other bad": ["impossible", "unreadable"]}
    rows = (
        [
            name,
            f"{one['coverage']:.0%}",
            *(f"{one[end]:.6g}" if one[end] is not None and name != "route_id" else "-" for end in ("min", "max")),
            *(number(sum(map(one.get, kinds))) for kinds in masks.values()),
        ]
        for name, one in found["signals"].items()
    )
    yield table("Signals", ["", "Covers", "Lowest", "Highest", *masks], rows)
    for file in found["files"][:1]:
        if file["unused_columns"]:
            yield f"Not used: {shorten(printable(', '.join(file['unused_columns'])), _LONGEST_LIST)}."
    yield f"Gaps: {found['gaps']:,}, of {found['gap_hours']:,.1f} hours. Clock jumps: {found['clock_jumps']:,}."
    yield from _first_few(list(_in_gaps(found["vehicles"])))

    checks = found["checks"]
    if checks["sign_judged_by"]:
        verdict = "agrees" if checks["discharge_is_positive"] else "DISAGREES"
        yield f"The sign of power {verdict} with {checks['sign_judged_by']}."
    if checks["speed_judged_by"]:
        yield f"Speed adds up to {checks['speed_over_distance']:.0%} of the distance by {checks['speed_judged_by']}."
    for name, key in (("The sign of power", "sign_judged_by"), ("The unit of speed", "speed_judged_by")):
        if not checks[key]:
            yield f"{name} could not be checked."
    lacking = {use: one["needs"] for use, one in found["supports"].items() if not one["supported"]}
    yield f"\nSupports: {', '.join(use for use in found['supports'] if use not in lacking) or 'nothing'}."
    yield from (f"For {use}, it would need {needs}." for use, needs in lacking.items())
    yield from _first_few([f"PROBLEM: {printable(problem)}" for problem in found["problems"]])


def _overview(found: dict[str, Any]) -> Iterator[str]:
    from wattline.cli.results import record_counts

    layouts = ", ".join(sorted({file["layout"] for file in found["files"]}))
    rate = f"every {found['step_s']:g} s" if found["step_s"] >= 1 else f"{1 / found['step_s']:.3g} times a second"
    yield f"{found['file_count']} file(s), {layouts} layout: {found['vehicle_count']} vehicle(s), reporting {rate}."
    yield f"From {found['start']} to {found['end']}, with {found['hours']:,.1f} hours of data."
    yield record_counts(found["records"] | {"signals": {}}).partition(";")[0] + "."


def _on_draft(found: dict[str, Any]) -> Iterator[str]:
    """Why a mapping is needed, and what came of trying the draft."""
    why, *problems = found["problems"]
    yield f"A mapping is needed. {why}"
    if trial := found.get("trial"):
        yield "The mapping below was tried. Check it, and give it as --config."
        yield from (f"  {line}" for line in _overview(trial))
    else:
        yield "Complete this, and give it as --config."
    yield from _first_few([f"PROBLEM: {problem}" for problem in problems])


def _in_gaps(vehicles: dict[str, dict[str, Any]]) -> Iterator[str]:
    from wattline.cli.terminal import printable

    for vehicle, own in vehicles.items():
        if share := own["distance_in_all_gaps_share"]:
            long = f"{own['distance_in_gaps_over_a_minute_share']:.0%} of its distance inside gaps of over a minute"
            yield f"  {printable(vehicle)} drove {long}, and {share:.0%} inside gaps of any length."
        if own["charges_in_gaps"]:
            yield f"  {printable(vehicle)} charged {own['charges_in_gaps']} time(s) inside gaps."
        if own["odometer_falls"]:
            yield f"  {printable(vehicle)}'s odometer ran backwards {own['odometer_falls']} time(s)."


def _first_few(lines: list[str]) -> list[str]:
    return lines[:_LISTED_LINES] + ["  ... and more, which --json lists."] * (len(lines) > _LISTED_LINES)

"""What `compare`, `predict` and `federate` print."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rich.console import RenderableType

from wattline.arrays import Array
from wattline.cli.terminal import printable, table
from wattline.web.wording import FEDERATED_TITLES, figures, left_out, number

_ROWS_SHOWN = 12
"""Chosen to fit one screen."""
_HEADINGS = {"extrapolated": "beyond", "missing_inputs": "blanks", "p_over_budget": "p over"}


def compared(result: dict[str, Any], out: Path | None) -> Iterator[RenderableType]:
    """The lines and tables for a comparison's `result`, which was saved in `out` if that is given."""
    rows = (
        [
            one["name"],
            *(number(one[name], 3) for name in ("r2", "r2_sd")),
            *(figures(one[name]) for name in ("rmse", "mae")),
            number(one["train_s"], 2),
            number(one["predict_us"], 1),
        ]
        for one in result["learners"]
    )
    header = ["Learner", "R2", "+/-", "RMSE", "MAE", "Train s", "us a row"]
    yield table(printable(f"{result['target']}, from {len(result['inputs'])} input(s)"), header, rows)
    yield f"{result['rows']:,} rows, split {result['split']}, in {len(result['learners'][0]['folds'])} fold(s)."
    yield from map(printable, left_out(result))
    if out:
        yield f"Saved {result['learners'][0]['name']} to {out / 'learner'}. Report: {out / 'comparison.html'}"


def predicted(columns: dict[str, Array], out: Path | None) -> Iterator[RenderableType]:
    """The first rows of a prediction's `columns`, and counts of the doubtful ones. `out` is the file written."""
    count = len(columns["line"])
    cells = (
        [figures(one) if isinstance(one, float) else str(one).lower() for one in own[:_ROWS_SHOWN].tolist()]
        for own in columns.values()
    )
    rows = [*map(list, zip(*cells, strict=True)), *[[f"{count - _ROWS_SHOWN:,} more"]] * (count > _ROWS_SHOWN)]
    yield table(f"{count:,} rows", [_HEADINGS.get(name, name) for name in columns], rows)
    if "at_risk" in columns:
        yield f"At risk of exceeding their budget, or not known to be safe: {columns['at_risk'].sum():,}."
    if beyond := columns["extrapolated"].sum():
        yield f"Outside what the learner was trained on: {beyond:,}."
    if out:
        yield f"Wrote {out}"


def federated(result: dict[str, Any], out: Path | None) -> Iterator[RenderableType]:
    """The lines and tables for a federation's `result`, which was saved in `out` if that is given."""
    rows = (
        [FEDERATED_TITLES[name], figures(scores["rmse"]), figures(scores["mae"]), number(scores["r2"], 4)]
        for name, scores in result["models"].items()
    )
    title = f"{result['task'].capitalize()}, on {len(result['models']['average']['by_client'])} clients' held-out rows"
    yield table(title, ["Model", "RMSE", "MAE", "R2"], rows)
    ending = "converged after" if result["converged"] else "was still improving at"
    yield f"Averaging {ending} {result['rounds']} rounds."
    for one in result["incidents"]:
        yield f"{one['client']} {one['what']}, {one['times']} time(s)."
    if out:
        kept = FEDERATED_TITLES[result["rule"]].lower()
        yield f"Saved the {kept} to {result['saved']}. Report: {out / 'federation.html'}"

"""A table made ready to learn from: its usable rows, the inputs that leak nothing, and an account of the rest."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from wattline.arrays import Array
from wattline.errors import WattlineError
from wattline.models.tabular import screening
from wattline.models.tabular.inputs import SESSION_COLUMNS, TRIP_COLUMNS, InputColumn, Inputs, derive, is_number, take
from wattline.models.tabular.reading import TypedTable
from wattline.models.tabular.total_rows import total_rows

MIN_ROWS = 30
"""Chosen: five folds on the later half then have three test rows each."""
_MIN_COVERAGE = 0.9
"""Chosen: a trip that is less measured than this would teach a learner Wattline's own estimates."""


@dataclass(frozen=True)
class Choice:
    """Which of a table's columns is the target, and which may be inputs."""

    target: str
    inputs: Collection[str] = ()
    """If any are named, they are taken as they are, and no others."""
    without: Collection[str] = ()
    planning: bool = False
    """Only what is known at the start of a row's trip or session."""


@dataclass(frozen=True)
class Dataset:
    """A table's usable rows, as inputs and a target."""

    title: str
    target_name: str
    zone: str
    columns: list[InputColumn]
    inputs: Inputs
    target: Array
    time: Array | None
    """Each row's start in Unix seconds, if the table has a time that orders its rows."""
    lines: Array
    """Each row's line in its file."""
    notes: dict[str, dict[str, str]] = field(default_factory=dict)
    """`columns_left_out` and why; `rows_left_out` and `cells_unreadable`, with how many and where."""

    def __len__(self) -> int:
        return len(self.target)

    def take(self, rows: Array) -> Self:
        """The dataset with only these `rows`."""
        time = None if self.time is None else self.time[rows]
        return replace(
            self, inputs=take(self.inputs, rows), target=self.target[rows], time=time, lines=self.lines[rows]
        )

    @classmethod
    def joined(cls, parts: list[Self]) -> Self:
        """The rows of `parts` that have the same columns, as one dataset with no time."""
        inputs = {name: np.concatenate([part.inputs[name] for part in parts]) for name in parts[0].inputs}
        target, lines = (np.concatenate(own) for own in zip(*((one.target, one.lines) for one in parts), strict=True))
        return replace(parts[0], inputs=inputs, target=target, time=None, lines=lines)

    def only(self, names: Collection[str], reason: str) -> Self:
        """The dataset with only the columns in `names`. The others are noted as left out for this `reason`."""
        columns = [column for column in self.columns if column.name in names]
        inputs = {name: self.inputs[name] for column in columns for name in column.inputs}
        left_out = self.notes["columns_left_out"] | {one.name: reason for one in self.columns if one not in columns}
        return replace(self, columns=columns, inputs=inputs, notes=self.notes | {"columns_left_out": left_out})

    def ranks(self, seed: int = 0) -> Array:
        """Each row's place by time, or else in a random order from `seed`.

        Rows that must stay on one side of a split, because they have one time or are repeats, share a rank.
        """
        if self.time is not None:
            return np.unique(self.time, return_inverse=True)[1]
        columns = [*self.inputs.values(), self.target]
        codes = [np.unique(one if is_number(one) else one.astype(str), return_inverse=True)[1] for one in columns]
        group = np.unique(codes, axis=1, return_inverse=True)[1].ravel()
        return np.random.default_rng(seed).permutation(group.max() + 1)[group]

    def cut(self, shares: Collection[float]) -> list[Array]:
        """The indices of its rows in order of rank, in parts that end at about these `shares`, and a last one."""
        ranks = self.ranks()
        order = np.argsort(ranks, kind="stable")
        ends = np.searchsorted(ranks[order], ranks[order][[int(share * len(order)) for share in shares]])
        parts = np.split(order, ends)
        if min(map(len, parts)) < 2:
            alike = "are alike" if self.time is None else "have one time"
            raise WattlineError(
                f"{self.title}: too many of its rows {alike}, or it has too few, for {len(parts)} parts."
            )
        return parts


def dataset_of(table: TypedTable, choice: Choice) -> Dataset:
    """The dataset that a `choice` of columns makes of a `table`.

    One that cannot be learnt from raises `WattlineError`.
    """
    name = table.spelling(choice.target)
    target = _target(table, name)
    left_out = _excluded(table, name, choice)
    columns, values, unreadable = [], {}, {}
    for one in table.names:
        kind = table.kind(one)
        # A time that is no input still orders the rows.
        if one != name and (one not in left_out or kind == "time"):
            if kind == "number" and screening.is_label(one):
                kind = "number" if np.any(np.nan_to_num(table.read(one, kind), posinf=0) % 1) else "category"
            columns.append(InputColumn(one, kind))
            values[one] = table.read(one, kind)
            if is_number(values[one]) and (faulty := np.isinf(values[one])).any():
                unreadable[one], values[one] = _count(table.lines[faulty]), np.where(faulty, np.nan, values[one])

    times = {column.name: values[column.name] for column in columns if column.kind == "time"}
    start = _start(times)
    left_out |= dict.fromkeys([] if start else times, "a time that is mostly blank, or hardly varies")
    columns = [
        InputColumn(one.name, "time", start) if one.name in times and one.name != start else one for one in columns
    ]
    columns = [column for column in columns if column.name not in left_out]
    usable, rows_left_out = _usable(table, target, values[start] if start else None)
    values, target = take(values, usable), target[usable]
    _check_target(table.title, name, target, rows_left_out)
    if not choice.inputs and not _own_inputs(table):
        late = [column.name for column in columns if choice.planning and screening.is_known_afterwards(column)]
        left_out |= dict.fromkeys(late, "not known beforehand") | screening.faults(columns, values, target)
    columns = [column for column in columns if column.name not in left_out]
    if not columns:
        reasons = "; ".join(f"{one} is {fault}" for one, fault in left_out.items()) or "it has no other column"
        raise WattlineError(f"{table.title}: no column is left to learn from: {reasons}. --inputs names some anyway.")
    notes = {"columns_left_out": left_out, "rows_left_out": rows_left_out, "cells_unreadable": unreadable}
    inputs, time = derive(columns, values, table.zone), values[start] if start else None
    return Dataset(table.title, name, table.zone, columns, inputs, target, time, table.lines[usable], notes)


def _target(table: TypedTable, name: str) -> Array:
    kind = table.kind(name)
    if kind not in ("number", "duration"):
        example = next(filter(None, table.read(name, "category")))
        raise WattlineError(
            f"{table.title}: the target {name!r} holds text, such as {example[:40]!r}. It needs numbers."
        )
    return table.read(name, kind)


def _check_target(title: str, name: str, target: Array, rows_left_out: dict[str, str]) -> None:
    if len(target) < MIN_ROWS:
        others = "".join(f" Rows {reason}: {count}." for reason, count in rows_left_out.items())
        raise WattlineError(f"{title}: has {len(target)} usable rows for {name!r}, and needs {MIN_ROWS}.{others}")
    if target.min() == target.max():
        raise WattlineError(
            f"{title}: the target {name!r} is {target[0]:g} in every row, so there is nothing to learn."
        )


def _own_inputs(table: TypedTable) -> tuple[str, ...]:
    """For one of Wattline's own tables, the columns that are known beforehand. For any other table, none."""
    if table.has("trip_id", "superseded_by", "traction_kwh"):
        return TRIP_COLUMNS
    return SESSION_COLUMNS if table.has("session_id", "charged_kwh", "estimated_kwh") else ()


def _excluded(table: TypedTable, target: str, choice: Choice) -> dict[str, str]:
    wanted, reason = list(map(table.spelling, choice.inputs)), "not asked for"
    if not wanted and (own := _own_inputs(table)):
        wanted, reason = [table.spelling(name) for name in own if table.has(name)], "not known beforehand"
    excluded = {name: reason for name in table.names if wanted and name not in (*wanted, target)}
    return excluded | dict.fromkeys(map(table.spelling, choice.without), "not asked for")


def _start(times: dict[str, Array]) -> str | None:
    """The earliest of the times that can put the rows in order."""
    known = {name: own[np.isfinite(own)] for name, own in times.items()}
    steps = {name: len(np.unique(own)) for name, own in known.items() if len(own) > len(times[name]) / 2}
    # The day on which each bus was built is earlier still, and has far fewer values.
    fit = [name for name, count in steps.items() if count > max(2, max(steps.values()) / 2)]
    return min(fit, key=lambda name: np.nanmedian(times[name] - times[fit[0]]), default=None)


def _usable(table: TypedTable, target: Array, time: Array | None) -> tuple[Array, dict[str, str]]:
    faults = {"with no readable target": ~np.isfinite(target)}
    if len(target) > MIN_ROWS:
        categories = (table.read(name, "category") for name in table.names if table.kind(name) in ("category", "time"))
        faults["with the total of the others"] = total_rows(target, categories)
    if time is not None:
        faults["with no readable time"] = np.isnan(time)
    if _own_inputs(table) is TRIP_COLUMNS:
        faults["merged into another"] = table.read("superseded_by", "category") != ""
        faults[f"less than {_MIN_COVERAGE:.0%} measured"] = table.read("coverage", "number") < _MIN_COVERAGE
    elif _own_inputs(table):
        faults["inside a gap"] = np.isnan(table.read("mean_kw", "number"))
    usable, counts = np.ones(len(target), bool), {}
    if table.broken:
        counts["with the wrong number of cells"] = _count(np.array([line for line, _ in table.broken]))
    for reason, faulty in faults.items():
        if (usable & faulty).any():
            counts[reason] = _count(table.lines[usable & faulty])
        usable &= ~faulty
    return usable, counts


def _count(lines: Array) -> str:
    return f"{len(lines):,}, first on line {lines[0]}"

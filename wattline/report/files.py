"""Where output may go, and how JSON and CSV are written there."""

import csv
import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec

from wattline.errors import WattlineError


def check_folder(out: Path) -> None:
    if out.exists() and not out.is_dir():
        raise WattlineError(f"{out}: is a file, and --out needs a folder.")


def check_apart(inputs: list[Path | None], *outputs: Path | None) -> None:
    for output in outputs:
        if output and output.resolve() in {path.resolve() for path in inputs if path}:
            raise WattlineError(f"{output}: is one of the inputs, and would be overwritten. Choose another name.")


def as_json(value: Any) -> bytes:
    return msgspec.json.format(msgspec.json.encode(value))


def write_csv(path: Path, header: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(header)
        writer.writerows(map(_cell, row) for row in rows)


def from_cell(text: str) -> str | None:
    return text[1:] if text.startswith("'") and _is_formula(text[1:]) else text or None


def _is_formula(text: str) -> bool:
    return text.lstrip().startswith(("=", "+", "-", "@"))


def _cell(value: object) -> object:
    if isinstance(value, str) and _is_formula(value):
        return "'" + value  # A spreadsheet would run it as a formula.
    if isinstance(value, bool):
        return str(value).lower()
    return None if isinstance(value, float) and math.isnan(value) else value

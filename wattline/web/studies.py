"""The pages and JSON files of `evaluate`, `explain`, `compare` and `federate`."""

from pathlib import Path
from typing import Any

import pandas as pd

from wattline.arrays import Array
from wattline.io.writing import Destination, InputFiles, as_json
from wattline.state import migrations
from wattline.web import evaluation_figures, explanation_figures, table_figures
from wattline.web.page import render
from wattline.web.plotting import Figure
from wattline.web.wording import FEDERATED_TITLES, INPUT_TITLES, REASON_TITLES, STUDY_TITLES


def destination(out: Path, study: str, inputs: InputFiles = ()) -> Destination:
    """The folder `out`, once it is known that the page and JSON file of `study`, such as `evaluation`, may go there."""
    found = Destination(out, study, inputs)
    found.check([f"{study}.html", f"{study}.json"])
    return found


def write_evaluation(folder: Path, result: dict[str, Any], test: pd.DataFrame, subject: str) -> None:
    """Write in `folder` the evaluation `result` of `subject`, with plots of its `test` readings."""
    _write(folder / "evaluation", result, evaluation_figures.figures(result["study"], test), subject, STUDY_TITLES)


def write_explanation(folder: Path, result: dict[str, Any], subject: str, zone: str) -> None:
    """Write in `folder` the explanation `result` of `subject`, with times in `zone`."""
    _write(
        folder / "explanation", result, explanation_figures.figures(result), subject, INPUT_TITLES | REASON_TITLES, zone
    )


def write_comparison(
    folder: Path, result: dict[str, Any], maps: dict[str, Any], actual: Array, predicted: Array, subject: str
) -> None:
    """Write in `folder` the comparison `result` of `subject`, with `maps` of its rows and the winner's errors."""
    _write(
        folder / "comparison", result, table_figures.comparison(result, maps, actual, predicted), Path(subject).name, {}
    )


def write_federation(folder: Path, result: dict[str, Any]) -> None:
    """Write in `folder` a federation's `result`."""
    _write(
        folder / "federation", result, table_figures.federation(result), f"Federated {result['task']}", FEDERATED_TITLES
    )


def _write(
    stem: Path,
    result: dict[str, Any],
    plots: dict[str, Figure],
    subject: str,
    titles: dict[str, str],
    zone: str = "UTC",
) -> None:
    page = render(f"{stem.name}.html", plots, zone, result=result, subject=subject, titles=titles)
    stem.with_suffix(".html").write_text(page, encoding="utf-8")
    stem.with_suffix(".json").write_bytes(as_json({"format": migrations.OUTPUTS.version} | result))

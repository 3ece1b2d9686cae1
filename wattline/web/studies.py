"""The pages and JSON files of `evaluate`, `explain`, `compare` and `federate`."""

from pathlib import Path
from typing import Any

import pandas as pd

from wattline.arrays import Array
from wattline.io.writing import as_json
from wattline.state import migrations
from wattline.web import evaluation_figures, explanation_figures, table_figures
from wattline.web.page import render
from wattline.web.plotting import Figure
from wattline.web.wording import FEDERATED_TITLES, INPUT_TITLES, REASON_TITLES, STUDY_TITLES


def write_evaluation(out: Path, result: dict[str, Any], test: pd.DataFrame, subject: str) -> None:
    _write(out / "evaluation", result, evaluation_figures.figures(result["study"], test), subject, STUDY_TITLES)


def write_explanation(out: Path, result: dict[str, Any], subject: str) -> None:
    _write(out / "explanation", result, explanation_figures.figures(result), subject, INPUT_TITLES | REASON_TITLES)


def write_comparison(
    out: Path, result: dict[str, Any], maps: dict[str, Any], actual: Array, predicted: Array, subject: str
) -> None:
    _write(
        out / "comparison", result, table_figures.comparison(result, maps, actual, predicted), Path(subject).name, {}
    )


def write_federation(out: Path, result: dict[str, Any]) -> None:
    _write(
        out / "federation", result, table_figures.federation(result), f"Federated {result['task']}", FEDERATED_TITLES
    )


def _write(stem: Path, result: dict[str, Any], plots: dict[str, Figure], subject: str, titles: dict[str, str]) -> None:
    page = render(f"{stem.name}.html", plots, result=result, subject=subject, titles=titles)
    stem.parent.mkdir(parents=True, exist_ok=True)
    stem.with_suffix(".html").write_text(page, encoding="utf-8")
    stem.with_suffix(".json").write_bytes(as_json({"format": migrations.OUTPUTS.version} | result))

"""The pages and JSON files of `evaluate` and `explain`."""

from pathlib import Path
from typing import Any

import pandas as pd

from wattline.engine.outputs import FORMAT
from wattline.report import evaluation_figures, explanation_figures
from wattline.report.folder import as_json
from wattline.report.page import render
from wattline.report.plotting import Figure
from wattline.report.wording import INPUT_TITLES, REASON_TITLES, STUDY_TITLES


def write_evaluation(out: Path, result: dict[str, Any], test: pd.DataFrame, subject: str) -> None:
    _write(out / "evaluation", result, evaluation_figures.figures(result["study"], test), subject, STUDY_TITLES)


def write_explanation(out: Path, result: dict[str, Any], subject: str) -> None:
    _write(out / "explanation", result, explanation_figures.figures(result), subject, INPUT_TITLES | REASON_TITLES)


def _write(stem: Path, result: dict[str, Any], plots: dict[str, Figure], subject: str, titles: dict[str, str]) -> None:
    page = render(f"{stem.name}.html", plots, result=result, subject=subject, titles=titles)
    stem.parent.mkdir(parents=True, exist_ok=True)
    stem.with_suffix(".html").write_text(page, encoding="utf-8")
    stem.with_suffix(".json").write_bytes(as_json({"format": FORMAT} | result))

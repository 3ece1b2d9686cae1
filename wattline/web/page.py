"""Pages that need no network."""

from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2
import msgspec
from markupsafe import Markup

from wattline.sinks.replay_summary import ReplaySummary
from wattline.web import wording
from wattline.web.figures import figures
from wattline.web.plotting import Figure
from wattline.web.wording import MODEL_TITLES, left_out, local_time, number

_TABLE_ROWS = 200
"""Chosen to keep the page short. The files have every row."""


def render(template: str, plots: dict[str, Figure], zone: str = "UTC", **values: Any) -> str:
    """The HTML of `template` filled with `values`, with `plots` and Plotly inlined, and times shown in `zone`."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("wattline.web", "templates"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters |= {"number": number, "figures": wording.figures, "local": lambda time: local_time(time, zone)}
    return environment.get_template(template).render(
        plots=plots,
        left_out=left_out,
        # With no "<" left in it, no vehicle's name can end the script.
        plots_json=Markup(msgspec.json.encode(plots).decode().replace("<", "\\u003c")),
        plotly=Markup((files("plotly") / "package_data" / "plotly.min.js").read_text(encoding="utf-8")),
        **values,
    )


def write_page(path: Path, overview: ReplaySummary, summary: dict[str, Any], subject: str) -> None:
    """Write at `path` the report on a replay of `subject`, from its `overview` and `summary`."""
    page = render(
        "report.html",
        figures(overview, summary),
        overview.zone,
        subject=subject,
        summary=summary,
        overview=overview,
        trips=overview.segments("trip"),
        titles=MODEL_TITLES,
        most_rows=_TABLE_ROWS,
    )
    path.write_text(page, encoding="utf-8")

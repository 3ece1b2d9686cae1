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


def render(template: str, plots: dict[str, Figure], zone: str = "UTC", **values: Any) -> str:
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


def write_page(path: Path, digest: ReplaySummary, summary: dict[str, Any], subject: str) -> None:
    page = render(
        "report.html",
        figures(digest, summary),
        digest.zone,
        subject=subject,
        summary=summary,
        digest=digest,
        trips=digest.segments("trip"),
        titles=MODEL_TITLES,
        most_rows=_TABLE_ROWS,
    )
    path.write_text(page, encoding="utf-8")

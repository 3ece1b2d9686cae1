"""Pages that need no network."""

from importlib.resources import files
from typing import Any

import jinja2
import msgspec
from markupsafe import Markup

from wattline.web import wording
from wattline.web.plotting import Figure
from wattline.web.wording import left_out, local_time, number


def render(template: str, plots: dict[str, Figure], zone: str = "UTC", **values: Any) -> str:
    """The HTML of `template` filled with `values`, with `plots` and Plotly inlined, and times shown in `zone`."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("wattline.web", "templates"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters |= {
        "number": number,
        "figures": wording.figures,
        "local": lambda time, form: local_time(time, zone, form),
    }
    environment.filters["script"] = _as_script
    return environment.get_template(template).render(
        plots=plots,
        left_out=left_out,
        plotly=Markup((files("plotly") / "package_data" / "plotly.min.js").read_text(encoding="utf-8")),
        **values,
    )


def _as_script(value: Any) -> Markup:
    """With no "<" left in it, no vehicle's name can end the script."""
    return Markup(msgspec.json.encode(value).decode().replace("<", "\\u003c"))

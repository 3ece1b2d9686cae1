"""The look that every plot shares, as Plotly's JSON."""

import html
from typing import Any

import pandas as pd

from wattline.arrays import Array

Figure = dict[str, Any]

INK, TEAL, AMBER, VIOLET, RED, GREY = "#1d2b36", "#0b8a80", "#d98a1f", "#7a5bc7", "#b3261e", "#9aa7b1"
PALETTE = (TEAL, AMBER, VIOLET, "#2f7fc1", RED, "#6b9b2a", INK, "#c7569b", "#8a6a4a", GREY, "#4fc3c8")


def figure(
    data: list[Figure],
    x_title: str,
    y_title: str,
    x: Figure | None = None,
    y: Figure | None = None,
    **layout: Any,
) -> Figure:
    """A plot of the traces in `data`. `x`, `y` and `layout` add to Plotly's settings for the axes and the whole."""

    def axis(title: str, extra: Figure | None) -> Figure:
        look = {"gridcolor": "#e9edf0", "zerolinecolor": "#c5ced5", "automargin": True}
        return look | {"title": {"text": title, "standoff": 8}} | (extra or {})

    look = {
        "font": {"family": "system-ui, sans-serif", "color": INK, "size": 12},
        "margin": {"l": 50, "r": 12, "t": 36, "b": 44},
        "legend": {"orientation": "h", "x": 1, "xanchor": "right", "y": 1.02, "yanchor": "bottom"},
    }
    return {"data": data, "layout": look | {"xaxis": axis(x_title, x), "yaxis": axis(y_title, y)} | layout}


def label(text: str) -> str:
    """`text` escaped for Plotly, which reads tags in it but knows no entity for a quotation mark."""
    return html.escape(text, quote=False)


def rounded(values: Array | pd.Series, digits: int = 1) -> list[float]:
    """`values` as a list, rounded to `digits` places to keep the page small."""
    return values.round(digits).tolist()

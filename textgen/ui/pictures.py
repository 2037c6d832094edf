"""Draw the lab's pictures: charts and grids for plotly, and tokens as chips."""

import html
import textwrap
from collections.abc import Sequence
from typing import Any

from textgen.data.tokenizer import visible
from textgen.lab.question import Chart, Chips, Grid, Label, Series
from textgen.lab.recording import Spread
from textgen.ui.figures import COLOURS, Figure, figure, line, log_axis
from textgen.ui.markup import Html, tag
from textgen.ui.words import Words

_PALE = "rgba(128,128,128,0.08)"
# Cells that score alike must not hide each other.
_MARKERS = {"lstm": {"symbol": "square", "size": 14}, "gru": {"symbol": "diamond", "size": 10}}


def chart(picture: Chart, t: Words) -> Figure:
    axes: dict[str, dict[str, Any]] = {"x": {}, "y": {}}
    traces = [trace for series in picture.series for trace in _traces(series, t)]
    for name in picture.log:
        axes[name] = log_axis([value for trace in traces for value in trace[name]])
    if picture.ticks:
        axes["x"] = {"tickvals": list(range(len(picture.ticks))), "ticktext": _texts(picture.ticks, t, 16)}
    grouped = len({str(series.name) for series in picture.series}) > 1
    return figure(
        traces, t.label(picture.x), t.label(picture.y), xaxis=axes["x"], yaxis=axes["y"],
        barmode="group" if grouped else "overlay", showlegend=grouped,
    )  # fmt: skip


def _traces(series: Series, t: Words) -> list[Figure]:
    """A line's range over the seeds is a band. Points and bars get whiskers."""
    name, colour, y = t.label(series.name), COLOURS[series.colour], series.y
    x = [each if isinstance(each, int | float) else _wrapped(each, t) for each in series.x]
    middle, plain = (y.middle if isinstance(y, Spread) else list(y)), series.style not in ("points", "bars")
    trace = line(name or str(x), x, middle, colour, series.style if plain else "solid")
    if plain and isinstance(y, Spread):
        band = line(f"{name} range", x + x[::-1], y.high + y.low[::-1], colour, width=0)
        look = {"fill": "toself", "fillcolor": colour + "40", "showlegend": False, "hoverinfo": "skip"}
        return [band | look | {"legendgroup": name}, trace | {"legendgroup": name}]
    if plain:
        return [trace]
    trace |= {"text": _texts(series.labels, t), "cliponaxis": False}
    if isinstance(y, Spread):
        up, down = ([abs(a - b) for a, b in zip(end, middle, strict=True)] for end in (y.high, y.low))
        trace["error_y"] = {"array": up, "arrayminus": down, "thickness": 1.5}
    if series.style == "bars":
        inside = {"textposition": "inside", "insidetextanchor": "start"} if isinstance(y, Spread) else {}
        return [trace | {"type": "bar", "marker": {"color": colour}, "textposition": "outside"} | inside]
    look = {
        "marker": _MARKERS.get(series.colour, {"size": 11}),
        "textposition": "bottom left" if series.colour == "gru" else "top right",
        "textfont": {"color": colour},
    }
    return [trace | look | {"mode": "lines+markers+text"}]


def grid(picture: Grid, t: Words) -> Figure:
    trace: Figure = {"type": "heatmap", "z": picture.shades, "xgap": 2, "ygap": 2, "hoverinfo": "z"}
    if picture.labels:
        trace |= {"text": picture.labels, "texttemplate": "%{text}", "showscale": False, "hoverinfo": "skip"}
        trace["colorscale"] = [[0, "#f1f2f6"], [0.9, "#dde1fd"], [1, "#a5b4fc"]]
        trace["textfont"] = {"size": 22, "color": "#111"}
    else:
        trace |= {"zmid": 0, "colorscale": [[0, COLOURS["second"]], [0.5, _PALE], [1, COLOURS["lstm"]]]}

    def axis(labels: list[str]) -> dict[str, Any]:
        return {
            "tickvals": list(range(len(labels))),
            "ticktext": labels,
            "showgrid": False,
            "zeroline": False,
        }

    columns, rows = axis(_texts(picture.columns, t)), axis(_texts(picture.rows, t))
    return figure([trace], t.label(picture.x), "", xaxis=columns, yaxis=rows | {"autorange": "reversed"})


def chips(picture: Chips) -> Html:
    rows = (
        tag(
            "div",
            tag("b", kind),
            *(tag("code" if known else "code.strange", visible(token)) for token, known in row),
        )
        for kind, row in picture.rows.items()
    )
    return tag("div.chipped", *rows)


def _wrapped(label: Label, t: Words) -> str:
    text = t.label(label)
    return "<br>".join(_texts(textwrap.wrap(text, 10 if text.isascii() else 4), t))


def _texts(labels: Sequence[Label], t: Words, longest: int | None = None) -> list[str]:
    """Plotly reads tags in its labels."""
    return [html.escape(t.label(each)[:longest], quote=False) for each in labels]

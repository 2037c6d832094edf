"""Draw the lab's evidence: a picture, a table, a caption, and where it all comes from."""

import html
import math
import re
from collections.abc import Iterable, Sequence
from typing import Any

from textgen import plots
from textgen.data.tokenizer import CJK
from textgen.inference.embedding import Neighbour
from textgen.lab.question import Chart, Chips, Evidence, Grid, Histograms, Label, Picture, Series, TokenMap
from textgen.lab.recording import Spread
from textgen.messages import Message, number
from textgen.ui import markup
from textgen.ui.inside_words import map_picture
from textgen.ui.markup import NOTHING, Html, join, tag
from textgen.ui.words import Words

HEIGHT = 320  # of a plot, in pixels
PHONE_CHARACTERS = 34  # that fit across a phone
LONG_CELL = 100  # characters
_MARKUP_OR_BREAK = re.compile(f"<[^>]*>|[{CJK}]")
_COLOURS = {"first": "#b8569a", "second": "#b88400", "plain": plots.GREY}
# Cells that score alike must not hide each other.
_MARKERS = {"lstm": {"symbol": "square", "size": 14}, "gru": {"symbol": "diamond", "size": 10}}


def evidence(
    found: Evidence, method: Message, t: Words, live: Html = NOTHING, trained: Html = NOTHING
) -> Html:
    """`live` says which models it was worked out with, if any, and `trained` how they were made."""
    sources = [source("recorded", t("Recorded"), t(each.source())) for each in found.recordings[:1]]
    machines = (
        tag("p", t("Recorded on {date} with {machine}.", date=each.date, machine=each.hardware))
        for each in found.recordings
    )
    numbers = table([t.label(each) for each in found.header], ([*map(t.label, row)] for row in found.rows))
    settings = (tag("code.command", line) for line in found.settings())
    return laid_out(
        picture(found.picture, t), numbers, " ".join(map(t, found.caption)), [live, *sources],
        join([tag("p", t(method)), *machines, *settings, trained]), t,
    )  # fmt: skip


def laid_out(
    drawn: Html, numbers: Html, caption: str, sources: Iterable[Html], method: Html, t: Words
) -> Html:
    return join([
        tag("div.evidence", tag("div.picture", drawn), numbers),
        tag("p.caption", caption),
        tag("details.method", tag("summary", tag("b", t("Method")), *sources), tag("div.stack", method)),
    ])  # fmt: skip


def source(kind: str, label: str, detail: str) -> Html:
    """Whose evidence it is. `kind` is own, shipped or recorded."""
    return tag("span.source", tag(f"b.badge.{kind}", label), " ", detail)


def table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> Html:
    """Each cell names its column, so that a phone can show a wide table as one block for each row."""
    rows = [[cell if isinstance(cell, Html) else _unbroken(str(cell)) for cell in row] for row in rows]
    columns = [" ".join(map(str, column)) for column in zip(header, *rows, strict=True)]
    longest_words = (max(map(len, _MARKUP_OR_BREAK.sub(" ", each).split(" "))) for each in columns)
    wide = sum(1 + max(4, length) for length in longest_words) > PHONE_CHARACTERS
    long = any(len(str(cell)) > LONG_CELL for row in rows for cell in row)
    lines = (
        tag("tr", *(tag("td", cell, data_label=name) for name, cell in zip(header, row, strict=True)))
        for row in rows
    )
    head = tag("thead", tag("tr", *(tag("th", name) for name in header)))
    return tag(
        "div.numbers",
        tag("table.plain" + ".wide" * (wide or long) + ".long" * long, head, tag("tbody", *lines)),
    )


def _unbroken(text: str) -> str:
    """A range such as 1.5–1.6 stays on one line."""
    return re.sub(r"(?<=[\d%])–(?=\d)", "–\N{WORD JOINER}", text)


def picture(drawn: Picture, t: Words) -> Html:
    match drawn:
        case Chart():
            return markup.plot(chart(drawn, t), HEIGHT)
        case Grid():
            return _grid(drawn, t)
        case Histograms():
            return _histograms(drawn, t)
        case Chips():
            return _chips(drawn, t)
        case TokenMap():
            return map_picture(drawn.model, near=[Neighbour(i, "", 1) for i in drawn.marked])


def chart(drawn: Chart, t: Words) -> plots.Figure:
    traces = [trace for series in drawn.series for trace in _traces(series, t)]
    axes: dict[str, dict[str, Any]] = {"x": {}, "y": {}}
    for name in drawn.log:
        values = [value for trace in traces for value in trace[name] if value > 0]
        axes[name] = plots.log_axis(values)
        if "tickvals" not in axes[name]:  # whole powers of ten only
            axes[name]["dtick"] = math.ceil(math.log10(max(values) / min(values)) / 6)
    if drawn.shares:
        axes["y"] = {"tickformat": ".0%"}
    if drawn.series[0].style == "rows":
        axes["y"] = {"autorange": "reversed", "ticksuffix": " "}
    return plots.figure(
        traces, t.label(drawn.x), t.label(drawn.y), xaxis=axes["x"], yaxis=axes["y"],
        showlegend=bool(drawn.series[0].name),
    )  # fmt: skip


def _traces(series: Series, t: Words) -> list[plots.Figure]:
    """A line's range over the seeds is a band. Points and bars get whiskers."""
    name, y = t.label(series.name), series.y
    colour = _COLOURS.get(series.colour) or plots.colour_of(series.colour)
    x = [each if isinstance(each, int | float) else _text(each, t) for each in series.x]
    middle = y.middle if isinstance(y, Spread) else list(y)
    if series.style in ("solid", "dash", "dot"):
        curve = plots.line(name, x, middle, colour, series.style, legendgroup=name)
        if not isinstance(y, Spread):
            return [curve]
        band = plots.line(f"{name} ±", x + x[::-1], y.high + y.low[::-1], colour, width=0, legendgroup=name)
        return [
            band | {"fill": "toself", "fillcolor": colour + "40", "showlegend": False, "hoverinfo": "skip"},
            curve,
        ]

    trace = plots.line(
        name, x, middle, colour, text=[_text(each, t) for each in series.labels], cliponaxis=False
    )
    trace["uid"] += str(x[0]).encode().hex()  # series may have no name
    whiskers: plots.Figure = {"visible": False}
    if isinstance(y, Spread):
        up, down = ([abs(a - b) for a, b in zip(end, middle, strict=True)] for end in (y.high, y.low))
        whiskers = {"array": up, "arrayminus": down, "thickness": 1.5, "color": plots.GREY}
    if series.style == "points":
        marker = _MARKERS.get(series.colour, {"size": 11})
        look = {
            "mode": "lines+markers+text",
            "marker": marker,
            "textposition": "top right",
            "textfont": {"color": colour},
        }
        trace["line"]["width"] = 6 if series.colour == "lstm" and isinstance(y, Spread) else 2.5
        return [trace | look | {"error_y": whiskers}]
    bar = trace | {"type": "bar", "marker": {"color": colour}, "textposition": "outside", "textangle": 0}
    if series.style == "bars":
        return [bar | {"error_y": whiskers}]
    inside = {"textposition": "inside", "insidetextanchor": "start"}
    return [bar | inside | {"x": middle, "y": x, "orientation": "h", "error_x": whiskers}]


def _grid(drawn: Grid, t: Words) -> Html:
    lowest = [min(column) for column in zip(*drawn.numbers, strict=True)]
    rows = (
        tag(
            "tr",
            tag("th", t.label(name)),
            *(tag("td.lowest" if n == low else "td", number(n)) for n, low in zip(row, lowest, strict=True)),
        )
        for name, row in zip(drawn.rows, drawn.numbers, strict=True)
    )
    head = tag("tr", tag("th"), *(tag("th", t.label(name)) for name in drawn.columns))
    return tag("table.squares", tag("tbody", head, *rows))


def _histograms(drawn: Histograms, t: Words) -> Html:
    """They share one scale."""
    tallest, charts = max(max(shares) for _, _, shares in drawn.gates), []
    for name, cell, shares in drawn.gates:
        bars = (tag("i", style=f"height:{share / tallest:.1%}", title=f"{share:.0%}") for share in shares)
        axis = tag("small", tag("span", 0), tag("span", 0.5), tag("span", 1))
        charts.append(
            tag("figure", tag("b", t.label(name)), tag("div", *bars), axis, style=markup.tint(cell))
        )
    return tag("div.histograms", *charts)


def _chips(drawn: Chips, t: Words) -> Html:
    rows = (
        tag(
            "div", tag("b", t.label(kind)), *(tag("code" if known else "code.strange", s) for s, known in row)
        )
        for kind, row in drawn.rows
    )
    return tag("div.chipped", *rows)


def _text(label: Label, t: Words) -> str:
    """Plotly reads tags in its labels."""
    return html.escape(t.label(label), quote=False)

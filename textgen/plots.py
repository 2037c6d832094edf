"""Loss curves as plotly figures, for Python and for the page alike.

A figure is built as a plain dict, which is quick; `plot` turns it into plotly's own class.
"""

import html
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from textgen.messages import Message

Figure = dict[str, Any]
History = Mapping[str, Mapping[str, Sequence[Any]]]  # curve -> column -> values
Axis = Literal["tokens", "seconds"]

# From Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = {"rnn": "#d55e00", "lstm": "#0072b2", "gru": "#008a66"}
_SPARE_COLOURS = itertools.cycle(["#b8569a", "#b88400", "#3d9fd6", "#6f6f6f"])
GREY = "#808590"
DASHES = ("solid", "dash", "dot", "dashdot", "longdash", "longdashdot")  # one for each run
_AXES = {"tokens": Message("Tokens seen"), "seconds": Message("Compute seconds")}


def colour_of(cell: str) -> str:
    """A cell's colour. A cell of one's own gets the next spare one, and keeps it."""
    if cell not in COLOURS:
        COLOURS[cell] = next(_SPARE_COLOURS)
    return COLOURS[cell]


@dataclass(frozen=True)
class Curves:
    """One run, as it is plotted."""

    name: str
    histories: Mapping[str, History]  # by cell
    baselines: Mapping[str, float] = field(default_factory=dict)
    to_bits: Callable[[float], float] | None = None  # turns a held-out loss into bits per character


def line(
    name: str, x: Sequence[Any], y: Sequence[Any], colour: str, dash: str = "solid", **more: Any
) -> Figure:
    style = {"color": colour, "dash": dash, "width": more.pop("width", 2.5)}
    trace = {"uid": name.encode().hex(), "name": html.escape(name), "x": list(x), "y": list(y)}
    return trace | {"mode": "lines", "line": style} | more


def figure(traces: list[Figure], x: str, y: str, revision: str = "", **layout: Any) -> Figure:
    """A user's zoom and hidden curves last for as long as `revision` and the axes stay the same."""
    axes = {
        "xaxis": {"title": {"text": x}, **layout.pop("xaxis", {})},
        "yaxis": {"title": {"text": y}, **layout.pop("yaxis", {})},
    }
    return {"data": traces, "layout": {**axes, "uirevision": revision + x + y, **layout}}


def log_axis(values: Sequence[float]) -> Figure:
    """Marked at 1, 2 and 5, or at powers of ten if the values span many."""
    positive = [value for value in values if value > 0] or [1]
    if max(positive) > 3000 * min(positive):
        return {"type": "log", "exponentformat": "power"}
    ticks = [n * 10.0**power for power in range(-9, 9) for n in (1, 2, 5)]
    return {"type": "log", "tickvals": ticks, "tickformat": ",~g"}


def losses(
    runs: Sequence[Curves], x: Axis = "tokens", bits: bool = False, say: Callable[[Message], str] = str
) -> Figure:
    """A colour for each cell, and a dash for each run. A lone run also shows its training loss, thin.

    With `bits`, the held-out loss is given in bits per character. `say` puts the labels into words.
    """
    traces = []
    for number, run in enumerate(runs):
        for cell, history in run.histories.items():
            name = cell.upper() if len(runs) == 1 else f"{run.name} · {cell.upper()}"
            look: Figure = {
                "colour": colour_of(cell),
                "dash": DASHES[number % len(DASHES)],
                "legendgroup": name,
            }
            train, valid = history.get("train"), history.get("valid")
            if valid and (run.to_bits or not bits):
                y = list(map(run.to_bits, valid["loss"])) if bits and run.to_bits else valid["loss"]
                mode = "lines+markers" if len(runs) == 1 else "lines"
                traces.append(line(name, valid[x], y, width=3, mode=mode, **look))
            if train and not bits and (len(runs) == 1 or not valid):
                thin = {"width": 1.3, "opacity": 0.6, "showlegend": False} if valid else {"width": 3}
                label = say(Message("{name}, training", name=name))
                traces.append(line(label, train[x], train["loss"], **look, **thin))
    baselines = runs[0].baselines if len(runs) == 1 and not bits else {}
    y_title = Message("Held-out bits per character") if bits else Message("Loss (nats per token)")
    layout = {
        "xaxis": {"rangemode": "nonnegative"} if traces else {"range": [0, 1], "showticklabels": False},
        "yaxis": _span(traces, baselines),
        "shapes": list(map(_level, baselines.items(), ("end", "start"))),  # labelled clear of the curves
        "showlegend": True,
    }
    if any("opacity" in trace for trace in traces):
        keys = ((Message("held-out"), 3), (Message("training"), 1.3))
        traces += [line(say(label), [None], [None], GREY, width=width) for label, width in keys]
    return figure(traces, say(_AXES[x]), say(y_title), "".join(run.name for run in runs), **layout)


def _span(traces: list[Figure], baselines: Mapping[str, float]) -> Figure:
    """A diverging cell may leave the top of the plot; it must not flatten the others."""
    if not (curves := [trace["y"] for trace in traces if trace["y"]]):
        return {"range": [0, 5]}
    starts = sorted(curve[0] for curve in curves)
    top = max(1.15 * starts[len(starts) // 2] + 0.1, 0, *baselines.values())
    bottom = min([*map(min, curves), *baselines.values()])
    return {"autorangeoptions": {"clipmin": bottom - 0.05 * (top - bottom), "clipmax": top}}


def _level(baseline: tuple[str, float], side: str) -> Figure:
    name, loss = baseline
    label = {"text": f"{name} {loss:.2f}", "textposition": side, "font": {"color": GREY}}
    style = {"color": GREY, "dash": "dash", "width": 1.5}
    return {"type": "line", "xref": "paper", "x0": 0, "x1": 1, "y0": loss, "y1": loss} | {
        "line": style,
        "label": label,
    }


def gradients(run: Curves, say: Callable[[Message], str] = str) -> Figure:
    """The gradient's norm, solid, and the learning rate, dotted."""
    norms, rates = [], []
    for cell, history in run.histories.items():
        if (curve := history.get("train")) and "norm" in curve and "rate" in curve:
            name, colour = cell.upper(), colour_of(cell)
            norms.append(line(name, curve["tokens"], curve["norm"], colour, legendgroup=name))
            more: Figure = {"yaxis": "y2", "legendgroup": name, "showlegend": False}
            rates.append(line(f"{name} ·", curve["tokens"], curve["rate"], colour, "dot", **more))
    title = {"text": say(Message("Learning rate (dotted)"))}
    second = {"title": title, "overlaying": "y", "side": "right", "showgrid": False, "tickmode": "auto"}
    y_axis = log_axis([y for trace in norms for y in trace["y"]])
    labels = say(_AXES["tokens"]), say(Message("Gradient norm before clipping"))
    return figure(norms + rates, *labels, run.name, yaxis=y_axis, yaxis2=second)

"""Loss curves as plotly figures, for Python and for the page alike.

A figure is built as a plain dict, which is quick; `plot` turns it into plotly's own class.
"""

import contextlib
import html
import itertools
import math
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from textgen.api import Models, models_of
from textgen.inference.scoring import comparable
from textgen.messages import Message, TextgenError
from textgen.models.own import Cells
from textgen.settings import one_of
from textgen.training.race import Race
from textgen.training.records import Event, view_of

if TYPE_CHECKING:
    import plotly.graph_objects as go

Figure = dict[str, Any]
History = Mapping[str, Mapping[str, Sequence[Any]]]  # curve -> column -> values
Axis = Literal["tokens", "seconds"]

# From Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = {"rnn": "#d55e00", "lstm": "#0072b2", "gru": "#008a66"}
_SPARE_COLOURS = itertools.cycle(["#b8569a", "#b88400", "#3d9fd6", "#6f6f6f"])
GREY = "#808590"
DASHES = ("solid", "dash", "dot", "dashdot", "longdash", "longdashdot")  # one for each run
_THIN = 1.5  # pixels
_AXES = {"tokens": Message("Tokens seen"), "seconds": Message("Compute seconds")}


def colour_of(cell: str) -> str:
    """A cell's colour. A cell of one's own gets the next spare one, and keeps it."""
    if cell not in COLOURS:
        COLOURS[cell] = next(_SPARE_COLOURS)
    return COLOURS[cell]


@dataclass(frozen=True)
class BitsPerChar:
    """Turns a loss on one validation text into a figure that compares across vocabularies."""

    tokens: int
    characters: int
    unknown_bytes: int  # each costs eight bits to spell

    def of(self, loss: float) -> float:
        return (loss * self.tokens / math.log(2) + 8 * self.unknown_bytes) / self.characters

    @classmethod
    def recorded_in(cls, provenance: Any, tokens: str = "") -> "BitsPerChar | None":
        """From a model's record, which may be old or a stranger's. `tokens` is its kind of token."""
        with contextlib.suppress(KeyError, TypeError, ValueError, OverflowError):
            counts = [
                int(provenance["valid_text"][name]) for name in ("tokens", "characters", "unknown_bytes")
            ]
            if min(counts[:2]) > 0 and 0 <= min(counts) <= max(counts) < 1e12:
                return cls(*counts)
        return cls(1, 1, 0) if tokens == "char" else None  # a token is a character


@dataclass(frozen=True)
class Curves:
    """One run, as it is plotted."""

    name: str
    histories: Mapping[str, History]  # by cell
    baselines: Mapping[str, float] = field(default_factory=dict)
    bits: BitsPerChar | None = None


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
    alone, traces = len(runs) == 1, []
    for run, dash in zip(runs, itertools.cycle(DASHES)):
        for cell, history in run.histories.items():
            name = cell.upper() if alone else f"{run.name} · {cell.upper()}"
            look: Figure = {"colour": colour_of(cell), "dash": dash, "legendgroup": cell, "showlegend": False}
            train, valid = history.get("train"), history.get("valid")
            if valid and (run.bits or not bits):
                y = list(map(run.bits.of, valid["loss"])) if bits and run.bits else valid["loss"]
                # A line between two or three points would be mostly invention.
                mode = (
                    "markers"
                    if alone and len(y) <= 3
                    else "lines+markers"
                    if alone or len(y) < 8
                    else "lines"
                )
                traces.append(line(name, valid[x], y, width=3, mode=mode, marker={"size": 7}, **look))
            if train and not bits and (alone or not valid):
                label = say(Message("{name}, training", name=name))
                weight: Figure = {"width": _THIN, "opacity": 0.7} if valid else {"width": 3}
                traces.append(line(label, train[x], train["loss"], **look, **weight))
    baselines = runs[0].baselines if alone and not bits else {}
    layout = {
        "xaxis": {"rangemode": "nonnegative"} if traces else {"range": [0, 1], "showticklabels": False},
        "yaxis": _span(traces, baselines),
        "shapes": list(map(_level, baselines.items(), ("end", "start"))),  # labelled clear of the curves
        "showlegend": True,
    }
    y_title = Message("Held-out bits per character") if bits else Message("Loss (nats per token)")
    revision = "".join(run.name for run in runs)
    return figure(traces + _legend(runs, say), say(_AXES[x]), say(y_title), revision, **layout)


def _legend(runs: Sequence[Curves], say: Callable[[Message], str]) -> list[Figure]:
    """Lines with no points, which say what the colours mean, and then the dashes or the weights."""
    cells = dict.fromkeys(cell for run in runs for cell in run.histories)
    keys = [line(cell.upper(), [None], [None], colour_of(cell), width=3, legendgroup=cell) for cell in cells]
    if len(runs) > 1:
        keys += [
            line(run.name, [None], [None], GREY, dash) for run, dash in zip(runs, itertools.cycle(DASHES))
        ]
    elif any("valid" in history for run in runs for history in run.histories.values()):
        dotted: Figure = {"width": 3, "mode": "lines+markers", "marker": {"size": 9}}
        keys.append(line(say(Message("held-out")), [None], [None], GREY, **dotted))
        keys.append(line(say(Message("training")), [None], [None], GREY, width=1))
    return [key | {"uid": f"key{number}"} for number, key in enumerate(keys)]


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
    label["yanchor"] = "top" if side == "end" else "bottom"  # towards the middle, or the edge would cut it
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


def plot(*runs: Models, x: Axis = "tokens", cells: Cells = ()) -> "go.Figure":
    """The loss curves of runs, laid over one another. A run is what `train` returned, a model or a path.

    If the runs' perplexities cannot be compared, the held-out loss is given in bits per character.
    `x` is "tokens" or "seconds". `cells` are the classes of any cells of your own.
    """
    one_of("x", x, tuple(_AXES))
    if not (loaded := [models_of(run, cells) for run in runs]) or not all(loaded):
        raise TextgenError("Give at least one run to plot.")
    names = [Path(run).name if isinstance(run, str | Path) else "" for run in runs]
    curves = []
    for number, (name, models) in enumerate(zip(names, loaded, strict=True), 1):
        histories = {model.cell: view_of(model).history for model in models}
        unique = name if name and names.count(name) == 1 else f"{name or 'run'} {number}"
        curves.append(
            Curves(
                unique,
                histories,
                bits=BitsPerChar.recorded_in(models[0].record.get("provenance"), models[0].tokenizer.kind),
            )
        )
    bits = not comparable([model for models in loaded for model in models])
    if bits and (lacking := [each.name for each in curves if not each.bits]):
        raise TextgenError(
            "The vocabularies differ, and {name} has no held-out figure in bits. Plot it alone.",
            name=lacking[0],
        )
    return _as_plotly(losses(curves, x, bits))


def live(every: float = 1.0) -> Callable[[Race, Event], None]:
    """A `watch` for `textgen.train` that redraws the curves in a notebook's cell, `every` so many seconds."""
    ipython = sys.modules.get("IPython")
    if not (ipython and hasattr(ipython.get_ipython(), "kernel")):
        raise TextgenError("A live plot needs a notebook. Use textgen.plot on the result instead.")
    drawn = -math.inf

    def watch(race: Race, event: Event) -> None:
        nonlocal drawn
        if event.kind == "trained" or (event.kind == "progress" and time.monotonic() - drawn >= every):
            histories = {cell: each.history for cell, each in race.snapshot().cells.items()}
            sys.modules["IPython.display"].clear_output(wait=True)
            _as_plotly(losses([Curves("", histories)])).show()
            drawn = time.monotonic()

    return watch


def _as_plotly(drawn: Figure) -> "go.Figure":
    import plotly.graph_objects as go  # it takes a moment, and the page does not need it

    return go.Figure(drawn).update_layout(template="plotly_white", margin={"t": 30, "r": 20}, height=420)

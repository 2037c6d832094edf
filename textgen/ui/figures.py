"""Plotly figures, as plain dicts. Lists only ever grow, so Gradio sends just the new points."""

import html
from collections.abc import Mapping, Sequence
from typing import Any

from textgen.ui.words import Words

Figure = dict[str, Any]
COLOURS = {"rnn": "#d55e00", "lstm": "#0b84cc", "gru": "#009e73"}  # from Okabe and Ito's palette
COLOURS |= {"first": "#b8569a", "second": "#c98a00", "plain": "#8a8f98"}
GREY = COLOURS["plain"]


def line(
    name: str,
    x: Sequence[Any],
    y: Sequence[Any],
    colour: str,
    dash: str = "solid",
    width: float = 2.5,
    **more: Any,
) -> Figure:
    style = {"color": colour, "dash": dash, "width": width}
    trace = {
        "uid": name.encode().hex(),
        "name": html.escape(name),
        "x": list(x),
        "y": list(y),
        "mode": "lines",
        "line": style,
    }
    return trace | more


def figure(traces: list[Figure], x: str, y: str, revision: str = "", **layout: Any) -> Figure:
    """A user's zoom and hidden curves last for as long as `revision` stays the same."""
    axes = {
        "xaxis": {"title": {"text": x}, **layout.pop("xaxis", {})},
        "yaxis": {"title": {"text": y}, **layout.pop("yaxis", {})},
    }
    return {"data": traces, "layout": {**axes, "uirevision": revision or x + y, **layout}}


def log_axis(values: Sequence[float]) -> Figure:
    """Marked at 1, 2 and 5, or at powers of ten if the values span many."""
    positive = [value for value in values if value > 0] or [1]
    if max(positive) > 3000 * min(positive):
        return {"type": "log", "exponentformat": "power"}
    ticks = [n * 10.0**power for power in range(-9, 9) for n in (1, 2, 5)]
    return {"type": "log", "tickvals": ticks, "tickformat": ",~g"}


def race(histories: Mapping[str, Any], baselines: Mapping[str, float], revision: str, t: Words) -> Figure:
    """Training and held-out loss. Each trace also carries `seconds`, for the other axis."""
    traces, lowest, first = [], [], []
    for cell, history in histories.items():
        alone = "valid" not in history
        for name, label in (("train", t("training")), ("valid", t("held-out"))):
            if curve := history.get(name):
                bold = name == "valid" or alone
                traces.append(
                    line(
                        f"{cell.upper()} {label}",
                        curve["tokens"],
                        curve["loss"],
                        COLOURS[cell],
                        width=3 if bold else 1.2,
                        seconds=list(curve["seconds"]),
                        opacity=1 if bold else 0.5,
                        mode="lines+markers" if name == "valid" else "lines",
                    )
                )
                lowest.append(min(curve["loss"]))
                first.append(curve["loss"][0])
    shapes = [
        {
            "type": "line",
            "xref": "paper",
            "x0": 0,
            "x1": 1,
            "y0": loss,
            "y1": loss,
            "line": {"color": GREY, "dash": "dash", "width": 1.5},
            "label": {"text": f"{name} {loss:.2f}", "textposition": side, "font": {"color": GREY}},
        }
        for (name, loss), side in zip(
            baselines.items(), ("end", "start"), strict=False
        )  # clear of the curves
    ]
    # A diverging cell may leave the top; it must not flatten the others.
    span: Figure = {"range": [0, 5]}
    if first:
        top, bottom = sorted(first)[len(first) // 2] * 1.15 + 0.1, min([*lowest, *baselines.values()])
        span = {"autorangeoptions": {"clipmin": bottom - 0.05 * (top - bottom), "clipmax": top}}
        span["rangemode"] = "tozero" if alone else "normal"  # a text learnt by heart gets there
    drawn = figure(
        traces,
        t("Tokens seen"),
        t("Loss (nats per token)"),
        revision,
        xaxis={"rangemode": "nonnegative"},
        yaxis=span,
        shapes=shapes,
    )
    return drawn | {"axes": [t("Tokens seen"), t("Compute seconds")]}


def optimisation(histories: Mapping[str, Any], revision: str, t: Words) -> Figure:
    traces = []
    for cell, history in histories.items():
        if curve := history.get("train"):
            traces.append(
                line(f"{cell.upper()} {t('gradient norm')}", curve["tokens"], curve["norm"], COLOURS[cell])
            )
            traces.append(
                line(
                    f"{cell.upper()} {t('rate')}",
                    curve["tokens"],
                    curve["rate"],
                    COLOURS[cell],
                    "dot",
                    yaxis="y2",
                )
            )
    second = {
        "title": {"text": t("Learning rate")},
        "overlaying": "y",
        "side": "right",
        "showgrid": False,
        "tickmode": "auto",
        "automargin": True,
    }
    return figure(
        traces,
        t("Tokens seen"),
        t("Gradient norm before clipping"),
        revision,
        yaxis=log_axis([y for trace in traces[::2] for y in trace["y"]]),
        yaxis2=second,
    )

"""The view of one unit: what the search found, the text in the unit's colours, and the heat map."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from textgen.inference.patterns import patterns_in
from textgen.inference.units import HORIZON, Finding, correlation
from textgen.messages import Message
from textgen.ui.controls import button
from textgen.ui.inside_scene import Scene, element, legend, packed, running_text, signed, unit_field
from textgen.ui.markup import Html, join, note, tag, term, tint
from textgen.ui.words import Words

FOLLOWS = {
    "couplet": Message("A couplet's second half"),
    "speaker": Message("A speaker's name"),
    "line": Message("The position in a line"),
    "brackets": Message("Being inside brackets"),
    "quotes": Message("Being inside quotes"),
    "capitals": Message("Capitals"),
    "memory": Message("The distant past"),
    "marked": Message("What you mark"),
}
DARKEST = 0.95  # a unit's values above this share of its others all get the darkest colour
AXIS_LABELS = 10
CLOSE = 0.5  # a correlation below this is called weak


def units(
    scene: Scene, found: Sequence[Finding], wanted: str, symbol: str, marked: NDArray[np.bool_], t: Words
) -> Html:
    """The first finding is shown, unless the user has chosen another unit. `wanted` is their pattern."""
    wires, by_pattern = scene.wires, {each.pattern: each for each in found}
    unit = found[0].unit if scene.unit is None else scene.unit
    finding = next((each for each in found if each.unit == unit), None)
    symbols = [*wires.states, *wires.inner]
    symbol = symbol if symbol in symbols else finding.symbol if finding else "h"
    values, is_gate = wires.vectors[symbol][1:], wires.is_gate(symbol)
    scales = np.ones(values.shape[1]) if is_gate else np.quantile(np.abs(values), DARKEST, axis=0).clip(1e-6)

    shades = (
        {
            "style": f"--value:{np.clip(value / scales[unit], -1, 1):.2f}",
            "data_help": signed(value, 3),
            "data_marked": is_marked,
        }
        for value, is_marked in zip(values[:, unit].tolist(), marked.tolist(), strict=True)
    )
    likeness = correlation(values, values[:, unit])
    likeness[unit] = 2
    order = np.argsort(-likeness, kind="stable")
    data = {
        "heat": packed((values / scales)[:, order].T),
        "order": order.tolist(),
        "gate": is_gate,
        "unit": t("Unit"),
    }
    about = t(
        "A row for each unit, on its own scale. Those most like unit {unit} come first. Click one.",
        unit=unit,
    )
    drawn = element(
        "inside-unit", scene.model.cell, data,
        tag("div.sheet.gate" if is_gate else "div.sheet", running_text(scene.model, scene.passage, shades)),
        note(about),
        tag("div.heat", _axis(scene), tag("canvas")),
    )  # fmt: skip
    said = t("Point at a token to see this unit's value once it has been read.")
    if finding and finding.symbol == symbol:
        follows = tag("b", t.label(FOLLOWS.get(finding.pattern, finding.pattern)))
        said = join([follows, " ", _verdict(scene, finding, t)])
    if wanted == "marked" and "marked" not in by_pattern:
        said = t(
            "Drag over the text, or tap its tokens, to mark two or more spans that have something in common."
        )
    right = tag("div.stack", _controls(scene, unit, symbol, scales[unit], t), tag("p.verdict", said), drawn)
    chosen = "marked" if wanted == "marked" else finding.pattern if finding else None
    return tag(
        "div.sided", _findings(by_pattern, chosen, bool(marked.any()), t), right, style=tint(scene.model.cell)
    )


def _controls(scene: Scene, unit: int, symbol: str, scale: float, t: Words) -> Html:
    is_gate = scene.wires.is_gate(symbol)
    letters = []
    for each in (*scene.wires.states, *scene.wires.inner):
        name, style = scene.name_of(each, t), "chip chosen" if each == symbol else "chip"
        label = tag("span", tag("var", each), f" {name}" * (each == symbol), data_help=name or None)
        letters.append(button(label, style, set={"symbol": each}))
    ends = [t("shut"), t("open")] if is_gate else ["≤" + signed(-scale), "≥" + signed(scale)]
    this = {"unit": str(unit), "text": scene.text, "example_of": scene.example_of}
    return tag(
        "div.row",
        unit_field(scene, unit, t),
        tag("div.chips", *letters),
        legend(ends, is_gate),
        tag(
            "div.chips.right",
            button(t("Step through it"), "small", set=this | {"mode": "step"}),
            button(t("Silence it"), "small", set=this | {"part": "change", "change": "silence"}),
        ),
    )


def _axis(scene: Scene) -> Html:
    """The text along the heat map's top, a few tokens to each label."""
    pieces = list(scene.model.tokenizer.spaced(scene.passage.tokens))
    size = -(-len(pieces) // AXIS_LABELS)
    runs = (pieces[start : start + size] for start in range(0, len(pieces), size))
    labels = (tag("span", " ".join("".join(run).split())[:30], style=f"--tokens:{len(run)}") for run in runs)
    return tag("div.axis", *labels)


def _findings(by_pattern: dict[str, Finding], chosen: str | None, has_marks: bool, t: Words) -> Html:
    rows = []
    added = [pattern for pattern in by_pattern if pattern not in FOLLOWS]
    for pattern in (*added, *FOLLOWS):
        if (finding := by_pattern.get(pattern)) or pattern == "marked":
            figure = _figure(finding, t) if finding else t("Drag over the text")
            label = join([tag("span", t.label(FOLLOWS.get(pattern, pattern))), tag("small", figure)])
            unit = str(finding.unit) if finding and pattern != "marked" else None
            fields = {"pattern": pattern, "unit": unit, "symbol": None}
            rows.append(button(label, "choice" + " chosen" * (pattern == chosen), set=fields))
    how = t(
        "The model wrote some text of its own. Each unit was picked on one half of it, and measured on the "
        "other. A correlation r of 1 or −1 is a perfect match, and 0 is none. A pattern that the model "
        "seldom writes is left out."
    )
    clear = button(t("Clear the marks"), "link", set={"marks": None}) if has_marks else ""
    return tag("div.choices", note(term(t("The unit that best follows…"), how)), *rows, clear)


def _figure(finding: Finding, t: Words) -> str:
    unit = t("unit {unit}", unit=finding.unit)
    if finding.half_life is not None:
        count = f"{finding.half_life}{'+' * (finding.half_life == HORIZON)}"
        return f"{unit} · " + t("half-life {count} tokens", count=count)
    if finding.r is None:
        return unit
    return f"{unit} · r = {signed(finding.r)}" + f" · {t('weak')}" * (abs(finding.r) < CLOSE)


def _verdict(scene: Scene, finding: Finding, t: Words) -> str:
    if finding.half_life == HORIZON:
        return t(
            "Give it another past, and over half the difference lasts {count} tokens.",
            count=HORIZON,
        )
    if finding.half_life is not None:
        return t(
            "Give it another past, and it takes {count} tokens for the difference to halve.",
            count=finding.half_life,
        )
    if finding.r is None:
        return t("It fits your marks, perhaps by chance. Mark another span further on, to check it.")
    if finding.pattern == "marked":
        said = t("Found on your earlier marks; on the later ones, r = {r}.", r=signed(finding.r))
    else:
        said = t("r = {r} on text that did not help to find this unit.", r=signed(finding.r))
        if np.ptp(pattern := patterns_in(scene.model, scene.passage.tokens)[finding.pattern]):
            r = correlation(scene.wires.vectors[finding.symbol][1:, finding.unit], pattern)
            said += " " + t("On the text below, {r}.", r=signed(float(r)))
    return said + (" " + t("That is weak.")) * (abs(finding.r) < CLOSE)

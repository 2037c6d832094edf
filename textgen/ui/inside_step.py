"""The Step view: every token's vectors go to the browser at once, so that stepping needs no request."""

import numpy as np

from textgen.data.tokenizer import visible
from textgen.data.vocabulary import BOS, MARKERS, UNK
from textgen.inference.step import Array
from textgen.messages import Message
from textgen.ui.inside_diagram import MOST_ROWS, diagram, letter
from textgen.ui.inside_scene import (
    LONGEST_LABEL,
    Scene,
    element,
    legend,
    packed,
    signed,
    token,
    unit_field,
)
from textgen.ui.markup import Html, join, note, percent, tag, tint
from textgen.ui.words import Words

# Each equation's terms. One that names a vector shows its number; `Bf` is the sum of f's two biases.
EQUATIONS = {
    "rnn": [
        (
            "h = tanh( Wh + Uh + Bh )",
            Message(
                "The whole state is rewritten at every token, from that token and the earlier state. "
                "Nothing protects an old value, so the past soon fades."
            ),
        ),
    ],
    "lstm": [
        ("f = σ( Wf + Uf + Bf )", Message("Forget gate: how much old memory to keep.")),
        ("i = σ( Wi + Ui + Bi )", Message("Input gate: how much candidate to write.")),
        ("g = tanh( Wg + Ug + Bg )", Message("Candidate: what could be written.")),
        ("o = σ( Wo + Uo + Bo )", Message("Output gate: how much memory to show.")),
        ("c = f × c- + i × g", Message("Keep some of the old, and add some of the new.")),
        ("h = o × tanh( c )", Message("What the rest of the network gets to see.")),
    ],
    "gru": [
        ("z = σ( Wz + Uz + Bz )", Message("Update gate: how much old state to keep.")),
        ("r = σ( Wr + Ur + Br )", Message("Reset gate: how much of it the candidate sees.")),
        ("n = tanh( Xn + r × Hn )", Message("Candidate: what the state could become.")),
        ("h = z × h- + (1− z ) × n", Message("Keep some of the old; fill the rest with the new.")),
    ],
}
DIGITS = 3


def stepper(scene: Scene, place: int, t: Words) -> Html:
    """The row of tokens and the diagram. `place` is where it opens; 0 is <bos>."""
    wires, labels, ids = scene.wires, [MARKERS[BOS], *scene.labels], [BOS, *scene.passage.ids.tolist()]
    picture, symbols = diagram(scene, t)
    # An earlier state is the state of one token before, so only its first row is sent.
    vectors = {s: packed(wires.vectors[s][: 1 if s.endswith("-") else None]) for s in symbols}
    guesses = []
    for (best, chances, true_chance), true in zip(wires.predictions, [*ids[1:], None], strict=True):
        ranked = list(zip(best, chances, strict=True))
        if true is not None and true_chance is not None and true not in best:
            ranked[-1] = true, true_chance
        spelt = (visible(scene.model.vocabulary.tokens[i])[:LONGEST_LABEL] for i, _ in ranked)
        guesses.append(
            [[s, round(p, 4), percent(p), i == true] for s, (i, p) in zip(spelt, ranked, strict=True)]
        )
    moves = [("←", "back", t("Step back")), ("", "play", t("Play or pause")), ("→", "on", t("Step on"))]
    buttons = (
        tag("button.button.small", sign, type="button", data_move=move, aria_label=label, title=label)
        for sign, move, label in moves
    )
    start = t("Every text begins with this marker, which is read from a state of zeros.")
    tokens = (
        tag("i.outlined" if i == UNK else "i", token(label), data_place=at, data_help=not at and start)
        for at, (label, i) in enumerate(zip(labels, ids, strict=True))
    )
    row = tag("div.transport", *buttons, tag("div.tape", *tokens))
    # For a phone, on which the diagram's own bars are out of sight.
    bars = tag(
        "div.guesses",
        tag("small", t("Next token (✓ true)")),
        tag("div"),
        note(t("Swipe the diagram sideways to see it all.")),
    )
    data = {"vectors": vectors, "guesses": guesses, "place": place, "unit": t("Unit")}
    return element("inside-step", scene.model.cell, data, row, bars, tag("div.stage", picture))


def equations(scene: Scene, t: Words) -> Html:
    """The equations, with one unit's numbers for every token."""
    wires, unit = scene.wires, scene.wires.liveliest() if scene.unit is None else scene.unit
    if wires.textbook:
        listed = [(text.split(), t(sentence)) for text, sentence in EQUATIONS[wires.textbook]]
    else:
        listed = [([symbol], "") for symbol in wires.inner[:MOST_ROWS]]
        listed += [([symbol, "←", f"{symbol}-"], "") for symbol in wires.states[1::-1]]
    numbers: dict[str, list[str]] = {}
    blocks = []
    for terms, sentence in listed:
        columns = []
        for name in terms:
            if (values := _values(scene, name, unit)) is None:
                columns.append(tag("span.sign", tag("span", name), tag("span", name)))
            else:
                numbers[name] = [signed(value, DIGITS) for value in values.tolist()]
                shown = _term(name) if wires.textbook else letter(name)
                columns.append(tag("span", tag("span", shown), tag("b", data_number=name)))
        blocks.append(
            tag("div.equation", tag("div", *columns), note(sentence), data_lights=terms[0], tabindex=0)
        )
    softmax = tag("span", letter("p"), " = softmax(", letter("Vh"), " + ", letter("b"), ")")
    about = tag("span.note", t("Each token's chance."))
    blocks.append(tag("div.equation.short", softmax, about, data_lights="p", tabindex=0))
    if wires.textbook == "rnn":
        blocks.append(note(t("tanh squashes a number into −1 to 1. W, U, V and b are the trained weights.")))
    elif wires.textbook:
        said = t(
            "σ(a) = 1/(1+e⁻ᵃ) squashes into 0 to 1, and tanh into −1 to 1. "
            "W, U, V, b are the trained weights."
        )
        blocks.append(note(said))
    else:
        blocks.insert(0, note(t("This cell has equations of its own. These are the unit's values.")))
    key = (
        legend(["≤−1", "≥1"]),
        legend([t("shut"), t("open")], gate=True) if any(map(wires.is_gate, wires.inner)) else "",
    )
    head = tag("div.row", unit_field(scene, unit, t), *key, style=tint(scene.model.cell))
    return join([head, element("inside-sums", scene.model.cell, {"unit": unit, "numbers": numbers}, *blocks)])


def _values(scene: Scene, name: str, unit: int) -> Array | None:
    """A term's number at each token, or None if the term is only a sign."""
    vectors, kind, block = scene.wires.vectors, name[0], name[1:]
    summed = [name] if name in vectors else [each + block for each in _SUMS.get(kind, "")]
    return np.sum([vectors[each][:, unit] for each in summed], axis=0) if summed else None


_SUMS = {"B": "ab", "X": "Wa", "H": "Ub"}  # terms that are the sum of two vectors: see `Wires`


def _term(name: str) -> Html:
    kind, block = name[0], tag("sub", name[1:].replace("h", ""))
    w_x, u_h = join([letter("W"), block, letter("x")]), join([letter("U"), block, letter("h-")])
    b = join([letter("b"), block])
    written = {"W": w_x, "U": u_h, "B": b, "X": join([w_x, "+", b]), "H": join(["(", u_h, "+", b, "′)"])}
    return written.get(kind) or letter(name)

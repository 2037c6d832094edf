"""The views of cause and effect: a text before and after an intervention, and the memory view."""

import html
import math
from collections.abc import Sequence

from textgen import plots
from textgen.inference.inside import Passage
from textgen.inference.interventions import Change, Hold, Outcome, Silence, Wipe
from textgen.inference.step import Array
from textgen.inference.texts import span_for
from textgen.messages import Message, number
from textgen.models.checkpoint import Model
from textgen.ui import markup
from textgen.ui.controls import button, switch
from textgen.ui.inside_diagram import MOST_ROWS
from textgen.ui.inside_scene import Scene, labels_of, running_text, token, unit_field
from textgen.ui.markup import Html, as_json, cell_name, join, note, percent, tag, term, tint
from textgen.ui.terms import explained
from textgen.ui.wiring import Effect
from textgen.ui.words import Words

DARKEST = 12.0  # nats, as on the Perplexity tab
NAMED_TICKS = 24  # up to so many tokens are written along the plot's axis
MEANINGS = {
    "f=0": Message("The memory is emptied at every token. Only h carries anything on."),
    "f=1": Message("Nothing is ever forgotten, so the memory fills up with what no longer matters."),
    "i=0": Message("Nothing is ever written, so the memory stays empty and the text makes no difference."),
    "i=1": Message("Everything is written, whether it matters or not."),
    "o=0": Message("The memory is never shown, so h is zero and the text makes no difference."),
    "o=1": Message("All the memory is always shown, even what was being saved for later."),
    "z=0": Message("The state is rewritten at every token, as in an RNN."),
    "z=1": Message("The state never changes, so the text makes no difference."),
    "r=0": Message("The candidate cannot see the past. It is made from this token alone."),
    "r=1": Message("The candidate always sees all of the past."),
}


def changes_for(scene: Scene, unit: int, only_unit: bool, place: int) -> dict[str, Change]:
    """What can be done to this cell, by the value of the field `change`. The first is the example."""
    gates = sorted(filter(scene.wires.is_gate, scene.wires.inner), key=lambda gate: gate not in "fz")
    holds: dict[str, Change] = {
        f"{gate}={value}": Hold(gate, value, scene.layer, unit if only_unit else None)
        for gate in gates[:MOST_ROWS]
        for value in (0, 1)
    }
    return holds | {"wipe": Wipe(place), "silence": Silence(unit, scene.layer)}


def intervention(
    scene: Scene,
    changes: dict[str, Change],
    chosen: str,
    unit: int,
    place: int,
    pair: Sequence[Outcome],
    t: Words,
) -> Html:
    """`pair` is the outcome before and after the `chosen` change. Samples go on from the token `place`."""

    def choice(label: str, name: str, style: str) -> Html:
        return button(label, style + " chosen" * (name == chosen), set={"change": name})

    gates = dict.fromkeys(change.gate for change in changes.values() if isinstance(change, Hold))
    holds = [
        tag(
            "div.hold",
            tag("span", tag("var", gate), " ", scene.name_of(gate, t)),
            choice(t("shut"), f"{gate}=0", "chip"),
            choice(t("open"), f"{gate}=1", "chip"),
        )
        for gate in gates
    ]
    scope = switch("scope", [("all", t("In every unit")), ("one", t("In unit {unit}", unit=unit))])
    side = tag(
        "div.choices",
        join([note(t("Hold a gate…")), *holds, scope] if holds else []),
        note(t("Or change the state…") if holds else t("Change the state…")),
        choice(t("Wipe it at the boxed token"), "wipe", "choice"),
        choice(t("Silence unit {unit}", unit=unit), "silence", "choice"),
        unit_field(scene, unit, t),
    )
    titles = t("Untouched"), _described(scene, changes[chosen], t)
    cards = (_card(scene, title, outcome, place, t) for title, outcome in zip(titles, pair, strict=True))
    foot = tag(
        "div.row",
        note(t("The stronger a token's colour, the more it surprised the model. Click one to box it.")),
        button(t("Draw other samples"), "small right", roll="draw"),
    )
    stack = tag(
        "div.stack",
        tag("p.verdict", _meaning(scene, changes[chosen], chosen, t)),
        tag("div.columns", *cards),
        foot,
    )
    return tag("div.sided", side, stack, style=tint(scene.model.cell))


def _meaning(scene: Scene, change: Change, name: str, t: Words) -> str:
    if isinstance(change, Wipe):
        return t("The model meets the boxed token with no memory of what came before.")
    if isinstance(change, Silence) or change.unit is not None:
        return t("Only one unit is changed. Others may hold much the same thing, and make up for it.")
    is_whole = scene.wires.textbook and scene.model.network.shape.layers == 1
    return t(MEANINGS[name]) if is_whole else t("The gate is held in all of this layer's units.")


def _described(scene: Scene, change: Change, t: Words) -> str:
    if isinstance(change, Wipe):
        return t("State wiped before “{token}”", token=scene.labels[change.token].lstrip("␣") or "␣")
    if isinstance(change, Silence):
        return t("Unit {unit} held at 0", unit=change.unit)
    if change.unit is None:
        return t("Holding {gate} at {value}", gate=change.gate, value=change.value)
    return t(
        "Holding {gate} at {value} in unit {unit}", gate=change.gate, value=change.value, unit=change.unit
    )


def _card(scene: Scene, title: str, outcome: Outcome, place: int, t: Words) -> Html:
    model, read = scene.model, scene.passage.tokens[: place + 1]
    shades = (
        {
            "style": f"--shade:{min(1, loss / DARKEST):.2f}",
            "data_help": percent(math.exp(-loss)),
            "data_boxed": at == place,
            "data_effect": as_json(Effect(set={"boxed": at})),
        }
        for at, loss in enumerate(outcome.losses.tolist())
    )
    span = span_for(model)  # tokens of the prompt that are shown
    prompt = "".join(model.tokenizer.spaced(read[-span:], read[:-span]))[-80:]
    written = "".join(model.tokenizer.spaced(map(model.vocabulary.spell, outcome.sample), read))
    perplexity = tag(
        "span", explained("perplexity", t("perplexity"), t), " ", tag("strong", number(outcome.perplexity))
    )
    return tag(
        "div.card",
        tag("header", tag("b", title), perplexity),
        tag("div.sheet.shaded", running_text(model, scene.passage, shades)),
        tag("small", t("A sample, going on from the boxed token:")),
        tag("div.text", tag("span.prompt", "…" * (len(read) > span), prompt), written),
    )


def memory(passage: Passage, gradients: Sequence[tuple[Model, Array]], place: int, t: Words) -> Html:
    """How much each earlier token bears on each model's prediction of the token at `place`."""
    labels, columns = labels_of(gradients[0][0], passage), []
    shares = [(sizes / (sizes.max() or 1)).tolist() + [0] * (len(labels) - place) for _, sizes in gradients]
    for at, label in enumerate(labels):
        copies = []
        for (model, _), row in zip(gradients, shares, strict=True):
            style = f"{tint(model.cell)};--shade:{row[at]:.2f}"
            copies.append(tag("i", token(label), style=style, data_help=at < place and percent(row[at])))
        effect = as_json(Effect(set={"boxed": at})) if at else None
        columns.append(
            tag("span", *copies, data_boxed=at == place, data_later=at > place, data_effect=effect)
        )
    # The names repeat down the margin, once for each line that the tokens may wrap to.
    names = tag("span", *(cell_name(model.cell) for model, _ in gradients))
    margin = tag("div.margin", tag("div", *[names] * (len(columns) // 3 + 1)), names)
    backs = range(place, 0, -1)
    curves = [
        plots.line(model.cell.upper(), backs, row[:place], plots.colour_of(model.cell))
        for (model, _), row in zip(gradients, shares, strict=True)
    ]
    x_axis: plots.Figure = {"range": [place + 0.5, 0.5]}
    if place <= NAMED_TICKS:
        named = [html.escape(label.lstrip("␣") or "␣", quote=False) for label in labels[:place]]
        x_axis |= {"tickvals": list(backs), "ticktext": named}
    y_axis = plots.log_axis([y for curve in curves for y in curve["y"]])
    titles = t("Tokens before the boxed one"), t("Gradient ÷ the largest")
    figure = plots.figure(curves, *titles, revision=f"{place} {len(labels)}", xaxis=x_axis, yaxis=y_axis)
    gradient = term(
        t("How is it measured?"),
        t("It is the size of the gradient of the boxed token's loss at each earlier token's embedding."),
    )
    about = join(
        [t("Which earlier tokens bear on the prediction of the boxed one? Click any token."), " ", gradient]
    )
    rows = tag("div.sheet", tag("div.aligned", margin, tag("div.tokens", *columns)))
    return join(
        [
            note(tag("span", about)),
            tag("div.reach", rows, markup.plot(figure, 460)),
        ]
    )

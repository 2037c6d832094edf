"""The Words view: a token's nearest neighbours, and the map of the commonest tokens."""

import unicodedata
from collections.abc import Callable, Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from textgen.data.tokenizer import visible
from textgen.inference.embedding import (
    FIRST,
    MAP_TOKENS,
    Neighbour,
    directions,
    neighbours,
    token_id,
    token_map,
)
from textgen.messages import TextgenError
from textgen.models.checkpoint import Model
from textgen.models.network import Network
from textgen.ui.controls import button, field, line
from textgen.ui.markup import Html, as_json, note, problem, tag, term, tint
from textgen.ui.terms import explained
from textgen.ui.wiring import Effect
from textgen.ui.words import Words

WIDTH, HEIGHT, LINE = 1000, 468, 18  # of the map and of a label, in pixels
LONGEST_LABEL = 14  # characters
NEIGHBOURS = 12
_NUDGES = sorted(
    ((x, y) for x in range(-150, 151, 6) for y in range(-90, 91, 6)), key=lambda nudge: np.hypot(*nudge)
)
Click = Callable[[str], Effect]  # what a click on a token does, given the token as it shows


class Label(NamedTuple):
    id: int
    text: str
    x: int  # of its middle
    y: int


_labels: WeakKeyDictionary[Network, list[Label]] = WeakKeyDictionary()


def words(model: Model, typed: str, exact: bool, examples: Sequence[str], t: Words) -> Html:
    """`exact` is for a token that was clicked, which must not be taken for a like one with a space."""

    def click(token: str) -> Effect:
        return Effect(set={"token": token, "exact": True})

    tokens, near, chosen = model.vocabulary.tokens, [], 0
    try:
        if exact and typed in (shown := list(map(visible, tokens))):
            chosen = shown.index(typed)
        else:
            chosen = token_id(model, typed or examples[0]) if typed or examples else _telling_token(model)
        near = neighbours(model, chosen, NEIGHBOURS)
        listed = neighbour_bars(near, model.cell, click)
    except TextgenError as error:  # the box must stay, to type another
        listed = problem(t(error.message))
    cosine = t("The cosine of the angle between two tokens' embeddings: 1 if they point the same way.")
    hint = label_of(tokens[chosen]) if near else None
    side = tag(
        "div.choices",
        field(explained("token", t("Token"), t), line("token", placeholder=hint), "inline"),
        tag("div.chips", *(button(each, "chip", set={"token": each, "exact": None}) for each in examples)),
        note(term(t("Nearest in the embedding"), cosine)),
        listed,
    )
    centre = tag("centre-map", id=f"centre-{model.cell}-{len(tokens)}-{chosen}", hidden=True)
    about = t(
        "The commonest tokens, placed by their embeddings alone. "
        "Near means alike; long distances mean little."
    )
    return tag(
        "div.sided", side, tag("div.stack", map_picture(model, chosen, near, click), note(about), centre)
    )


def _telling_token(model: Model) -> int:
    """Of the commonest tokens, the one with the closest neighbour."""
    rows = directions(model, MAP_TOKENS)
    return FIRST + int((rows @ rows.T - 2 * np.eye(len(rows))).max(1).argmax())


def label_of(token: str) -> str:
    """A token without the space that starts most subword tokens."""
    return visible(token[1:] if token.startswith(" ") and token.strip() else token)[:LONGEST_LABEL]


def labels(model: Model) -> list[Label]:
    """Each token at its place on the map, or at the nearest free one. Made once for each model."""
    if model.network not in _labels:
        taken, placed = np.zeros((WIDTH, HEIGHT), bool), []
        for i, place in enumerate(token_map(model), FIRST):
            text = label_of(model.vocabulary.tokens[i])
            half = 3 + sum(map(_width, text)) // 2
            x, y = (place * [WIDTH - 120, HEIGHT - 40] + [60, 20]).astype(int).tolist()
            for dx, dy in _NUDGES:
                left, top = x + dx - half, y + dy - LINE // 2
                box = taken[max(0, left) : left + 2 * half, max(0, top) : top + LINE]
                if box.shape == (2 * half, LINE) and not box.any():
                    box[:] = True
                    placed.append(Label(i, text, x + dx, y + dy))
                    break
        _labels[model.network] = placed
    return _labels[model.network]


def _width(character: str) -> int:
    """About how many pixels a character takes."""
    if unicodedata.east_asian_width(character) in "WF" or character in "mwMW@%—":
        return 16
    return 6 if character in "fijlrtI.,:;'!()" else 12 if character.isupper() else 10


def map_picture(
    model: Model, chosen: int = 0, near: Sequence[Neighbour] = (), click: Click | None = None
) -> Html:
    """The map, as an SVG that needs no styles. The token `chosen` and those `near` it stand out."""
    placed = {label.id: label for label in labels(model)}
    marked = {each.id for each in near} & placed.keys()
    colour = "var(--cell, var(--tint))"
    lines = [
        tag("line", x1=start.x, y1=start.y, x2=placed[i].x, y2=placed[i].y, stroke=colour, opacity=0.3)
        for i in sorted(marked)
        if (start := placed.get(chosen))
    ]
    texts = (
        tag(
            "text.chosen" if i == chosen else "text.near" if i in marked else "text",
            label.text,
            x=label.x,
            y=label.y + 5,
            fill=colour if i == chosen or i in marked else None,
            font_weight=700 if i == chosen or i in marked else None,
            data_effect=click and as_json(click(visible(model.vocabulary.tokens[i]))),
        )
        for i, label in placed.items()
    )
    look = {"font_size": 16, "text_anchor": "middle", "fill": "currentColor", "style": tint(model.cell)}
    return tag(
        "div.token-map", tag("svg", *lines, *texts, viewBox=f"0 0 {WIDTH} {HEIGHT}", role="img", **look)
    )


def neighbour_bars(near: Sequence[Neighbour], cell: str, click: Click | None = None) -> Html:
    """One row for each neighbour: the token, a bar and its cosine."""
    rows = (
        tag(
            "button" if click else "div",
            tag("span", visible(each.token)),
            tag("i", style=f"--share:{max(0, each.cosine):.2f}"),
            tag("small", f"{each.cosine:.2f}"),
            type=click and "button",
            data_effect=click and as_json(click(visible(each.token))),
        )
        for each in near
    )
    return tag("div.neighbours", *rows, style=tint(cell))

"""What the Inside tab's views share: the model and text in view, and ways to draw tokens and vectors."""

import base64
import hashlib
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from textgen.data.tokenizer import remove_markup, visible
from textgen.data.vocabulary import UNK
from textgen.inference.inside import Passage
from textgen.inference.wires import Wires
from textgen.messages import Message
from textgen.models.checkpoint import Model
from textgen.ui.controls import field, line
from textgen.ui.markup import Html, as_json, join, problem, tag, term, tint
from textgen.ui.words import Words

NAMES = {
    "i": Message("input gate"),
    "f": Message("forget gate"),
    "o": Message("output gate"),
    "r": Message("reset gate"),
    "z": Message("update gate"),
    "g": Message("candidate"),
    "n": Message("candidate"),
    "c": Message("memory"),
    "h": Message("state"),
}
LONGEST_LABEL = 24  # characters
MOST_LINES = 6


@dataclass(frozen=True)
class Scene:
    model: Model
    layer: int
    text: str
    example_of: str | None  # the set of models, if the text is only its example
    passage: Passage
    wires: Wires
    typed_unit: str

    @property
    def unit(self) -> int | None:
        """The unit that the user has chosen, if the cell has it."""
        is_unit = self.typed_unit.isdecimal() and int(self.typed_unit) < self.model.network.shape.hidden
        return int(self.typed_unit) if is_unit else None

    @property
    def labels(self) -> list[str]:
        return labels_of(self.model, self.passage)

    def name_of(self, symbol: str, t: Words) -> str:
        """The letters in a cell of one's own may mean anything."""
        return t(NAMES[symbol]) if self.wires.textbook or symbol == "h" else ""


def labels_of(model: Model, passage: Passage) -> list[str]:
    return [label[:LONGEST_LABEL] for label in model.tokenizer.shown(passage.tokens)]


def packed(values: NDArray[np.floating]) -> str:
    """Numbers from -1 to 1, a byte each: enough for a colour. See `unpacked` in static/inside.js."""
    return base64.b64encode(np.rint(127 * values.clip(-1, 1)).astype(np.int8).tobytes()).decode()


def element(name: str, cell: str, data: object, *children: object) -> Html:
    """A custom element of static/inside.js. Its id follows its content, so a change replaces it whole."""
    listed, inside = as_json(data), join(children)
    digest = hashlib.blake2s((listed + inside).encode(), digest_size=8).hexdigest()
    return tag(name, inside, id=f"inside-{digest}", data=listed, style=tint(cell))


def token(label: str) -> Html:
    """Spaces are marked, faintly."""
    return join(tag("s", part) if part in "␣↵" else part for part in re.split("([␣↵])", label) if part)


def running_text(model: Model, passage: Passage, attributes: Iterable[dict[str, object]]) -> Html:
    """The text in its lines. Each token has its index as `data-place`, and its own attributes."""
    labels, lines = labels_of(model, passage), list[list[Html]]()
    widest = width = 0
    for place, (label, more) in enumerate(zip(labels, attributes, strict=True)):
        if not place or (labels[place - 1].endswith(("↵", "<eos>")) and label != "↵"):
            lines.append([])
            width = 0
        name = "i.outlined" if passage.ids[place] == UNK else "i"
        lines[-1].append(tag(name, token(label.replace("␣", " ")), data_place=place, **more))
        widest = max(
            widest, width := width + 2 + len(label) * (22 if label.isalpha() and not label.isascii() else 12)
        )
    # Many short lines, as in a play, go in columns.
    style = f"div.running.{model.tokenizer.kind}" + ".columned" * (len(lines) > MOST_LINES)
    return tag(style, *(tag("p", *each) for each in lines), style=f"--longest:{widest}px")


def legend(ends: Sequence[str], gate: bool = False) -> Html:
    return tag("span.legend", ends[0], tag("i.gate" if gate else "i"), ends[1])


def signed(value: float, digits: int = 2) -> str:
    return f"{value:z.{digits}f}".replace("-", "−")


def unit_field(scene: Scene, unit: int, t: Words) -> Html:
    """The box for a unit's number. `unit` is the one in view."""
    last = scene.model.network.shape.hidden - 1
    label = term(t("Unit"), t("A unit is one place in the cell's vectors, from 0 to {last}.", last=last))
    box = field(label, line("unit", placeholder=unit, inputmode="numeric"), "inline")
    if scene.typed_unit and scene.unit is None:
        return join(
            [box, problem(t("Unit must be from 0 to {last}. This is unit {unit}.", last=last, unit=unit))]
        )
    return box


def remarks_on(scene: Scene, t: Words) -> list[Html]:
    """How what the model reads differs from what the box shows."""
    read, remarks = scene.passage, []
    if (lines := scene.text.strip().count("\n") + 1) > 1 and not read.is_cut:
        remarks.append(tag("small", t("{count} lines", count=lines)))
    if read.is_cut:
        why = t("The text is longer, but this tab reads only so many of its tokens.")
        remarks.append(term(t("First {count} tokens", count=len(read.ids)), why))
    if unknown := [visible(read.tokens[i])[:LONGEST_LABEL] for i in np.flatnonzero(read.ids == UNK)]:
        listed = " ".join(list(dict.fromkeys(unknown))[:12])
        why = t("The model reads each of these as <unk>: {tokens}", tokens=listed)
        remarks.append(term(t("{count} unknown", count=len(unknown)), why))
    if scene.model.tokenizer.clean and _letters(remove_markup(scene.text)) != _letters(scene.text):
        why = t("This model's texts are cleaned: tags and web addresses go, and entities become characters.")
        remarks.append(term(t("Cleaned"), why))
    return remarks


def _letters(text: str) -> str:
    return "".join(filter(str.isalnum, text))

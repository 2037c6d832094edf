"""Model sets on the page: their names, their menus and their examples."""

import json
import random
from collections.abc import Callable

import numpy as np

from textgen.data.corpus import Corpus
from textgen.data.vocabulary import EOS, UNK
from textgen.inference.texts import span_for
from textgen.messages import Message
from textgen.models.checkpoint import Model
from textgen.service.records import RunRow
from textgen.service.studio import Studio
from textgen.ui import controls
from textgen.ui.markup import Html
from textgen.ui.wiring import Effect, Form, Tab, slot, view
from textgen.ui.words import STATIC, Words

SHIPPED = {
    "ag-news": (Message("News"), Message("articles of 2004")),
    "shakespeare": (Message("Shakespeare"), Message("letter by letter")),
    "quatrains": (Message("Quatrains"), Message("rhymed verse")),
    "tang-poems": (Message("Tang poems"), Message("Chinese verse")),
}
_OPENS_ON = {"en": ("ag-news",), "zh": ("quatrains", "tang-poems")}
_EXAMPLES: dict[str, dict[str, list[str]]] = json.loads((STATIC / "examples.json").read_bytes())


def default_set(studio: Studio, t: Words) -> str:
    shipped = studio.library.shipped_sets
    return next((name for name in (*_OPENS_ON[t.language], *shipped) if name in shipped), "")


def set_of(model: Model) -> str:
    """The name of the set that a model belongs to, as a menu has it."""
    return model.name.partition("/")[0]


def row_title(row: RunRow, t: Words) -> str:
    return t(SHIPPED[row.id][0]) if row.id in SHIPPED else "📣 " * row.published + row.name


def title_of(studio: Studio, owner: str, name: str, t: Words) -> str:
    """What the page calls a set, given its name or that of one of its models."""
    name = name.partition("/")[0]
    if name in studio.library.shipped_sets:
        return t(SHIPPED[name][0]) if name in SHIPPED else name
    return next((row_title(row, t) for row in studio.rows(owner) if row.id == name), "")


def _with_phrase(name: str, t: Words) -> str:
    return " · ".join(map(t, SHIPPED[name])) if name in SHIPPED else name


def options(studio: Studio, owner: str, t: Words, singles: bool = False) -> list[tuple[str, str]]:
    """The sets that a visitor can use, their own first. With `singles`, each followed by its models."""
    listed = []
    for row in studio.rows(owner, shipped=True) if owner else []:
        if row.cells and (not row.active or row.phase == "scoring"):
            title = row_title(row, t)
            listed.append((row.id, _with_phrase(row.id, t) if row.kind == "shipped" else title))
            listed += [(f"{row.id}/{cell}", f"{title} / {cell.upper()}") for cell in row.cells if singles]
    return listed


def model_menu(tab: Tab, name: str, label: object, singles: bool = False, blank: str = "") -> Html:
    """A menu for the field `name`. It keeps up with the visitor's runs, and lets go of a deleted one.

    `blank` is the label of an option that chooses nothing.
    """

    def drawn(listed: list[tuple[str, str]]) -> Html:
        return controls.field(label, controls.menu(name, [("", blank)] * bool(blank) + listed))

    def refresh(form: Form) -> Effect:
        listed = options(tab.studio, form.owner, tab.t, singles)
        effect = Effect(html=drawn(listed))
        if form[name] and form.text(name) not in dict(listed):
            effect["set"] = {name: None}
        return effect

    method: Callable[[Form], Effect] = view(name, live=True)(refresh)
    tab.methods[f"menu of {name}"] = method
    shipped = [(each, _with_phrase(each, tab.t)) for each in tab.studio.library.shipped_sets]
    return slot(f"menu of {name}", drawn(shipped), "menu")


def written(name: str, kind: str) -> list[str]:
    """A shipped set's example `prompts`, `texts`, `typos` or `acrostics`."""
    return _EXAMPLES.get(name.partition("/")[0], {}).get(kind, [])


def opening(corpus: Corpus, length: int, chance: random.Random) -> list[str]:
    """The first tokens of some line: a held-out one, if any text was held out."""
    ids = corpus.held_out.get("valid", corpus.train)
    is_break = (ids == EOS) | (ids == (corpus.vocabulary.encode(["\n"])[0] or EOS))
    starts = np.flatnonzero(np.append(True, is_break[:-1]) & ~is_break)
    start = chance.choice(starts) if len(starts) else 0
    return [corpus.vocabulary.spell(i) for i in ids[start : start + length].tolist() if i != UNK]


def example_texts(studio: Studio, owner: str, name: str) -> list[str]:
    """A real text, its tokens scrambled, one of them repeated, and perhaps a typo. May read the corpus."""
    if texts := written(name, "texts"):
        return texts + written(name, "typos")
    model = studio.library.models(owner, name)[0]
    if (corpus := studio.corpora.training_text(owner, model)) is None:
        return []
    chance = random.Random(0)
    tokens = opening(corpus, 2 * span_for(model) - 2, chance)
    repeated = [token for token in tokens if token.strip("\0 \n\t")][:1] * len(tokens)
    versions = (tokens, chance.sample(tokens, len(tokens)), repeated)
    return ["".join(corpus.tokenizer.spaced(each)).strip() for each in versions]


def own_or_example(form: Form, name: str, examples: list[str]) -> str:
    """What the user has typed in a field, or else the example that the field `example` numbers."""
    if form[name] is not None or not examples:
        return form.text(name)
    return examples[form.integer("example") % len(examples)]

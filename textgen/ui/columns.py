"""The Generate tab's columns: which model and settings each has, and the card that frames it."""

import asyncio
from collections.abc import Iterable
from dataclasses import dataclass, replace

from textgen.models.checkpoint import Model
from textgen.service.studio import Studio
from textgen.settings import Sampling
from textgen.ui import controls, sets
from textgen.ui.markup import NOTHING, Html, amount, cell_name, join, tag, term, tint
from textgen.ui.terms import EXPLAINED, LABELS, explained
from textgen.ui.wiring import Entry, Form
from textgen.ui.words import Words

SETTINGS = ("length", "seed", "top_k", "top_p")
_ALPHABET = 500  # a larger vocabulary of characters is taken for Chinese, where each says more


@dataclass(frozen=True)
class Column:
    model: Model
    settings: Sampling
    source: str  # what the page calls the model's set
    named: bool  # the columns come from several sets, so each says which
    slider: str  # the field that its slider moves


async def chosen(studio: Studio, form: Form, t: Words) -> list[Column]:
    """A column for each model of the set, except where the user has put another model."""
    models = dict(enumerate(await studio.models(form.owner, form["models"])))
    for place in range(3):
        if name := form[f"column.{place}"]:
            others = await studio.models(form.owner, name)
            models[place] = others[min(place, len(others) - 1)]
    names = {sets.set_of(model) for model in models.values()}
    titles = {name: await asyncio.to_thread(sets.title_of, studio, form.owner, name, t) for name in names}
    given = {name: value for name, value in form.family("sampling").items() if name in SETTINGS}
    shared = Sampling.pick(given)
    seed = shared.seed if shared.seed >= 0 else form.integer("draw")
    found = []
    for place, model in sorted(models.items()):
        slider = "temperature" if form["linked"] else f"temperature.{place}"
        typed = form.text(slider).strip() or form.text("temperature").strip() or str(Sampling.temperature)
        # Columns that shared their random numbers would often start alike.
        settings = replace(shared, seed=seed + place, temperature=typed)  # type: ignore[arg-type]
        if "length" not in given:
            settings = replace(settings, length=length_for(model))
        found.append(Column(model, settings, titles[sets.set_of(model)], len(names) > 1, slider))
    return found


def length_for(model: Model) -> int:
    """About as many tokens as fill a card."""
    if model.tokenizer.kind != "char":
        return 50
    return 200 if len(model.vocabulary) < _ALPHABET else 36


def card(column: Column, body: Html, t: Words, footer: Html = NOTHING, slider: bool = True) -> Html:
    model, sizes = column.model, column.model.network.sizes
    size = t("{total} parameters", total=amount(sizes.total))
    about = t(EXPLAINED["parameters"]) + " " + t("Here, {count}.", count=amount(sizes.recurrent))
    head = tag(
        "header", cell_name(model.cell), tag("small", column.source if column.named else term(size, about))
    )
    label = explained("temperature", t("Temperature"), t)
    heat = controls.slider(column.slider, label, 0, 2, 0.05) if slider else ""
    parts = head, tag("div.text", body), tag("footer", footer), heat
    return tag("article.card", *parts, style=tint(model.cell), data_cell=model.cell)


def side_by_side(cards: Iterable[Html], t: Words, remark: Html = NOTHING) -> Html:
    linked = controls.tick("linked", t("Move the temperatures together"))
    return join([tag("div.columns", *cards), tag("div.row.under", tag("div", remark), linked)])


def entry(column: Column, prompt: str, body: Html, t: Words) -> Entry:
    names = ("temperature", "top_k", "top_p", "length", "seed")
    settings = [(t("Prompt"), prompt), *((t(LABELS[n]), str(getattr(column.settings, n))) for n in names)]
    if column.settings.acrostic:
        settings.append((t("Acrostic"), column.settings.acrostic))
    title = f"{column.source} / {column.model.cell.upper()}"
    return Entry(
        kind="text", title=title, html=tag("div", body, style=tint(column.model.cell)), settings=settings
    )

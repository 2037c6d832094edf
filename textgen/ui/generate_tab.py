"""The Generate tab: models continue one prompt, side by side."""

import asyncio
import random
from collections.abc import AsyncIterator
from dataclasses import replace

import numpy as np

from textgen.data.files import read_lines
from textgen.data.tokenizer import visible
from textgen.inference import generation, texts
from textgen.inference.beam import Beam, result_lines
from textgen.messages import Message, TextgenError
from textgen.service import limits
from textgen.service.records import Waiting
from textgen.service.workers import is_quick
from textgen.settings import Sampling, Search
from textgen.ui import columns, controls, markup, sets, writing
from textgen.ui.columns import Column
from textgen.ui.controls import button, field, line, only_if, tick
from textgen.ui.markup import NOTHING, Html, join, note, tag
from textgen.ui.terms import explained, setting_label
from textgen.ui.wiring import Effect, Form, Tab, action, slot, view

_ASKED = ("models", "column", "prompt", "example")  # the models and the prompt
_DRAWN = ("linked", "temperature", "sampling")  # how tokens are drawn
_NEXT_TOKENS = 10


class GenerateTab(Tab):
    name = "generate"
    resets = {"models": ("example", "acrostic", "column"), "mode": ("acrostic",)}

    def title(self) -> str:
        return self.t("Generate")

    def about(self) -> str:
        return self.t(
            "Each model continues the same prompt, drawing one token at a time from its predictions."
        )

    def defaults(self) -> dict[str, object]:
        return {
            "models": sets.default_set(self.studio, self.t),
            "mode": "texts",
            "linked": True,
            "copies": False,
            "draw": 0,  # the seed, unless one is given; Generate rolls a new one
            "temperature": str(Sampling.temperature),
            **{f"sampling.{name}": f"{getattr(Sampling, name):g}" for name in ("top_k", "top_p")},
            **{f"search.{name}": str(getattr(Search, name)) for name in ("width", "length")},
            "search.normalise": False,
            **{f"column.{place}": "" for place in range(3)},
        }

    def layout(self) -> Html:
        t = self.t
        prompt = controls.box("prompt", "go", placeholder=t("Type the start of a text, or leave it empty"))
        modes = {"texts": t("Text"), "next": t("Next token"), "beams": t("Beam search")}
        label, back = explained("prompt", t("Prompt"), t), button(t("Clear"), "link", set={"acrostic": None})
        instead = tag("div.row.instead", t("The acrostic takes the prompt's place."), back)
        top = tag(
            "div.bar",
            sets.model_menu(self, "models", t("Models")),
            only_if("acrostic", [""], field(label, prompt), style="grows"),
            controls.unless(
                "acrostic", [""], tag("div.field", tag("span.label", label), instead), style="grows"
            ),
            button(t("Generate"), "primary", id="go", roll="draw", set={"prompts": None}),
        )
        numbers = (
            field(setting_label(name, t), line(f"sampling.{name}", placeholder=hint))
            for name, hint in (("length", ""), ("seed", t("random")), ("top_k", ""), ("top_p", ""))
        )
        menus = (
            sets.model_menu(self, f"column.{n}", t("Model in column {number}", number=n + 1), True, "—")
            for n in range(3)
        )
        search = tag(
            "div.row",
            field(setting_label("width", t), line("search.width"), "inline"),
            field(t("Longest beam, in tokens"), line("search.length"), "inline"),
            tick("search.normalise", t("Rank beams by log-probability per token")),
            controls.upload(t("Search from a file of prompts"), "take_prompts", style="small"),
        )
        return join([
            top,
            tag("div.row", slot("examples"), controls.changed(), controls.switch("mode", modes.items())),
            only_if("mode", ["texts"], slot("texts", style="main")),
            only_if("mode", ["next"], slot("next_tokens", style="main")),
            only_if("mode", ["beams"], search, slot("beams", style="main")),
            controls.fold(
                t("More settings"),
                tag("div.grid", *numbers, *menus),
                tag(
                    "div.row",
                    tick("copies", t("Underline text copied from the corpus")),
                    button(t("Random held-out prompt"), "small", do="held_out_prompt"),
                ),
            ),
        ])  # fmt: skip

    @view("models", "example")
    async def examples(self, form: Form) -> Effect:
        t, name = self.t, form.text("models")
        chips = [
            button(each, "chip", set={"example": number, "prompt": None, "acrostic": None})
            for number, each in enumerate(sets.written(name, "prompts"))
        ]
        [model, *_] = await self.studio.models(form.owner, name)
        hints = sets.written(name, "acrostics")
        if hints or (generation.writes_lines(model) and name not in sets.SHIPPED):
            acrostic = line("acrostic", placeholder=t("such as {text}", text=hints[0]) if hints else "")
            labelled = field(explained("acrostic", t("Acrostic"), t), acrostic, "inline wide")
            chips.append(only_if("mode", ["texts"], labelled))
        automatic = {"prompt": self.prompt_of(form), "sampling.length": columns.length_for(model)}
        return Effect(html=tag("div.chips", *chips), automatic=automatic)

    @action("models")
    def held_out_prompt(self, form: Form) -> Effect:
        model = self.studio.library.models(form.owner, form["models"])[0]
        corpus = self.studio.corpora.training_text(form.owner, model)
        if corpus is None or "valid" not in corpus.held_out:
            raise TextgenError("The held-out text of this model is not on the server.")
        tokens = sets.opening(corpus, texts.span_for(model) - 1, random.Random())
        return Effect(set={"prompt": "".join(model.tokenizer.spaced(tokens))}, tab=self.name)

    def prompt_of(self, form: Form) -> str:
        prompt = sets.own_or_example(form, "prompt", sets.written(form.text("models"), "prompts"))
        limits.check(Message("The prompt's length in characters"), len(prompt), limits.PROMPT_CHARACTERS)
        return prompt

    @view(*_ASKED, *_DRAWN, "draw", "acrostic", "copies")
    async def texts(self, form: Form) -> AsyncIterator[Effect]:
        t, chosen = self.t, await columns.chosen(self.studio, form, self.t)
        acrostic = "".join(form.text("acrostic").split())
        prompt = "" if acrostic else self.prompt_of(form)
        chosen = [replace(c, settings=replace(c.settings, acrostic=acrostic, finish=True)) for c in chosen]
        asked = [(each.model.name, each.settings) for each in chosen]
        async for written in self.studio.generate(form.owner, asked, prompt):
            pairs = [(column, text) for column, (_, _, text) in zip(chosen, written, strict=True)]
            share = min(text.tokens / max(1, column.settings.length) for column, text in pairs)
            cards = (columns.card(c, writing.laid_out(c.model, prompt, text, t), t) for c, text in pairs)
            if not all(text.done for _, text in pairs):
                yield Effect(html=columns.side_by_side(cards, t), wait=t("Writing…"), share=share)
        if needs_corpus := form["copies"] or any(texts.is_list(each.model) for each in chosen):
            yield Effect(wait=t("Comparing with the corpus…"))

        def finished() -> Html:
            cards = [self.text_card(form, prompt, *pair) for pair in pairs]
            is_verse = any(writing.is_verse(prompt + text.text) for _, text in pairs)
            key = note(explained("rhyme", t("Shaded line ends rhyme."), t)) if is_verse else NOTHING
            return columns.side_by_side(cards, t, key)

        yield Effect(html=await asyncio.to_thread(finished) if needs_corpus else finished())

    def text_card(self, form: Form, prompt: str, column: Column, text: generation.Generation) -> Html:
        t, model = self.t, column.model
        span, is_list = texts.span_for(model), texts.is_list(model)
        facts = [t("Seed {seed}", seed=column.settings.seed)]
        corpus = self.studio.corpora.training_text(form.owner, model) if form["copies"] or is_list else None
        copied: list[bool] = []
        new: list[bool] = []
        if corpus and is_list:
            new = texts.new_documents(model, writing.entries(prompt, text), corpus)
            facts.append(t("{new} of {count} are new", new=sum(new), count=len(new)))
        elif corpus and text.ids:
            copied = texts.copied(np.array(text.ids, np.int32), corpus.train, span).tolist()
            facts.append(t("{share:.0%} copied", share=sum(copied) / len(copied)))
        elif form["copies"]:
            facts.append(t("its corpus is not on the server"))
        if (repeated := texts.repetition(text.pieces, span // 2)) >= 0.005:
            facts.append(t("{share:.0%} repeated", share=repeated))
        body = writing.laid_out(model, prompt, text, t, copied, new)
        made = {"models": sets.set_of(model), "text": (prompt + text.text).rstrip("\n")}
        buttons = [
            button(t("Score this"), "small", tab="perplexity", set=made | {"file": None}),
            button(t("Look inside"), "small", tab="inside", set=made | {"cell": model.cell}),
            controls.add_to_report(columns.entry(column, prompt, body, t), t),
        ]
        footer = join([markup.unknown_note(text.unknown, t), tag("div.chips", *buttons)])
        return columns.card(column, join([body, tag("small", " · ".join(facts))]), t, footer)

    @view(*_ASKED, *_DRAWN, when="typing")
    async def next_tokens(self, form: Form) -> Html:
        t, prompt, chosen = self.t, self.prompt_of(form), await columns.chosen(self.studio, form, self.t)
        steps = self.studio.crowd.steps
        found = await self.studio.work(
            form.owner,
            lambda: [
                generation.next_tokens(c.model, prompt, c.settings, _NEXT_TOKENS, steps(c.model))
                for c in chosen
            ],
            is_quick([each.model for each in chosen], prompt),
        )

        def bar(token: str, text: str, chance: float) -> Html:
            length = tag("i", style=f"width:{55 * chance:.1f}%")
            label = join([tag("span", visible(token)), length, tag("small", markup.percent(chance))])
            return button(label, "chance", set={"prompt": prompt + text})

        cards = (
            columns.card(column, join(bar(*each) for each in tokens), t, NOTHING)
            for column, tokens in zip(chosen, found, strict=True)
        )
        hint = t("Click one to add it to the prompt.")
        return columns.side_by_side(
            cards, t, note(explained("token", t("Each token's chance."), t), " ", hint)
        )

    @action()
    def take_prompts(self, form: Form) -> Effect:
        form.files()
        return Effect(set={"prompts": form["files"]})

    @view(*_ASKED, "search", "prompts")
    async def beams(self, form: Form) -> AsyncIterator[Effect]:
        t, chosen = self.t, await columns.chosen(self.studio, form, self.t)
        files, settings = form.files("prompts"), Search.pick(form.family("search"))
        prompts = await asyncio.to_thread(read_lines, files[0][1]) if files else [self.prompt_of(form)]
        async for found in self.studio.search(form.owner, [c.model for c in chosen], prompts, settings):
            if isinstance(found, Waiting):
                yield controls.waiting(found, t("Searching…"), t)
                continue
            pairs = zip(chosen, found, strict=True)
            cards = tag(
                "div.columns", *(self.beam_card(column, prompts, beams) for column, (_, beams) in pairs)
            )
            about = note(explained("beam", t("Each continuation, after its log-probability."), t))
            if files:
                first = t("{name}: this is the first of {count} prompts; the result file has them all.",
                          name=files[0][0], count=len(prompts))  # fmt: skip
                about = note(first, " ", button(t("Use the typed prompt"), "link", set={"prompts": None}))
            yield Effect(html=join([cards, tag("div.row.under", about)]))

    def beam_card(self, column: Column, prompts: list[str], found: list[list[Beam]]) -> Html:
        t, start = self.t, tag("span.prompt", "…" * (len(prompts[0]) > 40) + prompts[0][-40:] + "…")
        rows = (
            [
                f"{beam.log_probability:.4f}",
                join([beam.text, tag("small", t(" (cut off)") * (not beam.finished))]),
            ]
            for beam in found[0]
        )
        file = "".join(map(result_lines, range(len(prompts)), prompts, found))
        save = button(t("Save the result file"), "small", save=(f"beams-{column.model.cell}.txt", file))
        return columns.card(column, markup.table(["ln p", start], rows), t, save, slider=False)

"""The Generate tab: three models continue one prompt."""

import asyncio
import random
from collections.abc import AsyncIterator
from dataclasses import replace
from typing import Any

import gradio as gr
import numpy as np

from textgen.data.tokenizer import visible
from textgen.inference import inside
from textgen.inference.sampling import Generation
from textgen.messages import Message, TextgenError
from textgen.models.checkpoint import Model
from textgen.models.network import count_parameters
from textgen.service import limits
from textgen.service.workers import is_quick
from textgen.settings import CELLS, Sampling
from textgen.ui import examples, markup
from textgen.ui.beam_panel import BeamPanel, Lanes
from textgen.ui.markup import Html, cell_name, note, tag
from textgen.ui.parts import Form, Page, Updates, panel, setting_field, setting_of


class GenerateTab:
    def __init__(self, page: Page) -> None:
        self.page, t = page, page.t
        self.studio, self.t = page.studio, t
        prompts = examples.written(page.default_set(), "prompts")
        with gr.Row(equal_height=True):
            self.models = page.model_menu(t("Models"), scale=2, elem_id="generate-models")
            self.prompt = gr.Textbox(
                prompts[0] if prompts else "",
                label=t("Prompt"),
                scale=7,
                min_width=260,
                max_lines=3,
                elem_id="prompt",
                placeholder=t("Type the start of a text, or leave it empty"),
            )
            self.button = gr.Button(t("Generate"), variant="primary", scale=1, elem_id="generate")
        self.examples = panel(
            examples.chips("prompt", prompts, prompts), clicks=True, elem_id="prompt-examples"
        )
        self.columns, self.sliders, self.score_buttons = [], [], []
        with gr.Row():
            for cell in CELLS:
                with gr.Column(min_width=280, elem_classes=["lane", cell]):
                    self.columns.append(
                        panel(self.card(cell, note(t("Press Generate."))), elem_id=f"text-{cell}")
                    )
                    with gr.Row(equal_height=True):
                        slider = gr.Slider(
                            0,
                            2,
                            Sampling.temperature,
                            step=0.05,
                            label=t("Temperature"),
                            scale=3,
                            buttons=[],
                            elem_id=f"temperature-{cell}",
                        )
                        self.sliders.append(slider)
                        self.score_buttons.append(
                            gr.Button(
                                t("Score this"), size="md", scale=1, min_width=90, elem_id=f"score-{cell}"
                            )
                        )
        self.problem = panel(elem_id="generate-problem")

        with gr.Accordion(t("Sampling settings"), open=False):
            with gr.Row():
                names = ("length", "seed", "top_k", "top_p")
                self.settings = {
                    name: setting_field(setting_of(Sampling, name), t, elem_id=name) for name in names
                }
                self.linked = gr.Checkbox(True, label=t("Move the temperatures together"))
            with gr.Row(equal_height=True):
                self.overrides = [
                    page.model_menu(t("Model in column {number}", number=n), blank=True) for n in (1, 2, 3)
                ]
                self.held_out = gr.Button(t("Random held-out prompt"))
                self.copies = gr.Checkbox(False, label=t("Underline text copied from the corpus"))
        with gr.Accordion(t("Next token"), open=False) as self.next_fold:
            self.bars = panel(clicks=True, elem_id="next-tokens")
        self.beams = BeamPanel(page, self.prompt, self.lanes)
        self.next_open = gr.Checkbox(False, visible="hidden")

    def wire(self) -> None:
        page, chosen = self.page, [self.models, self.prompt, *self.overrides]
        inputs: list[Any] = [*chosen, *self.sliders, *self.settings.values()]
        for slider in self.sliders:
            slider.input(
                None,
                [slider, self.linked, *self.sliders],
                self.sliders,
                js="(moved, linked, ...all) => linked ? all.map(() => moved) : all",
            )
        released = [slider.release for slider in self.sliders]
        asked = [self.button.click, self.prompt.submit, self.examples.select, self.copies.input, *released]
        page.on(asked, self.generate, [*inputs, self.copies], self.columns, self.problem)
        swapped = page.on(
            [self.models.change],
            self.new_set,
            [self.models, self.prompt, self.examples],
            [self.examples, self.prompt],
            self.problem,
        )
        page.on([swapped.then], self.generate, [*inputs, self.copies], self.columns, self.problem)
        page.on([self.held_out.click], self.held_out_prompt, [self.models], [self.prompt], self.problem)

        self.next_fold.expand(None, None, self.next_open, js="() => true")
        self.next_fold.collapse(None, None, self.next_open, js="() => false")
        # The bars follow every keystroke and slider move, but only while they are open.
        self.next_tick = gr.Number(0, visible="hidden")
        changed = [each.change for each in [self.next_open, *inputs]]
        gr.on(changed, None, [self.next_open, self.next_tick], self.next_tick, js="(open, n) => n + open")
        page.on([self.next_tick.change], self.next_tokens, inputs, [], self.bars)
        self.beams.wire(chosen)

    def card(self, cell: str, body: Html, about: str = "", footer: Html = markup.NOTHING) -> Html:
        return tag(
            f"div.card.{cell}",
            tag("header", cell_name(cell), tag("small", about)),
            tag("div.text", body),
            tag("footer", footer),
        )

    async def lanes(self, form: Form) -> Lanes:
        """The model and the settings of each column that has a model."""
        settings = Sampling.pick({name: form.get(each) for name, each in self.settings.items()})
        lanes = {}
        for lane, cell in enumerate(CELLS):
            models = await self.studio.models(form.owner, form[self.overrides[lane]] or form[self.models])
            if not (form[self.overrides[lane]] and len(models) == 1):
                models = [model for model in models if model.cell == cell]
            if models:
                lanes[lane] = models[0], replace(settings, temperature=form.get(self.sliders[lane], 1))
        return lanes

    async def generate(self, form: Form) -> AsyncIterator[Updates]:
        prompt, lanes, t = form.text(self.prompt), await self.lanes(form), self.t
        blank = {
            column: self.card(cell, note(t("This set has no such model.")))
            for column, cell in zip(self.columns, CELLS, strict=True)
        }
        asked = [(model.name, settings) for model, settings in lanes.values()]
        async for texts in self.studio.generate(form.owner, asked, prompt):
            cards = {
                self.columns[lane]: self.text_card(prompt, *text)
                for lane, text in zip(lanes, texts, strict=True)
            }
            yield {**blank, **cards, self.problem: ""}
        for lane, text in zip(lanes, texts, strict=True) if form[self.copies] else ():
            corpus = await asyncio.to_thread(self.studio.corpora.training_text, form.owner, text[0])
            if corpus is None:
                raise TextgenError("The training corpus of this model is not on the server.")
            copies = await asyncio.to_thread(
                inside.copied, np.array(text[2].ids, np.int32), corpus.train, inside.span_for(text[0])
            )
            yield {self.columns[lane]: self.text_card(prompt, *text, copies.tolist())}

    def text_card(
        self,
        prompt: str,
        model: Model,
        settings: Sampling,
        text: Generation,
        copies: list[bool] | None = None,
    ) -> Html:
        t = self.t
        pieces = (
            [tag("u", p) if copy else p for p, copy in zip(text.pieces, copies, strict=True)]
            if copies
            else text.pieces
        )
        recurrent, total = count_parameters(model.cell, len(model.vocabulary), model.network.shape)
        about = t(
            "{recurrent:.2f}M recurrent, {total:.2f}M in all", recurrent=recurrent / 1e6, total=total / 1e6
        )
        facts = ""
        if text.tokens == settings.length > 0:
            facts = t(
                "Seed {seed} · {speed:,.0f} tokens/s · {share:.0%} repeated",
                seed=settings.seed,
                speed=text.tokens / text.seconds,
                share=inside.repetition(text.pieces, inside.span_for(model) // 2),
            )
        if copies:
            facts += t(" · {share:.0%} copied", share=sum(copies) / len(copies))
        body = markup.join([tag("span.prompt", prompt), tag("span.continuation", *pieces)])
        return self.card(
            model.cell, body, about, markup.join([markup.unknown_note(text.unknown, t), tag("small", facts)])
        )

    def new_set(self, form: Form) -> Updates:
        prompts = examples.written(form[self.models], "prompts")
        keep = examples.stays(form.text(self.prompt), form.text(self.examples), prompts)
        return {
            self.examples: examples.chips("prompt", prompts, prompts),
            self.prompt: gr.skip() if keep else next(iter(prompts), ""),
        }

    def held_out_prompt(self, form: Form) -> Updates:
        model = self.studio.library.models(form.owner, form[self.models])[0]
        corpus = self.studio.corpora.training_text(form.owner, model)
        if corpus is None or "valid" not in corpus.held_out:
            raise TextgenError("The held-out text of this model is not on the server.")
        tokens = examples.opening(corpus, inside.span_for(model) - 1, random.Random())
        return {self.prompt: "".join(model.tokenizer.spaced(tokens)), self.problem: ""}

    async def next_tokens(self, form: Form) -> AsyncIterator[Updates]:
        prompt, lanes = form.text(self.prompt), (await self.lanes(form)).values()
        limits.check(Message("The prompt's length"), len(prompt), limits.PROMPT_CHARACTERS)
        found = await self.studio.work(
            form.owner,
            lambda: [inside.next_tokens(model, prompt, each) for model, each in lanes],
            is_quick([model for model, _ in lanes], prompt),
        )
        columns = []
        for (model, _), tokens in zip(lanes, found, strict=True):
            bars = (
                tag(
                    "button.bar",
                    tag("span", visible(token)),
                    tag("i", style=f"width:{60 * chance:.1f}%"),
                    tag("small", markup.percent(chance)),
                    data_append="prompt",
                    data_text=text,
                )
                for token, text, chance in tokens
            )
            columns.append(tag(f"div.{model.cell}", cell_name(model.cell), *bars))
        hint = note(self.t("Each token's chance under your settings. Click one to add it to the prompt."))
        yield {self.bars: markup.join([tag("div.thirds", *columns), hint])}

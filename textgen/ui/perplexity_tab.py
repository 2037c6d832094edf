"""The Perplexity tab: how surprised is each model by a text, and where?"""

import asyncio
import random
from collections.abc import AsyncIterator
from pathlib import Path

import gradio as gr

from textgen.data.tokenizer import visible
from textgen.inference import inside
from textgen.inference.scoring import spelling
from textgen.lab.q06_memory import reach_chart
from textgen.lab.q08_gates import gates_chart
from textgen.messages import TextgenError
from textgen.service.studio import Waiting
from textgen.service.workers import is_quick
from textgen.ui import examples, markup, pictures, scores
from textgen.ui.markup import Html, note, tag
from textgen.ui.parts import Form, Page, Updates, panel, plot

_LOOKED_AT = 120  # tokens, in the views of memory and gates


class PerplexityTab:
    def __init__(self, page: Page) -> None:
        self.page, t = page, page.t
        self.studio, self.t = page.studio, t
        texts = examples.written(page.default_set(), "texts")
        with gr.Row(equal_height=True):
            self.models = page.model_menu(t("Models"), scale=2, elem_id="score-models")
            self.text = gr.Textbox(
                texts[0] if texts else "",
                label=t("Text"),
                scale=7,
                min_width=260,
                max_lines=3,
                elem_id="score-text",
            )
            self.button = gr.Button(t("Score"), variant="primary", scale=1, elem_id="score")
        self.examples = panel(self.chips(texts), clicks=True, elem_id="score-examples")
        self.result = panel(elem_id="scores")
        with gr.Accordion(t("Least likely tokens"), open=False):
            self.surprises = panel(elem_id="surprises")
        with gr.Accordion(t("Every token, and the worked formula"), open=False):
            self.formula, self.table = panel(elem_id="formula"), panel(elem_id="token-table")
        with gr.Accordion(t("Inside the models: memory and gates"), open=False) as self.inside_fold:
            self.position = gr.Number(
                0,
                label=t("Explain token number (0: the last), or click a token"),
                precision=0,
                elem_id="position",
            )
            self.memory = panel(clicks=True, elem_id="memory")
            with gr.Row():
                with gr.Column(scale=2):
                    self.reach = plot(320, elem_id="reach")
                with gr.Column(scale=3):
                    self.gates = plot(320, elem_id="gates")
        with gr.Accordion(t("Score a file, or save as CSV"), open=False), gr.Row(equal_height=True):
            self.column = gr.Textbox(
                label=t("The column that holds a table's text"), placeholder="—", max_lines=1
            )
            self.encoding = gr.Textbox(label=t("The files' encoding"), placeholder="—", max_lines=1)
            self.file = gr.UploadButton(t("Score a file"), elem_id="score-file")
            self.save = gr.Button(t("Save every token as CSV"), elem_id="save-csv")
        self.download = panel(clicks=True)
        self.inside_open = gr.Checkbox(False, visible="hidden")

    def wire(self) -> None:
        page, typed = self.page, [self.models, self.text, self.position, self.inside_open]
        self.inputs, self.views = typed, [self.memory, self.reach, self.gates]
        self.outputs = [self.surprises, self.formula, self.table, *self.views]
        self.inside_fold.expand(None, None, self.inside_open, js="() => true")
        self.inside_fold.collapse(None, None, self.inside_open, js="() => false")
        page.on(
            [self.button.click, self.text.submit, self.examples.select],
            self.score,
            typed,
            self.outputs,
            self.result,
        )
        page.on(
            [self.file.upload],
            self.score,
            [*typed, self.file, self.column, self.encoding],
            self.outputs,
            self.result,
            preprocess=False,
        )
        page.on(
            [self.inside_open.change, self.position.change], self.look_again, typed, self.views, self.memory
        )
        swapped = page.on(
            [self.models.change],
            self.new_set,
            [self.models, self.text, self.examples],
            [self.examples, self.text],
            self.result,
        )
        page.on([swapped.then], self.score, typed, self.outputs, self.result)
        page.on([self.save.click], self.csv, [], [], self.download)

    def chips(self, texts: list[str]) -> Html:
        labels = (self.t("A real sentence"), self.t("Scrambled"), self.t("Repeated"))
        return examples.chips("score-text", labels, texts)

    def new_set(self, form: Form) -> Updates:
        if not (texts := examples.written(form[self.models], "texts")):
            model = self.studio.library.models(form.owner, form[self.models])[0]
            if corpus := self.studio.corpora.training_text(form.owner, model):
                texts = examples.texts_from(corpus, 2 * inside.span_for(model) - 2)
        keep = not texts or examples.stays(form.text(self.text), form.text(self.examples), texts)
        return {self.examples: self.chips(texts), self.text: gr.skip() if keep else texts[0]}

    async def score(self, form: Form) -> AsyncIterator[Updates]:
        t, reading = self.t, {}
        files = self.page.uploaded(form.get(self.file, []))
        file: Path | None = files[0][1] if files else None
        if file:
            reading = {"column": form.text(self.column), "encoding": form.text(self.encoding)}
        async for result in self.studio.score(
            form.owner, form[self.models], form.text(self.text), file, **reading
        ):
            if isinstance(result, Waiting):
                yield {self.result: markup.waiting_note(result, t)}
        assert not isinstance(result, Waiting)
        source = note(files[0][0]) if file else ""
        yield {self.result: markup.join([source, scores.figures(result, t), scores.coloured(result, t)])}
        quick = is_quick([model for model, _ in result], tokens=min(scores.SHOWN, result[0][1].tokens))
        surprises, table = await self.studio.work(form.owner, lambda: scores.details(result, t), quick)
        yield {self.surprises: surprises, self.table: table, self.formula: scores.formula(result, t)}
        async for updates in self.look_again(form):
            yield updates

    async def look_again(self, form: Form) -> AsyncIterator[Updates]:
        if form[self.inside_open]:
            scored = self.studio.last_scores(form.owner)
            position, models = int(form[self.position] or 0), [model for model, _ in scored]
            passes = 3  # forward, backward, and again for the gates
            quick = is_quick(models, tokens=passes * min(_LOOKED_AT, scored[0][1].tokens))
            yield await self.studio.work(form.owner, lambda: self.look_inside(scored, position), quick)

    def look_inside(self, scored: scores.Scores, position: int) -> Updates:
        t, group = self.t, scores.groups(scored)[0]
        tokens = spelling(*group[0], _LOOKED_AT)
        if len(tokens) < 2:
            raise TextgenError("Score a text of two tokens or more.")
        chosen = min(max(2, position or len(tokens)), len(tokens))
        sways = {model.cell: inside.memory(model, score.ids[:chosen]) for model, score in group}
        padding = [0.0] * (len(tokens) - chosen + 1)
        shades = [(sway / (sway.max() or 1)).tolist() + padding for sway in sways.values()]
        tips = [
            [f"#{i}: {value:.2g}" for i, value in enumerate(sway.tolist() + padding, 1)]
            for sway in sways.values()
        ]
        caption = t(
            "How much each earlier token sways the prediction of token {number}, “{token}”: the "
            "size of the gradient, with each row scaled to its largest.",
            number=chosen,
            token=visible(tokens[chosen - 1]),
        )
        back = {cell: row[: chosen - 1][::-1] for cell, row in zip(sways, shades, strict=True)}
        gates = gates_chart([model for model, _ in group], tokens, group[0][1].ids[:_LOOKED_AT])
        return {
            self.memory: markup.join(
                [note(caption), scores.aligned(list(sways), tokens, shades, tips, [chosen - 1], "position")]
            ),
            self.reach: pictures.chart(reach_chart(back, chosen - 1), t),
            self.gates: pictures.chart(gates, t),
        }

    async def csv(self, form: Form) -> AsyncIterator[Updates]:
        text = await asyncio.to_thread(scores.as_csv, self.studio.last_scores(form.owner))
        yield {self.download: tag("span", data_save="scores.csv", data_text=text, data_now=random.random())}

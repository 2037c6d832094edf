"""The Lab tab: one page of evidence for each of ten questions."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any

import gradio as gr

from textgen import lab
from textgen.lab.question import Chart, Evidence, Grid, Question
from textgen.ui import board, markup, pictures
from textgen.ui.markup import Html, note, tag
from textgen.ui.parts import Form, Page, Updates, panel, plot


class LabTab:
    def __init__(self, page: Page) -> None:
        self.page, t = page, page.t
        self.studio, self.t = page.studio, t
        self.heading = panel(clicks=True, elem_id="lab-heading")
        self.text = gr.Textbox(
            show_label=False, container=False, max_lines=2, elem_id="lab-text",
            label=t("Your text"), placeholder=t("Type your own text, and press Enter"),
        )  # fmt: skip
        self.options = panel(clicks=True, elem_id="lab-options")
        with gr.Row(elem_id="lab-evidence"):
            with gr.Column(scale=5, min_width=300):
                self.chips, self.plot = panel(elem_id="lab-chips"), plot(310, elem_id="lab-plot")
            with gr.Column(scale=4, min_width=300):
                self.table = panel(elem_id="lab-table")
        self.caption = panel(elem_id="lab-caption")
        with gr.Row(equal_height=True):
            gr.Textbox(
                show_label=False, container=False, max_lines=8, scale=6, elem_id="lab-answer",
                label=t("Your answer"), placeholder=t("Your answer"), interactive=True,
            )  # fmt: skip
            self.export = gr.Button(
                t("Export"), variant="primary", size="md", min_width=110, elem_id="export"
            )
            self.again = gr.Button(
                t("Run it again"), size="md", min_width=150, visible=False, elem_id="again"
            )
        self.status, self.method = panel(elem_id="lab-status"), panel(elem_id="lab-method")
        # The buttons in the markup fill in the first two. `live` is the question that was run again.
        self.number = gr.Textbox("1", visible="hidden", elem_id="lab-number")
        self.option = gr.Textbox(visible="hidden", elem_id="lab-option")
        self.live = gr.Textbox(visible="hidden")

    def wire(self, loaded: Any, opened: Any) -> None:
        page, asked = self.page, [self.number, self.option, self.text, self.live]
        shown = [
            self.heading,
            self.options,
            self.text,
            self.again,
            self.chips,
            self.plot,
            self.table,
            self.method,
        ]
        loaded(None, None, [self.number, page.tabs], js="() => textgen.linkedQuestion()")
        edits = [self.option.change, self.live.change, self.text.submit, self.text.blur]
        page.on([opened, self.number.change, *edits], self.show, asked, shown, self.caption)
        self.heading.change(None, self.number, js="(number) => textgen.turnTo(number)")
        page.on([self.again.click], self.run_again, [self.number], [self.live], self.status)
        page.tabs.change(None, js="() => { setTimeout(textgen.nameQuestion, 100) }")
        self.export.click(None, js="() => textgen.exportLab()")

    def heading_for(self, question: Question) -> Html:
        numbers = (
            tag("button", n, data_fill="lab-number", data_text=n, title=self.t(each.title),
                aria_pressed=str(each is question).lower())
            for n, each in lab.QUESTIONS.items()
        )  # fmt: skip
        return tag(
            "div.heading",
            tag("h2", f"{question.number}. {self.t(question.title)}"),
            tag("div.chips", *numbers),
        )

    async def show(self, form: Form) -> AsyncIterator[Updates]:
        question, t = lab.question(form[self.number]), self.t
        typed = form.text(self.text)
        own = typed and typed not in (t.label(each.example) for each in lab.QUESTIONS.values())
        if question.options:
            value = (
                form[self.option] if form[self.option] in question.options else next(iter(question.options))
            )
        else:
            value = typed if own else t.label(question.example)
        options = (
            tag(
                "button",
                t.label(label),
                data_fill="lab-option",
                data_text=key,
                aria_pressed=str(key == value).lower(),
            )
            for key, label in question.options.items()
        )
        yield {
            self.heading: self.heading_for(question),
            self.options: tag("div.chips", *options) if question.options else "",
            self.text: gr.skip() if question.options or value == typed else value,
        }
        live = form.text(self.live).startswith(f"{question.number}:")
        try:
            yield self.draw(question, await self.studio.lab.evidence(question, value, live))
        except Exception:
            yield {
                self.chips: tag("div.chipped"),
                self.table: "",
                self.method: "",
            }  # not another page's evidence
            raise

    def draw(self, question: Question, evidence: Evidence) -> Updates:
        t, picture = self.t, evidence.picture
        if isinstance(picture, Chart | Grid):
            drawn = pictures.chart(picture, t) if isinstance(picture, Chart) else pictures.grid(picture, t)
            updates: Updates = {self.plot: drawn, self.chips: ""}
        else:
            updates = {self.chips: pictures.chips(picture)}
        caption = tag("p", " ".join(map(t, evidence.caption)))
        command = tag("code.command", evidence.command) if evidence.command else ""
        method = [tag("p", t(question.method)), *(tag("code.command", line) for line in evidence.settings())]
        rows = ([tag("div", t.label(cell)) for cell in row] for row in evidence.rows)
        return updates | {
            self.again: gr.update(visible=bool(evidence.recording and question.trains)),
            self.table: markup.table(list(map(t.label, evidence.header)), rows),
            self.caption: markup.join([caption, command, note(" ".join(map(t, evidence.sources())))]),
            self.method: tag("details", tag("summary", t("Method")), *method, self.seeds(evidence)),
        }

    def seeds(self, evidence: Evidence) -> Html:
        """Each seed's own numbers; for a curve, its end."""
        seeds = evidence.recording.seeds if evidence.recording else []
        if len(seeds) < 2:
            return markup.NOTHING

        def shown(values: list[float]) -> str:
            return ", ".join(f"{v:.4g}" for v in values) if len(values) < 8 else f"… {values[-1]:.4g}"

        header = ["", *(self.t("Seed {seed}", seed=seed) for seed in range(len(seeds)))]
        return markup.table(header, ([name, *(shown(each[name]) for each in seeds)] for name in seeds[0]))

    async def run_again(self, form: Form) -> AsyncIterator[Updates]:
        question, t = lab.question(form[self.number]), self.t
        job = self.studio.lab.run_again(form.owner, question)
        while not job.done.is_set():
            waiting = board.place_in_queue(self.studio, job, t) if job.started is None else ""
            running = t("Question {number}: training run {race}…", number=question.number, race=job.race)
            yield {
                self.status: tag("div.status", waiting or running, tag("progress", value=f"{job.share:.2f}"))
            }
            await asyncio.sleep(0.4)
        problem = markup.problem(t(job.error)) if job.error else ""
        yield {self.status: problem, self.live: f"{question.number}:{job.id}" if job.recording else ""}

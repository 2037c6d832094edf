"""The Train tab: start a race and watch it."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any

import gradio as gr

from textgen.ui import board, figures
from textgen.ui.markup import tag
from textgen.ui.parts import Form, Page, Updates, panel, plot
from textgen.ui.runs_panel import RunsPanel
from textgen.ui.train_form import TrainForm


class TrainTab:
    def __init__(self, page: Page) -> None:
        self.page, t = page, page.t
        self.studio, self.t = page.studio, t
        with gr.Row(equal_height=True):
            self.asked = TrainForm(page)
            self.start_button = gr.Button(
                t("Start"), variant="primary", scale=1, min_width=110, elem_id="start"
            )
            self.stop_button = gr.Button(t("Stop"), interactive=False, scale=1, min_width=110, elem_id="stop")
        self.asked.add_text()
        self.message = self.asked.message
        with gr.Row(equal_height=True):
            with gr.Column(scale=5):
                self.status = panel(
                    tag("div.status", t("Press Start: the cells will race on the same batches.")),
                    elem_id="status",
                )
            self.use_button = gr.Button(
                t("Use these models"), interactive=False, size="md", scale=1, min_width=200, elem_id="use"
            )
        with gr.Row():
            with gr.Column(scale=3):
                self.plot = plot(400, figures.race({}, {}, "", t), elem_id="loss-plot")
            with gr.Column(scale=2):
                self.cards = panel(elem_id="train-cards")
        self.notes = panel(elem_id="train-notes")

        self.asked.add_folds()
        with gr.Accordion(t("Gradient norm, rate and epochs"), open=False):
            self.norms, self.epochs = plot(320, elem_id="norm-plot"), panel(elem_id="epochs")
        self.runs = RunsPanel(page)

    def wire(self, loaded: Any, opened: Any) -> None:
        page, runs = self.page, self.runs
        shown = [
            self.status,
            self.plot,
            self.cards,
            self.notes,
            self.norms,
            self.epochs,
            self.start_button,
            self.stop_button,
            self.use_button,
            runs.links,
            runs.menu,
            *page.model_menus,
        ]
        self.asked.wire(loaded, opened)
        page.on(
            [self.start_button.click],
            self.start,
            self.asked.inputs,
            [runs.menu, runs.asked],
            self.message,
            trigger_mode="once",
        )
        page.on([self.stop_button.click], self.stop, [runs.menu], [self.status], self.message)
        page.on(
            [runs.shown.change],
            self.watch,
            [runs.menu, runs.shown],
            shown,
            self.message,
            trigger_mode="multiple",
        )
        page.on([self.use_button.click], self.use, [runs.menu], [page.tabs, *page.model_menus], self.message)
        runs.wire(loaded, opened, self.message)

    def start(self, form: Form) -> Updates:
        item = self.studio.start_run(form.owner, self.asked.request(form))
        return {**self.runs.show(form.owner, item.id), self.message: ""}

    def stop(self, form: Form) -> Updates:
        self.studio.stop_run(form.owner, form[self.runs.menu])
        return {}

    def use(self, form: Form) -> Updates:
        self.studio.library.models(form.owner, form[self.runs.menu])
        return {
            **self.page.refreshed_menus(form.owner, form[self.runs.menu]),
            self.page.tabs: gr.Tabs(selected="generate"),
        }

    async def watch(self, form: Form) -> AsyncIterator[Updates]:
        """Redraw a run until it ends, or until this browser tab turns to another."""
        studio, t = self.studio, self.t
        sent: Updates = {}
        if not form[self.runs.menu]:
            return
        item = studio.shelf.get(form.owner, form[self.runs.menu])
        with self.runs.watching(form) as superseded:
            while not superseded():
                studio.shelf.get(form.owner, item.id)  # it may have been withdrawn
                job = studio.runs.get(item.id)
                active, own = bool(job and not job.done.is_set()), item.owner == form.owner
                lanes = await asyncio.to_thread(board.lanes, studio, item)
                histories = {cell: lane.history for cell, lane in lanes.items()}
                ready = not active or bool(job and job.phase == "evaluating")
                waiting = bool(active and job and job.started is None)
                updates = {
                    self.status: board.status(studio, item, lanes, t),
                    self.cards: board.cards(lanes, t),
                    self.notes: board.notes(studio, item, lanes, t),
                    self.epochs: board.epochs(lanes, t),
                    self.start_button: gr.update(interactive=not (active and own)),
                    self.stop_button: gr.update(
                        interactive=active and own, value=t("Cancel") if waiting else t("Stop")
                    ),
                    self.use_button: gr.update(interactive=ready and bool(studio.library.cells(item))),
                    self.runs.links: self.runs.download_links(item) if ready else "",
                }
                changed = {each: value for each, value in updates.items() if sent.get(each) != value}
                sent = {
                    each: dict(value) if isinstance(value, dict) else value for each, value in updates.items()
                }
                changed[self.plot] = figures.race(histories, item.baselines, item.id, t)
                changed[self.norms] = figures.optimisation(histories, item.id, t)
                yield changed if active else changed | self.page.refreshed_menus(form.owner)
                if not active:
                    return
                await asyncio.sleep(self.runs.pause(early=bool(job and 0 < job.elapsed() < 1.5)))

"""The Train tab: start a race and watch it."""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import fields
from typing import Any

import gradio as gr

from textgen.data.named import NAMED, at_hand
from textgen.data.tables import AmbiguousColumn
from textgen.service import limits
from textgen.service.corpora import FILES, PASTED
from textgen.service.identity import HOST
from textgen.settings import CELLS, RECIPES, TRAINING_FIELDS, Course, Learning, Reading, Shape
from textgen.training.job import prepare
from textgen.training.plan import DEFAULT_SECONDS
from textgen.ui import board, figures, markup
from textgen.ui.markup import note, tag
from textgen.ui.parts import Form, Page, Updates, menu, panel, plot, setting_field
from textgen.ui.runs_panel import RunsPanel


class TrainTab:
    def __init__(self, page: Page) -> None:
        self.page, t = page, page.t
        self.studio, self.t = page.studio, t
        preferred = ("tang-poems", "ag-news") if t.language == "zh" else ("ag-news",)
        corpus = next(name for name in (*preferred, "python-docs") if at_hand(name))
        with gr.Row(equal_height=True):
            self.corpus = menu(self.corpus_choices(""), corpus, label=t("Corpus"), scale=4, elem_id="corpus")
            self.upload = gr.UploadButton(
                t("Upload"), file_count="multiple", scale=1, min_width=100, elem_id="upload"
            )
            cells = [(cell.upper(), cell) for cell in CELLS]
            self.cells = gr.CheckboxGroup(cells, value=list(CELLS), label=t("Cells"), scale=4, min_width=320)
            self.seconds = gr.Textbox(
                str(DEFAULT_SECONDS),
                label=t("Seconds"),
                placeholder="—",
                max_lines=1,
                scale=1,
                min_width=110,
                elem_id="seconds",
            )
            self.start_button = gr.Button(
                t("Start"), variant="primary", scale=1, min_width=110, elem_id="start"
            )
            self.stop_button = gr.Button(t("Stop"), interactive=False, scale=1, min_width=110, elem_id="stop")
        self.pasted = gr.Textbox(
            show_label=False,
            container=False,
            placeholder=t("Paste your text here"),
            lines=2,
            max_lines=2,
            visible=False,
            elem_id="pasted",
        )
        self.message = panel(clicks=True, elem_id="train-message")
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

        with gr.Accordion(t("Corpus: preview and vocabulary"), open=False) as self.corpus_fold:
            with gr.Row():
                self.fields = {
                    each.name: setting_field(each, t, blank=True, elem_id=each.name)
                    for each in fields(Reading)
                }
                labels = (t("Validation file"), t("Test file"), t("Vocabulary file"))
                self.files = {
                    name: menu([("—", "")], "", label=label, min_width=300, elem_id=name)
                    for name, label in zip(FILES, labels, strict=True)
                }
            self.view = panel(elem_id="corpus-view")
        with gr.Accordion(t("Recipe and settings"), open=False):
            with gr.Row():
                self.recipe = gr.Dropdown(list(RECIPES), value="fast", label=t("Recipe"), elem_id="recipe")
                self.start_from = page.model_menu(
                    t("Train existing models further"), blank=True, elem_id="start-from"
                )
            panel(note(t("The recipe chooses whatever you leave blank.")))
            for group in (Shape, Learning, Course):
                with gr.Row():
                    declared = (each for each in fields(group) if each.name not in ("seconds", "device"))
                    self.fields |= {
                        each.name: setting_field(each, t, blank=True, elem_id=f"setting-{each.name}")
                        for each in declared
                    }
        with gr.Accordion(t("Gradient norm, rate and epochs"), open=False):
            self.norms, self.epochs = plot(320, elem_id="norm-plot"), panel(elem_id="epochs")
        self.runs = RunsPanel(page)

    def wire(self, loaded: Any, opened: Any) -> None:
        page, runs = self.page, self.runs
        asked = [
            self.corpus,
            self.pasted,
            self.cells,
            self.seconds,
            self.recipe,
            self.start_from,
            *self.files.values(),
            *self.fields.values(),
        ]
        menus = [self.corpus, *self.files.values()]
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
        self.corpus.change(
            None,
            self.corpus,
            self.pasted,
            js=f"name => ({{__type__: 'update', visible: name === '{PASTED}'}})",
        )
        page.on([self.upload.upload], self.add_upload, [self.upload], menus, self.message, preprocess=False)
        page.on([loaded], self.list_corpora, [], menus, self.message)
        page.on([self.recipe.input], self.new_recipe, [self.recipe], [self.cells, self.seconds], self.message)
        self.message.select(None, None, self.fields["column"], js="() => textgen.column")
        reading = [self.fields[each.name].change for each in fields(Reading)]
        previewed = [
            opened,
            self.corpus.change,
            self.corpus_fold.expand,
            self.recipe.change,
            self.seconds.change,
            self.pasted.blur,
            *reading,
        ]
        page.on(previewed, self.preview, asked, [self.view], self.message)

        page.on(
            [self.start_button.click],
            self.start,
            asked,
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

    def corpus_choices(self, owner: str) -> list[tuple[str, str]]:
        uploads = [(item.title, item.id) for item in self.studio.shelf.visible_to(owner, "upload")]
        named = [
            (name if at_hand(name) else self.t("{name} (to download)", name=name), name) for name in NAMED
        ]
        return [(self.t("Paste my own text"), PASTED), *uploads, *named]

    def list_corpora(self, form: Form) -> Updates:
        choices = self.corpus_choices(form.owner)
        uploads = [("—", ""), *choices[1 : -len(NAMED)]]
        return {
            self.corpus: gr.update(choices=choices),
            **{each: gr.update(choices=uploads) for each in self.files.values()},
        }

    def add_upload(self, form: Form) -> Updates:
        files = self.page.uploaded(form[self.upload])
        item = self.studio.corpora.add_upload(form.owner, files)
        return self.list_corpora(form) | {
            self.corpus: gr.update(choices=self.corpus_choices(form.owner), value=item.id)
        }

    def new_recipe(self, form: Form) -> Updates:
        recipe = RECIPES[form[self.recipe]]
        return {
            self.cells: list(recipe.get("cells", CELLS)),
            self.seconds: "" if recipe else str(DEFAULT_SECONDS),
        }

    def request(self, form: Form) -> dict[str, Any]:
        choices = {
            "recipe": form[self.recipe],
            "cells": form[self.cells] or [],
            "seconds": form.text(self.seconds).strip(),
        }
        for name, field in self.fields.items():
            value = form.text(field).strip()
            choices[name] = value == "yes" if value and TRAINING_FIELDS[name].type is bool else value
        corpus = form.text(self.corpus)
        return {
            "corpus": corpus,
            "text": form.text(self.pasted) if corpus == PASTED else "",
            "choices": {name: value for name, value in choices.items() if value != ""},
            "start_from": form.text(self.start_from),
            **{name: form.text(each) for name, each in self.files.items()},
        }

    def preview(self, form: Form) -> Updates:
        """Read the corpus ahead of Start, and say what would happen."""
        request, t = self.request(form), self.t
        name = request["corpus"]
        if (name in NAMED and not at_hand(name)) or (name == PASTED and not request["text"]):
            return {self.message: "", self.view: ""}
        earlier = (
            self.studio.library.models(form.owner, request["start_from"]) if request["start_from"] else []
        )
        try:
            corpus, plan = prepare(
                self.studio.corpora.reader(form.owner, request), request["choices"], earlier
            )
        except AmbiguousColumn as error:
            columns = (tag("button", column, data_column=column) for column in error.columns[:30])
            return {
                self.message: tag("div.chips", markup.problem(t("Which column holds the text?")), *columns)
            }
        remarks = []
        if name not in (PASTED, *NAMED):
            remarks.append(
                t(
                    "Read as {encoding}: “{preview}…”",
                    encoding=corpus.encoding,
                    preview=" ".join(corpus.preview.split())[:40],
                )
            )
            remarks += map(t, corpus.notes[:2])
        if plan.course.steps or plan.course.epochs:
            remarks.append(
                t(
                    "The full run would take about {time}.",
                    time=markup.duration(plan.estimated_seconds(corpus), t),
                )
            )
            if form.owner != HOST:
                remarks.append(
                    t(
                        "A visitor's run stops after {time}, and can be resumed.",
                        time=markup.duration(limits.ALONE_SECONDS, t),
                    )
                )
        return {
            self.message: note(" ".join(remarks)) if remarks else "",
            self.view: board.corpus_view(corpus.summary(), t),
        }

    def start(self, form: Form) -> Updates:
        item = self.studio.start_run(form.owner, self.request(form))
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

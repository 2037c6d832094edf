"""The Train tab's form: which text to train on, and with what settings."""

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
from textgen.ui import board, markup
from textgen.ui.markup import note, tag
from textgen.ui.parts import Form, Page, Updates, menu, panel, setting_field


class TrainForm:
    """Its parts stand in three places on the tab, so they are added in three steps."""

    def __init__(self, page: Page) -> None:
        self.page, t = page, page.t
        self.studio, self.t = page.studio, t
        preferred = ("tang-poems", "ag-news") if t.language == "zh" else ("ag-news",)
        corpus = next(name for name in (*preferred, "python-docs") if at_hand(name))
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

    def add_text(self) -> None:
        t = self.t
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

    def add_folds(self) -> None:
        page, t = self.page, self.t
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
            self.delete = gr.Button(
                t("Delete this upload"), size="md", visible=False, elem_id="delete-upload"
            )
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
        self.inputs: list[Any] = [
            self.corpus,
            self.pasted,
            self.cells,
            self.seconds,
            self.recipe,
            self.start_from,
        ]
        self.inputs += [*self.files.values(), *self.fields.values()]

    def wire(self, loaded: Any, opened: Any) -> None:
        page, menus = self.page, [self.corpus, *self.files.values()]
        self.corpus.change(
            None,
            self.corpus,
            [self.pasted, self.delete],
            js=f"name => [name === '{PASTED}', !{[PASTED, *NAMED]}.includes(name)]"
            ".map((visible) => ({__type__: 'update', visible}))",
        )
        page.on([self.upload.upload], self.add_upload, [self.upload], menus, self.message, preprocess=False)
        sure = f"(token, name) => [token, confirm({self.t('Delete this upload for good?')!r}) ? name : null]"
        page.on([self.delete.click], self.delete_upload, [self.corpus], menus, self.message, js=sure)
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
        page.on(previewed, self.preview, self.inputs, [self.view], self.message)

    def corpus_choices(self, owner: str) -> list[tuple[str, str]]:
        uploads = [(item.title, item.id) for item in self.studio.shelf.visible_to(owner, "upload")]
        named = [
            (name if at_hand(name) else self.t("{name} (to download)", name=name), name) for name in NAMED
        ]
        return [(self.t("Paste my own text"), PASTED), *uploads, *named]

    def list_corpora(self, form: Form, **chosen: Any) -> Updates:
        choices = self.corpus_choices(form.owner)
        uploads = [("—", ""), *choices[1 : -len(NAMED)]]
        return {
            self.corpus: gr.update(choices=choices, **chosen),
            **{each: gr.update(choices=uploads) for each in self.files.values()},
        }

    def add_upload(self, form: Form) -> Updates:
        files = self.page.uploaded(form[self.upload])
        item = self.studio.corpora.add_upload(form.owner, files)
        return self.list_corpora(form, value=item.id)

    def delete_upload(self, form: Form) -> Updates:
        if not form[self.corpus]:
            return {}
        self.studio.delete(form.owner, form[self.corpus])
        return self.list_corpora(form, value=PASTED)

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

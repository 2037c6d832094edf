"""The fold of the Generate tab that searches for the likeliest continuations."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from typing import Any

import gradio as gr

from textgen.data.files import read_lines
from textgen.inference.beam import Beam, result_lines
from textgen.models.checkpoint import Model
from textgen.service.studio import Waiting
from textgen.settings import Sampling, Search
from textgen.ui import markup
from textgen.ui.markup import Html, cell_name, note, tag
from textgen.ui.parts import Form, Page, Updates, panel, setting_field, setting_of

Lanes = dict[int, tuple[Model, Sampling]]  # by column


class BeamPanel:
    def __init__(self, page: Page, prompt: gr.Textbox, lanes: Callable[[Form], Awaitable[Lanes]]) -> None:
        self.page, self.prompt, self.lanes = page, prompt, lanes
        self.t = t = page.t
        with gr.Accordion(t("Beam search"), open=False):
            with gr.Row(equal_height=True):
                names = ("width", "length", "normalise")
                self.settings = {name: setting_field(setting_of(Search, name), t) for name in names}
                self.button = gr.Button(t("Search"), elem_id="search")
                self.file = gr.UploadButton(t("Search from a file of prompts"), elem_id="prompt-file")
            self.result = panel(clicks=True, elem_id="beams")

    def wire(self, chosen: Sequence[Any]) -> None:
        inputs = [*chosen, *self.settings.values()]
        self.page.on([self.button.click], self.beam, inputs, [], self.result)
        self.page.on([self.file.upload], self.beam, [*inputs, self.file], [], self.result, preprocess=False)

    async def beam(self, form: Form) -> AsyncIterator[Updates]:
        prompts, t = [form.text(self.prompt)], self.t
        if self.file in form:
            prompts = await asyncio.to_thread(read_lines, self.page.uploaded(form[self.file])[0][1])
        settings = Search.pick({name: form[each] for name, each in self.settings.items()})
        models = [model for model, _ in (await self.lanes(form)).values()]
        async for result in self.page.studio.search(form.owner, models, prompts, settings):
            if isinstance(result, Waiting):
                yield {self.result: markup.waiting_note(result, t)}
                continue
            columns = tag("div.thirds", *(self.column(model, prompts, found) for model, found in result))
            more = note(t("This is the first of {count} prompts; the file has them all.", count=len(prompts)))
            yield {self.result: markup.join([columns, more if len(prompts) > 1 else ""])}

    def column(self, model: Model, prompts: list[str], found: list[list[Beam]]) -> Html:
        t, rows = self.t, []
        for beam in found[0]:
            ending = tag("small", "" if beam.finished else t(" (cut off)"))
            rows.append([f"{beam.log_probability:.4f}", tag("span.beam", beam.text, ending)])
        table = markup.table([t("Log-probability"), prompts[0][-40:] + "…"], rows)
        file = "".join(map(result_lines, range(len(prompts)), prompts, found))
        save = tag(
            "button.link", t("Save the result file"), data_save=f"beams-{model.cell}.txt", data_text=file
        )
        return tag("div", cell_name(model.cell), table, save)

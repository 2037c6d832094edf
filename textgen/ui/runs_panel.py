"""The fold that lists a browser's runs: show, resume, download, import, delete, and the host's tools."""

import contextlib
import secrets
from collections.abc import Callable, Iterator
from typing import Any

import gradio as gr

from textgen.service import limits
from textgen.service.identity import HOST
from textgen.service.runs import TrainingJob
from textgen.service.shelf import Item
from textgen.ui import markup
from textgen.ui.markup import Html, note, tag
from textgen.ui.parts import Form, Page, Updates, menu, panel

# `shown` is "<tab>:<random>". The first part stays the same for as long as the browser tab lives.
_SHOW_AGAIN = "(shown) => (shown || Math.random() + ':').split(':')[0] + ':' + Math.random()"


class RunsPanel:
    def __init__(self, page: Page) -> None:
        self.page, t = page, page.t
        self.studio, self.t = page.studio, t
        self._watchers: dict[tuple[str, str], object] = {}
        with gr.Accordion(t("Runs: resume, download, import"), open=False) as self.fold:
            with gr.Row(equal_height=True):
                self.menu = menu([], None, label=t("Run"), scale=4, elem_id="run")
                self.resume_button = gr.Button(t("Resume"), elem_id="resume")
                self.delete_button = gr.Button(t("Delete"), elem_id="delete")
                self.import_button = gr.UploadButton(
                    t("Import models"), file_count="multiple", elem_id="import"
                )
            self.links = panel(elem_id="downloads")
            with gr.Row(equal_height=True, visible=False) as self.host_tools:
                self.jobs = menu([], None, label=t("Jobs in the queue"), scale=4, elem_id="jobs")
                self.stop_button = gr.Button(t("Stop that job"), elem_id="stop-job")
                self.publish_button = gr.Button(t("Publish or withdraw this run"), elem_id="publish")
        expiry = t(
            "Visitors share {size:,} MB of disk. When it is full, the oldest runs and uploads "
            "expire: download what you want to keep.",
            size=limits.DISK_MB,
        )
        self.expiry = panel(note(expiry))
        self.shown = gr.Textbox(visible="hidden")  # when it changes, the run in the menu is drawn
        self.asked = gr.Textbox(visible="hidden")

    def wire(self, loaded: Any, opened: Any, errors: gr.HTML) -> None:
        page, lists = self.page, [self.menu, self.asked, *self.page.model_menus]
        gr.on([self.asked.change, self.menu.input], None, self.shown, self.shown, js=_SHOW_AGAIN)
        page.on([loaded, opened], self.find_runs, [self.menu], [*lists, self.host_tools, self.expiry], errors)
        page.on([self.fold.expand, self.jobs.focus], self.list_jobs, [], [self.jobs], errors)
        page.on([self.resume_button.click], self.resume, [self.menu], lists, errors)
        page.on(
            [self.delete_button.click],
            self.delete,
            [self.menu],
            [*lists, self.links],
            errors,
            js=f"(token, run) => [token, confirm({self.t('Delete this run for good?')!r}) ? run : null]",
        )
        page.on(
            [self.import_button.upload],
            self.add_import,
            [self.import_button],
            lists,
            errors,
            preprocess=False,
        )
        page.on([self.publish_button.click], self.publish, [self.menu], lists, errors)
        page.on([self.stop_button.click], self.stop_job, [self.jobs], [self.jobs], errors)

    def show(self, owner: str, run: str | None, redraw: bool = True) -> Updates:
        choices = [
            (self.page.title(item), item.id) for item in self.studio.shelf.visible_to(owner, "run", "import")
        ]
        return {
            self.menu: gr.update(choices=choices, value=run),
            self.asked: secrets.token_hex(4) if redraw else gr.skip(),
        }

    def find_runs(self, form: Form) -> Updates:
        """Turn to a run that is going on, one's own before a published one, or else to the latest."""
        items = self.studio.shelf.visible_to(form.owner, "run", "import")
        going = {job.item.id for job in self.studio.queue.jobs() if isinstance(job, TrainingJob)}
        best = max(
            items,
            key=lambda i: (i.id in going, i.id in going and i.owner == form.owner, i.id == form[self.menu]),
            default=None,
        )
        run, is_host = best.id if best else None, form.owner == HOST
        host = {self.host_tools: gr.update(visible=is_host), self.expiry: "" if is_host else gr.skip()}
        return (
            self.show(form.owner, run, redraw=run != form[self.menu])
            | self.page.refreshed_menus(form.owner)
            | host
        )

    def resume(self, form: Form) -> Updates:
        return self.show(form.owner, self.studio.resume_run(form.owner, form[self.menu]).id)

    def delete(self, form: Form) -> Updates:
        if not form[self.menu]:
            return {}
        self.studio.delete(form.owner, form[self.menu])
        latest = next((item.id for item in self.studio.shelf.visible_to(form.owner, "run", "import")), None)
        return self.show(form.owner, latest) | self.page.refreshed_menus(form.owner) | {self.links: ""}

    def add_import(self, form: Form) -> Updates:
        files = self.page.uploaded(form[self.import_button])
        item = self.studio.library.add_import(form.owner, files)
        return self.show(form.owner, item.id) | self.page.refreshed_menus(form.owner)

    def publish(self, form: Form) -> Updates:
        item = self.studio.shelf.get(form.owner, form[self.menu])
        self.studio.publish(form.owner, item.id, not item.published)
        return self.show(form.owner, item.id, redraw=False)

    def list_jobs(self, form: Form) -> Updates:
        """The host sees that jobs exist and how long they take, but not their text."""
        jobs = self.studio.queue.jobs() if form.owner == HOST else []
        names = [
            (f"{place}. {job.owner[:6]} · {markup.duration(job.seconds, self.t)}", job.id)
            for place, job in enumerate(jobs, 1)
        ]
        return {self.jobs: gr.update(choices=names, value=jobs[0].id if jobs else None)}

    def stop_job(self, form: Form) -> Updates:
        self.studio.stop_any_job(form.owner, form[self.jobs])
        return self.list_jobs(form)

    def download_links(self, item: Item) -> Html:
        names = self.studio.library.downloads(item)
        links = (
            tag("a", name, href=f"/download/{item.link}/{name}", download=name.replace("/", "-"))
            for name in names
        )
        return tag("div.chips", *links)

    @contextlib.contextmanager
    def watching(self, form: Form) -> Iterator[Callable[[], bool]]:
        """Register a browser tab's watcher. The function says whether a newer one has replaced it."""
        tab, mine = (form.owner, form.text(self.shown).partition(":")[0]), object()
        self._watchers[tab] = mine
        try:
            yield lambda: self._watchers.get(tab) is not mine
        finally:
            if self._watchers.get(tab) is mine:
                del self._watchers[tab]

    def pause(self, early: bool) -> float:
        """Seconds between redraws: longer when many are watching."""
        return max(0.1 if early else 0.3, len(self._watchers) / 30)

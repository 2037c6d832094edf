"""Runs as the page sees them: a line for the table, or everything at one moment."""

import contextlib
from dataclasses import replace

from textgen.data.named import NAMED
from textgen.inference.scoring import perplexity_of
from textgen.messages import Message, TextgenError
from textgen.models.checkpoint import Model
from textgen.service import archive
from textgen.service.corpora import PASTED, Corpora
from textgen.service.figures import Figures, choices_in, command_for, figures_of, provenance_of, store_figures
from textgen.service.library import Library
from textgen.service.queue import JobQueue
from textgen.service.records import Download, Phase, RunRow, RunView
from textgen.service.runs import TrainingJob
from textgen.service.shelf import Item
from textgen.training.records import CellView, Result, view_of


class Views:
    """`jobs` holds each run's latest job since the server started."""

    def __init__(
        self, library: Library, corpora: Corpora, queue: JobQueue, jobs: dict[str, TrainingJob]
    ) -> None:
        self.library, self.corpora, self.queue, self.jobs = library, corpora, queue, jobs
        self._shipped: dict[str, RunView] = {}

    def active_job(self, item: Item) -> TrainingJob | None:
        job = self.jobs.get(item.id)
        return job if job and item in job.members and not job.done.is_set() else None

    def row(self, owner: str, item: Item) -> RunRow:
        job = self.active_job(item)
        if job and (race := job.race):
            figures = job.figures.with_views(race.snapshot().cells)
        else:
            figures = self._stored_figures(item)
        cells = {c: replace(each, result=_tested(each.result, item, c)) for c, each in figures.cells.items()}
        return RunRow(
            item.id, "run" if item.kind == "run" else "import", item.label, item.title, item.created,
            item.owner == owner, bool(item.published), self._phase(item, job), bool(job),
            cells, figures.tokens_key, figures.bits,
        )  # fmt: skip

    def view(self, owner: str, item: Item) -> RunView:
        row, latest = self.row(owner, item), self.jobs.get(item.id)
        job = latest if row.active else None
        mine = latest if latest and item in latest.members else None  # else the others went on without it
        view = RunView(
            row, {}, job.baselines if job else item.baselines, list(latest.notes) if latest else [],
            mine.error if mine else None,
            capped=bool(mine and mine.capped and not item.finished),
            request=self.library.shelf.request_of(item) if row.own else None,
            command=self._command(item, row),
            can_stop=row.own and row.active and row.phase != "stopping",
            can_resume=row.own and item.kind == "run" and not (row.active or item.finished),
        )  # fmt: skip
        if job:
            place, wait = self.queue.place(job)
            view = replace(view, place=place, wait=wait, downloaded=job.downloaded, sharing=len(job.members))
        if job and (race := job.race):
            now = race.snapshot()
            return replace(
                view, cells=now.cells, step=now.step, epoch=now.epoch, share=now.share, seconds=now.seconds,
                left=job.training_left(), can_use=job.phase == "scoring",
            )  # fmt: skip
        try:
            return self._at_rest(view, item, self.library.of(item))
        except TextgenError as error:
            return replace(view, error=error.message)

    def shipped(self, name: str) -> RunView:
        if name not in self._shipped:
            models = self.library.models("", name)
            figures = figures_of(models)
            row = RunRow(
                name, "shipped", name, name, 0.0, False, False, "finished", False,
                figures.cells, figures.tokens_key, figures.bits,
            )  # fmt: skip
            view = RunView(row, {}, command=command_for([name], choices_in(figures.cells), {}))
            self._shipped[name] = _with_models(view, models, name, archive.names_of(figures.cells))
        return self._shipped[name]

    def _at_rest(self, view: RunView, item: Item, models: list[Model]) -> RunView:
        unsaved = self.library.unsaved.get(item)
        folder = None if unsaved else self.library.shelf.folder(item)
        view = _with_models(view, models, item.link, archive.names_of((m.cell for m in models), folder))
        if unsaved:
            usable = Message("The models are usable now. Download them to keep them.")
            view = replace(view, notes=[*view.notes, unsaved.why, usable])
        cells = {c: replace(each, result=_tested(each.result, item, c)) for c, each in view.cells.items()}
        untested = any(each.result["test_loss"] is None for each in cells.values())
        can_score = view.row.own and item.has_test and untested and not view.row.active
        return replace(view, cells=cells, can_score_test=can_score)

    def _stored_figures(self, item: Item) -> Figures:
        """Read from the models only once, and only if an older version or a killed server left none."""
        with contextlib.suppress(KeyError, TypeError, AttributeError):
            return Figures.from_dict(item.figures or {})
        models: list[Model] = []
        with contextlib.suppress(TextgenError):
            models = self.library.of(item)
        if not self.active_job(item):
            store_figures(item, models)
            with contextlib.suppress(TextgenError):
                if models:
                    self.library.shelf.save(item)
        return figures_of(models)

    def _phase(self, item: Item, job: TrainingJob | None) -> Phase:
        if job:
            return "stopping" if job.stop.is_set() or item in job.leaving else job.phase
        if item.finished:
            return "finished"
        latest = self.jobs.get(item.id)
        return "failed" if latest and latest.error and item in latest.members else "stopped"

    def _command(self, item: Item, row: RunRow) -> str:
        if not (request := item.request):
            with contextlib.suppress(TextgenError, LookupError):
                corpus = str(provenance_of(self.library.of(item)[0])["corpus"])[:200]
                return command_for([corpus], choices_in(row.cells), {})
            return ""

        def names(source: str) -> list[str]:
            """What a file would be called on the user's own machine."""
            if source in NAMED or source == PASTED:
                return ["my-text.txt" if source == PASTED else source]
            with contextlib.suppress(TextgenError):
                return [path.name for path in self.corpora.paths(item.owner, source)]
            return ["FILE"]

        files = {role: names(upload)[0] for role, upload in request.files().items()}
        if request.start_from:
            shipped = request.start_from.partition("/")[0] in self.library.shipped_sets
            files["from"] = request.start_from if shipped else "MODELS"
        return command_for(names(request.corpus), request.choices, files)


def _with_models(view: RunView, models: list[Model], link: str, downloads: list[str]) -> RunView:
    cells: dict[str, CellView] = {model.cell: view_of(model) for model in models}
    results = [each.result for each in cells.values()]
    return replace(
        view, cells=cells, can_use=bool(models), share=float(view.row.phase == "finished"),
        step=max((each["steps"] for each in results), default=0),
        seconds=max((each["seconds"] for each in results), default=0),
        downloads=[Download(name.replace("/", "-"), f"download/{link}/{name}") for name in downloads],
    )  # fmt: skip


def _tested(result: Result, item: Item, cell: str) -> Result:
    if (loss := item.test_losses.get(cell)) is None:
        return result
    return {**result, "test_loss": loss, "test_perplexity": perplexity_of(loss)}

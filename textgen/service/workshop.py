"""The half of the studio that trains and stores: runs, uploads and imports."""

import contextlib
import shutil
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from textgen.messages import TextgenError
from textgen.models import catalog
from textgen.service import archive, limits, quota
from textgen.service.baselines import Baselines
from textgen.service.corpora import PASTED, Corpora
from textgen.service.identity import HOST
from textgen.service.library import Library
from textgen.service.planning import Planner, with_scoring
from textgen.service.queue import JobQueue
from textgen.service.records import JobRow, Preview, RunRequest, RunRow, RunView, Upload
from textgen.service.runs import Tools, TrainingJob, sharing_key
from textgen.service.shelf import Item, Shelf
from textgen.service.views import Views

Files = Sequence[tuple[str, Path]]  # each with its original name


class Workshop:
    def __init__(self, home: Path, cells: Sequence[type], give_way: Callable[[], None]) -> None:
        self.runs: dict[str, TrainingJob] = {}  # the latest job of each run, since the server started
        self.shelf, self.queue = Shelf(home / "runs", self._forget), JobQueue()
        self.library, self.corpora = Library(self.shelf, cells), Corpora(self.shelf)
        self.quota, self.planner = quota.Quota(self.shelf, self._in_use), Planner(self.library, self.corpora)
        self._tools = Tools(self.planner, self.quota, Baselines(), give_way, home / "shared")
        self._views = Views(self.library, self.corpora, self.queue, self.runs)
        self._starting = threading.Lock()
        shutil.rmtree(self._tools.shared, ignore_errors=True)

    # Looking

    def preview(self, owner: str, request: RunRequest) -> Preview:
        found = self.planner.preview(owner, request)
        wait, turn = self.queue.outlook(owner)
        if not found.refusal and (twin := self._twin(owner, request)):
            wait = self.queue.place(twin)[1]
        seconds = with_scoring(found.seconds) if found.plan else 0
        return replace(found, seconds=seconds, wait=wait, turn=turn if found.seconds > turn else None)

    def rows(self, owner: str, shipped: bool = False) -> list[RunRow]:
        """Newest first, and then any shipped sets. A run that failed before it had models is left out."""
        rows = [self._views.row(owner, item) for item in self.shelf.visible_to(owner, "run", "import")]
        rows += [self._views.shipped(name).row for name in self.library.shipped_sets if shipped]
        return [row for row in rows if row.cells or row.phase != "failed"]

    def view(self, owner: str, run: object) -> RunView:
        if run in self.library.shipped_sets:
            return self._views.shipped(str(run))
        return self._views.view(owner, self._run(owner, run))

    def uploads(self, owner: str) -> list[Upload]:
        items = self.shelf.visible_to(owner, "upload")
        return [Upload(i.id, i.label, [run.label for run in self.shelf.needing(i)]) for i in items]

    def run_file(self, link: str, name: str) -> Iterator[bytes] | None:
        """What a download link gives. A shipped set's link is its name."""
        if item := self.shelf.by_link(link):
            models = self.library.of(item)
            folder = None if item in self.library.unsaved else self.shelf.folder(item)
        elif link in self.library.shipped_sets:
            models, folder = self.library.models(HOST, link), catalog.SHIPPED / link
        else:
            return None
        known = archive.names_of((model.cell for model in models), folder)
        return archive.download(name, models, folder, item) if name in known else None

    # Training

    def start_run(self, owner: str, request: RunRequest, name: str = "") -> str:
        return self.start_runs(owner, [(name, request)])[0]

    def start_runs(self, owner: str, named: Sequence[tuple[str, RunRequest]]) -> list[str]:
        """Queue all of them, or refuse all and leave nothing behind."""
        self.queue.check_room(owner, len(named))
        self._check_memory()
        asked = []
        for name, request in named:
            request = replace(request, text=request.text if request.corpus == PASTED else "")
            item = Item("run", owner, self.corpora.title(owner, request), request, name=_tidy(name))
            item.seconds_left = self.planner.admit(owner, request)
            asked.append((item, request))
        with self._starting:
            self.queue.check_room(owner, len(named))
            twins = [self._twin(owner, request) for _, request in asked]
            if any(twin and twin.has(owner) for twin in twins):
                raise TextgenError("You already have this very run going or waiting.")
            for (item, request), twin in zip(asked, twins, strict=True):
                with contextlib.suppress(TextgenError):  # the run's end will say so
                    self.shelf.add(item)
                if twin and twin.join(item):
                    self.runs[item.id] = twin
                else:
                    self._submit(item, sharing_key(request, self.library.shipped_sets))
        self.quota.settle([item for item, _ in asked])
        return [item.id for item, _ in asked]

    def resume_run(self, owner: str, run: object) -> str:
        item = self._run(owner, run, to_change=True)
        with self._starting:
            if not item.request or item.finished or self._views.active_job(item):
                raise TextgenError(
                    "Only a stopped run can be resumed. To train finished models further, start from them."
                )
            self.corpora.reader(owner, item.request)  # its uploads must still be there
            self.library.save_now(item)  # or else it would begin at an earlier save
            self._check_memory()
            quota.check_fits(owner, self.quota.size(item))
            self._submit(item)
        return item.id

    def stop_run(self, owner: str, run: object) -> None:
        item = self._run(owner, run, to_change=True)
        if (job := self._views.active_job(item)) and not job.leave(item):
            self.queue.cancel(job)

    # Keeping

    def add_upload(self, owner: str, files: Files) -> str:
        self.quota.settle([item := self.corpora.add_upload(owner, files)])
        return item.id

    def add_import(self, owner: str, files: Files) -> str:
        self.quota.settle([item := archive.add_import(self.library, owner, files)])
        return item.id

    def rename(self, owner: str, item_id: object, name: str) -> None:
        item = self.shelf.get(owner, item_id, to_change=True)
        item.name = _tidy(name)
        self.shelf.save(item)

    def delete(self, owner: str, item_id: object) -> None:
        item = self.shelf.get(owner, item_id, to_change=True)
        if runs := self.shelf.needing(item):
            raise TextgenError(
                "The unfinished run “{name}” needs this file. Finish or delete that run first.",
                name=runs[0].label,
            )
        if self._in_use(item):
            raise TextgenError("Stop the run before you delete it.")
        self.shelf.remove(item)

    # The host

    def publish(self, owner: str, run: object, published: bool) -> None:
        _require_host(owner)
        item = self._run(owner, run, to_change=True)
        item.published = published
        self.shelf.save(item)

    def jobs(self, owner: str) -> list[JobRow]:
        _require_host(owner)
        return [
            JobRow(job.id, job.description, job is self.queue.current, job.seconds_left())
            for job in self.queue.jobs()
        ]

    def stop_job(self, owner: str, job_id: object) -> None:
        _require_host(owner)
        for job in self.queue.jobs():
            if job.id == job_id:
                self.queue.cancel(job)

    def _run(self, owner: str, run: object, to_change: bool = False) -> Item:
        if (item := self.shelf.get(owner, run, to_change=to_change)).kind == "upload":
            raise TextgenError("There is no such run or file of yours. It may have expired; choose another.")
        return item

    def _submit(self, item: Item, key: str = "") -> None:
        self.queue.submit(job := TrainingJob(item, self._tools, key))
        self.runs[item.id] = job

    def _twin(self, owner: str, request: RunRequest) -> TrainingJob | None:
        """The job that is making this very run. The host's own starts afresh, for the class to watch."""
        key = sharing_key(request, self.library.shipped_sets)
        twins = [
            job
            for job in self.queue.jobs()
            if isinstance(job, TrainingJob) and key and job.key == key and not job.stop.is_set()
            if owner != HOST or job.owner == HOST
        ]
        return max(twins, key=lambda job: job.has(owner), default=None)

    def _check_memory(self) -> None:
        if self.library.save_all() > limits.LOADED_MB * 10**6:
            raise TextgenError(
                "The server's disk is full, and its memory holds all the unsaved runs that it can. "
                "Download and delete yours, or ask the host to free some space."
            )

    def _in_use(self, item: Item) -> bool:
        jobs = (job for job in self.queue.jobs() if isinstance(job, TrainingJob))
        return any(item in job.members or job.request.uses(item.id) for job in jobs)

    def _forget(self, item: Item) -> None:
        self.library.forget(item)
        self.runs.pop(item.id, None)


def _require_host(owner: str) -> None:
    if owner != HOST:
        raise TextgenError("Only the host can do that.")


def _tidy(name: object) -> str:
    printable = "".join(c for c in " ".join(str(name)[:1000].split()) if c.isprintable() or c == "\u200d")
    return printable[: limits.NAME_CHARACTERS]

"""A training run as a job in the queue. Visitors who ask for the very same run share one job."""

import contextlib
import json
import math
import os
import shutil
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from textgen.data.named import NAMED
from textgen.messages import Message, TextgenError
from textgen.models.checkpoint import Model
from textgen.service import planning
from textgen.service.baselines import Baselines
from textgen.service.figures import Figures, about_text, store_figures
from textgen.service.identity import HOST
from textgen.service.library import Unsaved, memory_of
from textgen.service.planning import Planner
from textgen.service.queue import Job
from textgen.service.quota import Quota
from textgen.service.records import Phase, RunRequest
from textgen.service.shelf import Item
from textgen.settings import CELLS, resolve
from textgen.storage import write_atomically
from textgen.training.folder import RunFolder
from textgen.training.job import resumed_race
from textgen.training.race import Race, Stopped


@dataclass(frozen=True)
class Tools:
    """What every job works with."""

    planner: Planner
    quota: Quota
    baselines: Baselines
    give_way: Callable[[], None]  # called between rounds; it may pause the race for more urgent work
    shared: Path  # holds the folders of shared runs while they train


def sharing_key(request: RunRequest, shipped: Sequence[str]) -> str:
    """Equal for two requests that make the same run from public things alone; otherwise empty."""
    public = request.corpus in NAMED and request.start_from.partition("/")[0] in ("", *shipped)
    if not public or request.files():
        return ""
    return json.dumps([request.corpus, request.start_from, resolve(request.choices)], sort_keys=True)


class TrainingJob(Job):
    """Each member is one visitor's item. With a `key`, the race's files are linked into their folders."""

    def __init__(self, item: Item, tools: Tools, key: str = "") -> None:
        super().__init__(item.owner, item.seconds_left)
        assert item.request is not None
        self.tools, self.library, self.key = tools, tools.planner.library, key
        self.members, self.leaving = [item], list[Item]()
        self.request = replace(item.request, text="")
        self.folder = RunFolder(tools.shared / self.id if key else self.library.shelf.folder(item))
        self.race: Race | None = None
        self.phase: Phase = "waiting"
        self.downloaded, self.on_the_clock = 0, False
        self.notes: list[Message] = []
        self.baselines: dict[str, float] = item.baselines
        self.figures = Figures()  # of its text, once that is read
        self._lock = threading.Lock()  # over the members
        self._open = True
        self._linked: dict[Item, int] = {}  # the time of the save that each member has

    @property
    def description(self) -> Message:  # type: ignore[override]
        """For the host, who is not shown a visitor's text or its name."""
        choices, corpus = resolve(self.request.choices), self.request.corpus
        who = Message("Visitor {name}", name=self.owner[:4])
        if len(self.members) > 1:
            who = Message("{count} visitors", count=len(self.members))
        return Message(
            "{who}: {cells} on {corpus}",
            who=Message("The host") if self.owner == HOST else who,
            cells=", ".join(choices.get("cells") or CELLS).upper(),
            corpus=corpus if corpus in NAMED else Message("a text of their own"),
        )

    def visitors(self) -> int:
        return len(self.members)

    def has(self, owner: str) -> bool:
        return any(item.owner == owner and item not in self.leaving for item in self.members)

    def join(self, item: Item) -> bool:
        with self._lock:
            if joined := self._open and not self.stop.is_set():
                self.members = [*self.members, item]
            return joined

    def leave(self, item: Item) -> bool:
        """Let the others go on without this member. False if there are no others: the job must stop."""
        with self._lock:
            staying = [each for each in self.members if each is not item and each not in self.leaving]
            if not staying:
                self._open = False
                return False
            self.owner = staying[0].owner
            if self.race is None:
                self.members = staying
            elif item not in self.leaving:
                self.leaving = [*self.leaving, item]  # it takes its copy when the round ends
            return True

    def training_left(self) -> float:
        if not (race := self.race):
            return self.seconds
        seconds, share = race.timetable.seconds, race.timetable.share()
        return seconds * (1 - share) / share if share > 0.01 else max(0, self.seconds - seconds)

    def seconds_left(self, cap: float = math.inf) -> float:
        left, trained = self.training_left(), self.race.timetable.seconds if self.race else 0
        if self.stop.is_set() or left > cap - self.used:
            return planning.SETTING_UP + (0 if self.stop.is_set() else max(0, cap - self.used))
        return planning.with_scoring(trained + left) - trained

    def run(self) -> None:
        self.phase = "reading"
        with contextlib.suppress(Stopped):
            race = self._race()
            if not self.stop.is_set():
                self._train(race)

    def release(self) -> None:
        with self._lock:
            self._open, self.race = False, None
        for item in self.members if self.error else ():
            self.library.forget(item)  # the disk may have later models
        if self.key:
            shutil.rmtree(self.folder.path, ignore_errors=True)

    def _race(self) -> Race:
        planner, first = self.tools.planner, self.members[0]
        request = self.library.shelf.request_of(first) or self.request
        read = planner.corpora.reader(first.owner, request, self._downloading)
        if self.folder.state_path.is_file():
            race = resumed_race(self.folder, read, {}, self.library.own_cells, same_text=True)[0]
            self.seconds = planning.Prepared(race.corpus, race.plan).seconds
            return race
        prepared = planner.prepare(first.owner, request, read)
        planning.check_allowed(first.owner, prepared)
        self.seconds = prepared.seconds
        return Race(prepared.corpus, prepared.plan, prepared.earlier, cells=self.library.own_cells)

    def _train(self, race: Race) -> None:
        race.stop, corpus = self.stop, race.corpus
        self.notes = [*corpus.notes, *race.plan.notes()]
        self.figures = about_text(corpus.tokenizer, corpus.vocabulary, {"valid_text": corpus.valid_text})
        with self._lock:
            self.race, self.phase, self.on_the_clock = race, "training", True
        for item in self.members:
            item.figures, item.test_losses = None, {}
            with contextlib.suppress(TextgenError):
                self.library.shelf.save(item)
        counting: Future[dict[str, float]] | None = None
        scoring = max(planning.LEAST_SCORING, planning.SCORING_SHARE * self.seconds)
        for event in self.folder.follow(race, dict(self.request.choices), scoring):
            if event.kind == "progress":
                if race.timetable.seconds > 1:  # after the first points
                    counting = counting or self._count(race)
                self._between_rounds(race)
            elif event.kind == "trained":
                self.phase, self.on_the_clock = "scoring", False
                self._offer(_models_of(race), self.members)
        if race.finished:
            counting = counting or self._count(race)
            while not (self.stop.is_set() or wait([counting], 0.1).done):
                pass
        if counting and not counting.cancel():
            self._take_baselines(counting)
        with self._lock:
            self._open = False
        self._hand_over(race, self.members, race.finished)

    def _between_rounds(self, race: Race) -> None:
        if leaving := self.leaving:
            self.folder.save(race, dict(self.request.choices))
            self._hand_over(race, leaving, finished=False)
            with self._lock:
                self.members = [item for item in self.members if item not in leaving]
                self.leaving = [item for item in self.leaving if item not in leaving]
        with contextlib.suppress(OSError, TextgenError):  # so that each can resume if the server is killed
            if self.key:
                self._share_latest_save()
        self.tools.give_way()

    def _share_latest_save(self) -> None:
        saved = self.folder.state_path.stat().st_mtime_ns
        for item in self.members:
            if self._linked.get(item) != saved:
                self._linked[item] = saved
                _link_files(self.folder.path, self.library.shelf.folder(item))

    def _count(self, race: Race) -> Future[dict[str, float]]:
        counting = self.tools.baselines.count(race)
        counting.add_done_callback(self._take_baselines)
        return counting

    def _take_baselines(self, counting: Future[dict[str, float]]) -> None:
        if counting.done() and not (counting.cancelled() or counting.exception()):
            self.baselines = counting.result()

    def _offer(self, models: list[Model], items: Sequence[Item]) -> None:
        for item in items:
            self.library.keep(item, _named(models, item))

    def _hand_over(self, race: Race, items: Sequence[Item], finished: bool) -> None:
        """Give each item the run as it now stands, on the disk or else in memory."""
        models, shelf = _models_of(race), self.library.shelf
        self._offer(models, items)
        for item in items:
            item.finished, item.baselines = finished, self.baselines
            item.seconds_left, item.has_test = self.training_left(), "test" in race.corpus.held_out
            store_figures(item, models)
            own = RunFolder(shelf.folder(item))
            try:
                if self.folder.error:
                    raise self.folder.error
                if self.key:
                    _link_files(self.folder.path, own.path)
                shelf.save(item)
            except TextgenError as error:
                saving = partial(self._save_later, own, models, None if finished else race, error.message)
                size = memory_of(models) * (1 if finished else 3)
                self.library.unsaved[item] = Unsaved(_named(models, item), saving, size, error.message)
            else:
                if finished:
                    shutil.rmtree(own.state_path.parent, ignore_errors=True)
        self.tools.quota.settle(items)

    def _save_later(self, own: RunFolder, models: list[Model], race: Race | None, why: Message) -> None:
        """Write a run that the disk refused. A stopped one has kept its race, to resume where it was."""
        if race is None:
            for model in models:
                model.save(own.model_path(model.cell), model.record["settings"]["half"])
            shutil.rmtree(own.state_path.parent, ignore_errors=True)
            return
        if not self.done.is_set():  # the others who shared it are still training
            raise TextgenError(why.template, **why.values)
        own.save(race, dict(self.request.choices))
        if own.error:
            raise own.error

    def _downloading(self, done: int, total: int) -> None:
        self.downloaded, self.phase = done, "reading" if done == total else "downloading"
        if self.stop.is_set():
            raise Stopped


def _models_of(race: Race) -> list[Model]:
    return [race.model(cell) for cell in race.learners]


def _named(models: list[Model], item: Item) -> list[Model]:
    return [replace(model, name=f"{item.id}/{model.cell}") for model in models]


def _link_files(source: Path, target: Path) -> None:
    """Give `target` the files of `source`. They are only ever replaced whole, so a hard link is a copy."""
    for path in sorted(source.rglob("*.safetensors"), key=lambda path: path.parent.name == "resume"):
        copy = target / path.relative_to(source)
        if copy.exists() and copy.samefile(path):
            continue
        try:
            copy.parent.mkdir(parents=True, exist_ok=True)
            os.link(path, draft := copy.with_name(".link.draft"))
            draft.replace(copy)
        except OSError:  # some disks have no hard links
            write_atomically(copy, path.read_bytes())

"""A browser's training run, as a job in the queue."""

import contextlib
import threading
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from textgen.messages import Message, TextgenError
from textgen.models.network import count_parameters
from textgen.models.ngram import baseline_losses
from textgen.service import limits
from textgen.service.corpora import Corpora
from textgen.service.identity import HOST
from textgen.service.library import Library
from textgen.service.queue import Job
from textgen.service.shelf import Item
from textgen.settings import Course, resolve
from textgen.training.folder import RunFolder
from textgen.training.job import Reader, prepare, resumed_race
from textgen.training.plan import DEFAULT_SECONDS, too_large
from textgen.training.race import Race


class TrainingJob(Job):
    """`give_way` is called between rounds, and may pause the race for more urgent work."""

    def __init__(
        self,
        item: Item,
        library: Library,
        corpora: Corpora,
        request: dict[str, Any],
        give_way: Callable[[], None],
    ) -> None:
        course = Course.pick(resolve(item.request["choices"]))
        open_ended = course.steps or course.epochs
        super().__init__(
            item.owner, course.seconds or (limits.ALONE_SECONDS if open_ended else DEFAULT_SECONDS)
        )
        self.item, self.library, self.give_way = item, library, give_way
        self.read: Reader | None = corpora.reader(item.owner, request, self._downloading)
        self.race: Race | None = None
        self.phase, self.downloaded = "reading", 0  # then "training", then "evaluating"
        self.notes: list[Message] = []

    def run(self) -> None:
        item, library, read = self.item, self.library, self.read
        assert read is not None
        folder, choices = RunFolder(library.shelf.folder(item)), item.request["choices"]
        race = resumed_race(folder, read, {})[0] if folder.state_path.is_file() else self._new_race(read)
        race.stop, self.race, self.phase = self.stop, race, "training"
        self.notes += [*race.corpus.notes, *race.plan.notes()]
        counting = threading.Thread(target=self._count, args=(race,), daemon=True)

        def offer_models() -> None:
            models = [replace(race.model(cell), name=f"{item.id}/{cell}") for cell in race.learners]
            library.keep(item, models, saved=not folder.error)

        for event in folder.follow(race, choices):
            if event.kind == "progress":
                if not counting.ident and race.timetable.seconds > 1:  # after the first points
                    counting.start()
                self.give_way()
            elif event.kind == "trained":
                offer_models()
                self.phase = "evaluating"
        offer_models()
        if not counting.ident and race.finished:
            counting.start()
        if counting.ident and race.finished:
            counting.join()
        item.finished = bool(race.exact) or (race.finished and not race.corpus.held_out)
        if folder.error:
            self.notes += [
                folder.error.message,
                Message("The models are usable now. Download them to keep them."),
            ]
        with contextlib.suppress(OSError, TextgenError):
            library.shelf.save(item)
            if item.finished:
                folder.state_path.unlink()

    def shorten(self, seconds: float) -> None:
        """With a budget in seconds, bring it forward so that the rate still decays to zero."""
        if (race := self.race) and race.timetable.budget > max(seconds, race.timetable.seconds + 2):
            race.timetable.budget = max(seconds, race.timetable.seconds + 2)
            self.seconds, self.capped = self.elapsed() + race.timetable.budget - race.timetable.seconds, True

    def release(self) -> None:
        self.race = self.read = None

    def _new_race(self, read: Reader) -> Race:
        request = self.item.request
        earlier = self.library.models(self.owner, request["start_from"]) if request.get("start_from") else []
        corpus, plan = prepare(read, request["choices"], earlier)
        vocabulary = len(corpus.vocabulary)
        if self.owner != HOST and (needed := plan.estimated_bytes(vocabulary)) > limits.RUN_GB * 1e9:
            raise too_large(needed, limits.RUN_GB * 1e9)
        self.seconds = plan.course.seconds or plan.estimated_seconds(corpus)
        weights = sum(4 * count_parameters(cell, vocabulary, shape)[1] for cell, shape in plan.shapes.items())
        epochs = plan.course.epochs or plan.course.steps * plan.course.batch * plan.course.window / len(
            corpus.train
        )
        if plan.course.epoch_checkpoints and not epochs and self.owner != HOST:
            raise TextgenError("To keep a checkpoint of each epoch, give a budget in epochs.")
        # The models, four times as much for resuming, and any copies by epoch.
        self.library.shelf.make_room(self.owner, int(weights * (5 + epochs * plan.course.epoch_checkpoints)))
        return Race(corpus, plan, earlier)

    def _count(self, race: Race) -> None:
        """Score the counting baselines on the very tokens that the plotted checks use."""
        if "valid" in race.positions and not self.item.baselines:
            losses = baseline_losses(race.corpus, "valid")
            self.item.baselines = {
                name: float(each[race.positions["valid"]].mean()) for name, each in losses.items()
            }

    def _downloading(self, done: int, _: int) -> None:
        self.downloaded = done

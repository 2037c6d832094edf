"""A race: several cells learn from the same batches, in rounds. One step is in `step.py`."""

import contextlib
import itertools
import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict
from typing import Any, cast

import numpy as np
import torch

from textgen.data.batches import Batch, Windows, sample_batch, sample_positions
from textgen.data.corpus import Corpus
from textgen.data.vocabulary import EOS
from textgen.inference import generation
from textgen.inference.scoring import perplexity_of, text_losses
from textgen.messages import TextgenError
from textgen.models import hardware
from textgen.models.checkpoint import Model
from textgen.models.network import Network
from textgen.models.own import Cells, known_cells
from textgen.settings import Sampling
from textgen.training.learner import Learner
from textgen.training.plan import Plan
from textgen.training.records import CellView, Due, Event, Point, Result, Snapshot, extended
from textgen.training.start import new_network
from textgen.training.timetable import Timetable


class Stopped(Exception):
    """Ends a long piece of work early."""


class Race:
    """`batches`, if given, takes the place of the corpus's windows. It is called with the first step."""

    def __init__(
        self,
        corpus: Corpus,
        plan: Plan,
        start_from: Sequence[Model] = (),
        batches: Callable[[int], Iterator[Batch]] | None = None,
        cells: Cells = (),
    ) -> None:
        self.corpus, self.plan, course = corpus, plan, plan.course
        self.device = hardware.choose_device(course.device)
        windows = Windows(corpus, course, self.device)
        self.batches = batches or windows
        self.timetable = Timetable(course, windows.steps_per_epoch, plan.checks)
        self.stop = threading.Event()
        self.finished = False
        self.kept: dict[str, float | None] = {}  # cells whose last weights beat their last check
        self.exact: dict[str, dict[str, float]] = {}  # cell, held-out set
        self.valid_tokens = len(corpus.held_out.get("valid", ()))  # that `exact` covers
        self.waits_for_samples = self.device.type == "cpu"  # a GPU trains on while the CPU writes them
        self._writing: dict[str, Future[str | None]] = {}

        checked = [name for name in corpus.held_out if name != "test"]
        self.positions = {name: sample_positions(corpus, name, plan.check_tokens) for name in checked}
        self.samples = {n: sample_batch(corpus.held_out[n], self.positions[n], self.device) for n in checked}

        earlier = {model.cell: model for model in start_from}
        self.earlier = {cell: model.record.get("provenance") for cell, model in earlier.items()}
        classes = known_cells(cells) | {cell: model.network.cell for cell, model in earlier.items()}
        counts, self.learners = torch.from_numpy(corpus.counts).float(), {}
        for cell, shape in plan.shapes.items():
            network = new_network(classes[cell], shape, corpus, plan.learning[cell], course.seed)
            if cell in earlier:
                network.load_state_dict(earlier[cell].network.state_dict())
            self.learners[cell] = Learner(network.to(self.device), plan.learning[cell], course, counts)

    def run(self, scoring_seconds: float | None = None) -> Iterator[Event]:
        """Train until the budget ends or `stop` is set. Then score the held-out text.

        With `scoring_seconds`, score only as much of the validation text as that time allows.
        """
        timetable, on_cpu = self.timetable, self.device.type == "cpu"
        batches = self.batches(timetable.step)
        # Given several cores, each cell has a thread of its own: small products share cores badly.
        threads = hardware.parallel_map(len(self.learners) if on_cpu and hardware.cores() > 1 else 1)
        with threads as self._map, ThreadPoolExecutor(1, "samples") as self._writer:
            if not on_cpu:
                self._each(Learner.warm_up, next(self.batches(0)))
            timetable.start()
            if not any(learner.standing.history for learner in self.learners.values()):
                yield from self._check()
            while self._running() and not self.stop.is_set() and (progress := timetable.next_round()):
                if not (round_ := list(itertools.islice(batches, len(progress)))):
                    break
                self._each(Learner.learn, round_, progress[: len(round_)], among=self._running())
                yield from self._report(timetable.finish_round(len(round_)))
            timetable.read_clock()

            self.finished = not self.stop.is_set() or timetable.share() == 1
            yield from self._written(wait=True)
            yield from self._last_look()
            yield Event("trained", "", {})
            with contextlib.suppress(Stopped):
                if self.finished:
                    self._score(scoring_seconds)
        for cell in self.learners:
            yield Event("result", cell, cast(Point, self.result(cell)))

    def _report(self, due: set[Due]) -> Iterator[Event]:
        for cell, learner in self.learners.items():
            standing = learner.standing
            if standing.unplotted and ("plot" in due or standing.diverged):
                loss, norm, rate = (sum(c) / len(c) for c in zip(*standing.unplotted, strict=True))
                standing.unplotted = []
                yield Event("train", cell, learner.plot("train", loss=loss, norm=norm, rate=rate))
            if standing.diverged and "diverged" not in standing.history:
                yield Event("diverged", cell, learner.plot("diverged", why=standing.diverged))
        if "check" in due:
            yield from self._check()
        if "sample" in due and self.plan.course.sample_length:
            self._start_samples()
        yield from self._written()
        if "epoch" in due and self.plan.course.epoch_reports:
            with contextlib.suppress(Stopped):
                for cell, point in self._each(self._epoch_report, among=self._sound()).items():
                    yield Event("epoch", cell, point)
        timetable = self.timetable
        yield Event("progress", "", {"step": timetable.step, "share": timetable.share(), "due": sorted(due)})

    def _check(self) -> Iterator[Event]:
        with self.timetable.aside("check"):
            checks = self._each(self._sample_losses, among=self._sound())
        for cell, losses in checks.items():
            learner = self.learners[cell]
            if all(map(math.isfinite, losses.values())):
                learner.review(losses.get("valid"))
                for name, loss in losses.items():
                    yield Event("check", cell, {**learner.plot(name, loss=loss), "set": name})

    def _last_look(self) -> Iterator[Event]:
        """Name the cells that ended in ruin, and choose the weights to keep if no check was due.

        A stopped run's learners are left as they are, so that resumed it equals an unbroken one.
        """
        for cell in self._running() if self.finished else ():
            standing = (learner := self.learners[cell]).standing
            if standing.bad_steps or not learner.is_sound():
                standing.diverged = "too high" if standing.bad_steps else "not finite"
                yield Event("diverged", cell, learner.plot("diverged", why=standing.diverged))
        if self.timetable.step > self.timetable.checked:
            for cell, losses in self._each(self._sample_losses, among=self._sound()).items():
                if self.learners[cell].would_keep(losses.get("valid")):
                    self.kept[cell] = losses.get("valid")

    def _sample_losses(self, learner: Learner) -> dict[str, float]:
        return {name: learner.loss_on(batch) for name, batch in self.samples.items()}

    def _start_samples(self) -> None:
        with self.timetable.aside("sample"):
            if self.waits_for_samples:
                for cell in self._sound():  # one by one: threads would only fight over the interpreter
                    self._writing[cell] = Future()
                    self._writing[cell].set_result(self._write(self.learners[cell].network))
            elif not self._writing:
                copies = {cell: self.model(cell, latest=True).network for cell in self._sound()}
                self._writing = {
                    cell: self._writer.submit(self._write, each) for cell, each in copies.items()
                }

    def _write(self, network: Network) -> str | None:
        course, model = self.plan.course, Model(network, self.corpus.tokenizer, self.corpus.vocabulary)
        # A sample is too short to repay the making of a fast step.
        settings = Sampling(length=course.sample_length, seed=course.seed, plain=True)
        with contextlib.suppress(TextgenError), np.errstate(all="ignore"):  # it may be diverging
            return generation.start(model, "", settings).advance()
        return None

    def _written(self, wait: bool = False) -> Iterator[Event]:
        for cell in [cell for cell, text in self._writing.items() if wait or text.done()]:
            if (text := self._writing.pop(cell).result()) is not None:
                yield Event("sample", cell, self.learners[cell].plot("samples", text=text))

    def _epoch_report(self, learner: Learner) -> Point:
        curve, steps = learner.standing.history["train"], self.timetable.steps_per_epoch
        spans = zip([0, *curve["step"]], curve["step"], curve["loss"], strict=False)
        first = self.timetable.step - steps
        train = sum((stop - start) * loss for start, stop, loss in spans if start >= first) / steps
        losses = {
            n: float(self._losses(learner, n, latest=True).mean(dtype=float)) for n in self.corpus.held_out
        }
        return learner.plot("epochs", epoch=self.timetable.step // steps, train=train, **losses)

    def _score(self, seconds: float | None) -> None:
        exact: dict[str, dict[str, float]] = {cell: {} for cell in self.learners}
        for name in self.corpus.held_out:
            if seconds is None or name == "valid":
                losses = self._each(self._losses, name, False, time.monotonic() + (seconds or math.inf))
                count = min(map(len, losses.values()))  # every cell's figure is of the same tokens
                self.valid_tokens = count if name == "valid" else self.valid_tokens
                for cell, each in losses.items():
                    exact[cell][name] = float(each[:count].mean(dtype=float))
        self.exact = exact

    def _losses(self, learner: Learner, name: str, latest: bool, deadline: float = math.inf) -> np.ndarray:
        network = self.model(learner.network.name, latest).network.to(self.device)
        for losses in text_losses(network, self.corpus.held_out[name], self.plan.course.plain):
            if self.stop.is_set():
                raise Stopped
            if time.monotonic() > deadline:
                return losses
        return losses

    def _running(self) -> list[str]:
        return [cell for cell, learner in self.learners.items() if not learner.standing.diverged]

    def _sound(self) -> list[str]:
        return [cell for cell, learner in self.learners.items() if learner.is_sound()]

    def _each[T](self, work: Callable[..., T], *more: Any, among: list[str] | None = None) -> dict[str, T]:
        cells = list(self.learners) if among is None else among
        return dict(zip(cells, self._map(lambda cell: work(self.learners[cell], *more), cells), strict=True))

    def result(self, cell: str) -> Result:
        standing, exact = self.learners[cell].standing, self.exact.get(cell, {})
        valid, test = exact.get("valid"), exact.get("test")
        return Result(
            cell=cell,
            steps=standing.steps,
            tokens_seen=standing.tokens,
            seconds=round(self.timetable.seconds, 3),
            compute_seconds=round(standing.seconds, 3),
            kept_step=standing.steps if cell in self.kept else standing.best_step,
            diverged=standing.diverged or None,
            valid_estimate=self.kept.get(cell, standing.best_loss),
            valid_loss=valid,
            valid_perplexity=None if valid is None else perplexity_of(valid),
            valid_tokens=None if valid is None else self.valid_tokens,
            valid_size=len(self.corpus.held_out.get("valid", ())),
            test_loss=test,
            test_perplexity=None if test is None else perplexity_of(test),
        )

    def view(self, cell: str) -> CellView:
        learner, plan = self.learners[cell], self.plan
        sampled = bool(learner.fast and learner.fast.sampled)
        groups = (self.corpus.reading, plan.shapes[cell], plan.course, learner.settings)
        settings = {"recipe": plan.recipe} | {
            name: v for group in groups for name, v in asdict(group).items()
        }
        settings["negatives"] *= sampled
        history = learner.history()
        if (
            loss := self.kept.get(cell)
        ) is not None:  # a stopped run's curve ends at the figure that it reports
            history["valid"] = extended(history.get("valid", {}), learner.point(loss=loss))
        return CellView(
            cell, history, self.result(cell), plan.sizes[cell], plan.shapes[cell], settings, sampled
        )

    def snapshot(self) -> Snapshot:
        """How the race stands. Any thread may ask."""
        timetable, cells = self.timetable, {cell: self.view(cell) for cell in self.learners}
        epoch = timetable.step / timetable.steps_per_epoch
        return Snapshot(cells, timetable.step, epoch, timetable.share(), timetable.seconds)

    def model(self, cell: str, latest: bool = False) -> Model:
        """A copy of a cell's best weights, or its latest, rounded as they will be stored."""
        learner, corpus, view = self.learners[cell], self.corpus, self.view(cell)
        weights = learner.latest() if latest or cell in self.kept else learner.best
        rounded = {
            k: w.half() if self.plan.course.half and w.is_floating_point() else w for k, w in weights.items()
        }
        documents = int(corpus.counts[EOS])
        provenance = {
            "corpus": corpus.name,
            "fingerprint": corpus.fingerprint,
            "train_tokens": len(corpus.train),
            "document_characters": corpus.characters / documents if documents else None,
            "valid_text": corpus.valid_text,
            "date": time.strftime("%Y-%m-%d"),
            "torch": str(torch.__version__),
            "hardware": hardware.describe(self.device),
            "arithmetic": str(learner.dtype).removeprefix("torch."),
            "started_from": self.earlier.get(cell),
        }
        record = {"settings": view.settings, "history": view.history, "results": view.result}
        return Model.of(
            learner.network.cell, view.shape, rounded, corpus.tokenizer, corpus.vocabulary,
            record | {"provenance": provenance}, cell,
        )  # fmt: skip

"""The training loop: several cells on the same batches, advancing together."""

import contextlib
import itertools
import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any, TypeVar

import numpy as np
import torch

from textgen.data.batches import Batch, Windows, sample_batch, sample_positions
from textgen.data.corpus import Corpus
from textgen.inference import sampling
from textgen.inference.decoder import Decoder
from textgen.inference.scoring import perplexity_of, token_losses
from textgen.messages import TextgenError
from textgen.models import hardware
from textgen.models.checkpoint import Model
from textgen.models.network import Network
from textgen.settings import Sampling
from textgen.training.learner import Learner
from textgen.training.plan import Plan
from textgen.training.timetable import Timetable

T = TypeVar("T")
HALF_MAX = 65_504  # the largest fp16 number; a weight past it could not be stored


@dataclass(frozen=True)
class Event:
    """Something that happened, as plain data.

    kind: `progress` after each round; per cell `train`, `check`, `sample`, `epoch` and `diverged`;
    `trained` when the models are ready; then per cell `result`, with the exact figures.
    """

    kind: str
    cell: str
    data: dict[str, Any]


class Stopped(Exception):
    """Ends an evaluation early."""


class Race:
    """`batches`, if given, takes the place of the corpus's windows. It is called with the first step."""

    def __init__(
        self,
        corpus: Corpus,
        plan: Plan,
        start_from: Sequence[Model] = (),
        batches: Callable[[int], Iterator[Batch]] | None = None,
    ) -> None:
        self.corpus, self.plan, course = corpus, plan, plan.course
        self.device = hardware.choose_device(course.device)
        self.dtype = hardware.fastest_dtype(self.device) if course.precision == "auto" else torch.float32
        windows = Windows(corpus, course, self.device)
        self.batches = batches or windows
        self.timetable = Timetable(course, windows.steps_per_epoch, plan.checks)
        self.stop = threading.Event()
        self.finished = False
        self.kept: dict[str, float | None] = {}  # cells whose last weights beat their last check
        self.exact: dict[str, dict[str, float]] = {}  # cell, held-out set

        self.positions = {
            name: sample_positions(len(ids), plan.check_tokens)
            for name, ids in corpus.held_out.items()
            if name != "test"
        }
        self.samples = {
            n: sample_batch(corpus.held_out[n], p, self.device) for n, p in self.positions.items()
        }

        counts, earlier = torch.from_numpy(corpus.counts).float(), {m.cell: m for m in start_from}
        self.earlier = {cell: model.record.get("provenance") for cell, model in earlier.items()}
        self.learners = {}
        for cell, shape in plan.shapes.items():
            network, settings = Network(cell, len(counts), shape), plan.learning[cell]
            if cell in earlier:
                network.load_state_dict(earlier[cell].network.state_dict())
            else:
                network.initialise(counts, settings.orthogonal, torch.Generator().manual_seed(course.seed))
            self.learners[cell] = Learner(network.to(self.device), settings, counts, self.dtype, course.seed)

    def run(self) -> Iterator[Event]:
        """Train until the budget ends or `stop` is set, then evaluate."""
        timetable = self.timetable
        batches = self.batches(timetable.step)
        # On a CPU each cell has a thread of its own: small products share cores badly.
        with hardware.lanes(len(self.learners) if self.device.type == "cpu" else 1) as self._map:
            timetable.start()
            if not any(learner.standing.history for learner in self.learners.values()):
                yield from self._check()
            while self._running() and not self.stop.is_set() and (progress := timetable.next_round()):
                if not (round_ := list(itertools.islice(batches, len(progress)))):
                    break
                self._each(Learner.learn, round_, progress[: len(round_)], among=self._running())
                yield from self._report(timetable.finish_round(len(round_)))
            timetable.read_clock()

            self.finished = not self.stop.is_set()
            self._keep_latest_if_better()
            yield Event("trained", "", {})
            with contextlib.suppress(Stopped):
                if self.finished:
                    self.exact = self._each(lambda each: self._evaluate(self.model(each.network.cell)))
        for cell in self.learners:
            yield Event("result", cell, self.result(cell))

    def _report(self, due: set[str]) -> Iterator[Event]:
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
        if "sample" in due:
            yield from self._sample()
        if "epoch" in due and self.plan.course.epoch_reports:
            with contextlib.suppress(Stopped):
                for cell, point in self._each(self._epoch_report, among=self._sound()).items():
                    yield Event("epoch", cell, point)
        timetable = self.timetable
        yield Event("progress", "", {"step": timetable.step, "share": timetable.share(), "due": sorted(due)})

    def _check(self) -> Iterator[Event]:
        for cell, losses in self._each(self._sample_losses, among=self._sound()).items():
            learner = self.learners[cell]
            if all(map(math.isfinite, losses.values())):
                learner.review(losses.get("valid"))
                for name, loss in losses.items():
                    yield Event("check", cell, {"set": name, **learner.plot(name, loss=loss)})

    def _keep_latest_if_better(self) -> None:
        """Choose the weights to keep from a run that was cut off between checks.

        This leaves no mark on the learners, so that a resumed run equals an unbroken one.
        """
        if self.timetable.step > self.timetable.checked:
            for cell, losses in self._each(self._sample_losses, among=self._sound()).items():
                best = self.learners[cell].standing.best_loss
                if best is None or losses["valid"] < best:
                    self.kept[cell] = losses.get("valid")

    def _sample(self) -> Iterator[Event]:
        settings = Sampling(length=self.plan.course.sample_length, seed=self.plan.course.seed)
        for cell in self._sound() if settings.length else ():
            model = self.model(cell, latest=True)
            with contextlib.suppress(TextgenError), np.errstate(all="ignore"):  # it may be diverging
                text = sampling.start(model, "", settings, Decoder(model, quantise=False)).advance()
                yield Event("sample", cell, self.learners[cell].plot("samples", text=text))

    def _sample_losses(self, learner: Learner) -> dict[str, float]:
        return {name: learner.loss_on(batch) for name, batch in self.samples.items()}

    def _epoch_report(self, learner: Learner) -> dict[str, Any]:
        curve, steps = learner.standing.history["train"], self.timetable.steps_per_epoch
        spans = zip([0, *curve["step"]], curve["step"], curve["loss"], strict=False)
        first = self.timetable.step - steps
        train = sum((stop - start) * loss for start, stop, loss in spans if start >= first) / steps
        losses = self._evaluate(self.model(learner.network.cell, latest=True))
        return learner.plot("epochs", epoch=self.timetable.step // steps, train=train, **losses)

    def _evaluate(self, model: Model) -> dict[str, float]:
        def tick(_: float) -> None:
            if self.stop.is_set():
                raise Stopped

        network = model.network.to(self.device)
        held_out = self.corpus.held_out.items()
        return {name: float(token_losses(network, ids, tick).mean(dtype=float)) for name, ids in held_out}

    def _running(self) -> list[str]:
        return [cell for cell, learner in self.learners.items() if not learner.standing.diverged]

    def _sound(self) -> list[str]:
        """A step can ruin the weights, and the loss shows that only at the next step."""
        weights = {cell: self.learners[cell].network.parameters() for cell in self._running()}
        return [
            cell for cell, each in weights.items() if all(w.detach().abs().max() < HALF_MAX for w in each)
        ]

    def _each(self, work: Callable[..., T], *more: Any, among: list[str] | None = None) -> dict[str, T]:
        cells = list(self.learners) if among is None else among
        return dict(zip(cells, self._map(lambda cell: work(self.learners[cell], *more), cells), strict=True))

    def result(self, cell: str) -> dict[str, Any]:
        """A cell's figures. The exact ones are None until the run has finished and been evaluated."""
        standing, exact = self.learners[cell].standing, self.exact.get(cell, {})
        figures = {
            "cell": cell,
            "steps": standing.steps,
            "tokens_seen": standing.tokens,
            "seconds": round(self.timetable.seconds, 3),
            "compute_seconds": round(standing.seconds, 3),
            "kept_step": standing.steps if cell in self.kept else standing.best_step,
            "diverged": standing.diverged or None,
            "valid_estimate": self.kept.get(cell, standing.best_loss),
        }
        for name in ("valid", "test"):
            loss = exact.get(name)
            figures[f"{name}_loss"] = loss
            figures[f"{name}_perplexity"] = None if loss is None else perplexity_of(loss)
        return figures

    def model(self, cell: str, latest: bool = False) -> Model:
        """A copy of a cell's best weights, or its latest, rounded as they will be stored."""
        learner, corpus, plan = self.learners[cell], self.corpus, self.plan
        weights = learner.network.state_dict() if latest or cell in self.kept else learner.best
        network = Network(cell, len(corpus.vocabulary), plan.shapes[cell]).requires_grad_(False)
        network.load_state_dict({k: w.half() if plan.course.half else w for k, w in weights.items()})
        record = {
            "settings": {"recipe": plan.recipe, **asdict(plan.course), **asdict(learner.settings)},
            "history": learner.history(),
            "results": self.result(cell),
            "provenance": {
                "corpus": corpus.name,
                "fingerprint": corpus.fingerprint,
                "train_tokens": len(corpus.train),
                "date": time.strftime("%Y-%m-%d"),
                "torch": str(torch.__version__),
                "hardware": hardware.describe(self.device),
                "arithmetic": str(self.dtype).removeprefix("torch."),
                "started_from": self.earlier.get(cell),
            },
        }
        return Model(network, corpus.tokenizer, corpus.vocabulary, record, cell)

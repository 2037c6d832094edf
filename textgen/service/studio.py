"""The one object behind the page. Every request names its owner, and every limit is checked here."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from textgen.inference import beam, sampling, scoring
from textgen.inference.decoder import decoder_for
from textgen.messages import Message, TextgenError
from textgen.models import hardware
from textgen.models.checkpoint import Model
from textgen.service import limits
from textgen.service.corpora import FILES, Corpora
from textgen.service.identity import HOST, Identities
from textgen.service.lab import Lab
from textgen.service.library import Library
from textgen.service.queue import JobQueue
from textgen.service.runs import TrainingJob
from textgen.service.shelf import Item, Shelf
from textgen.service.workers import Workers, is_quick, quick_tokens
from textgen.settings import Sampling, Search
from textgen.training.race import Stopped

T = TypeVar("T")
Tick = Callable[[float], None]


@dataclass(frozen=True)
class Waiting:
    """How a long job stands."""

    ahead: int
    share: float


class Studio:
    def __init__(self, home: Path) -> None:
        self.identities = Identities(home)
        self.queue, self.workers = JobQueue(), Workers()
        self.runs: dict[str, TrainingJob] = {}  # the latest job of each run, since the server started
        self._scored: dict[str, list[scoring.Score]] = {}  # by owner, newest first
        self.shelf = Shelf(home / "runs", self._in_use, self._forget)
        self.library, self.corpora = Library(self.shelf), Corpora(self.shelf)
        self.lab = Lab(self.library, self.queue, self.workers)

    # Training

    def start_run(self, owner: str, request: dict[str, Any]) -> Item:
        item = Item("run", owner, self.corpora.title(owner, request), {**request, "text": ""})
        job = self._submit(item, request)
        try:
            self.shelf.add(item)
            self.corpora.keep_text(item, request["text"])
        except TextgenError as error:
            job.notes.append(error.message)
        return item

    def resume_run(self, owner: str, run: object) -> Item:
        item = self.shelf.get(owner, run, to_change=True)
        if item.kind != "run" or item.finished or self._in_use(item):
            raise TextgenError(
                "Only a stopped run can be resumed. To train finished models further, start from them."
            )
        self._submit(item, self.corpora.request_of(item))
        return item

    def stop_run(self, owner: str, run: object) -> None:
        if job := self.runs.get(self.shelf.get(owner, run, to_change=True).id):
            self.queue.cancel(job)

    def stop_any_job(self, owner: str, job_id: object) -> None:
        self._require_host(owner)
        for job in self.queue.jobs():
            if job.id == job_id:
                self.queue.cancel(job)

    def publish(self, owner: str, run: object, published: bool) -> None:
        self._require_host(owner)
        item = self.shelf.get(owner, run, to_change=True)
        item.published = published
        self.shelf.save(item)

    def delete(self, owner: str, item_id: object) -> None:
        item = self.shelf.get(owner, item_id, to_change=True)
        if self._in_use(item):
            raise TextgenError("Stop the run before you delete it.")
        self.shelf.remove(item)

    # Using models

    async def generate(
        self, owner: str, columns: Sequence[tuple[object, Sampling]], prompt: str
    ) -> AsyncIterator[list[tuple[Model, Sampling, sampling.Generation]]]:
        """Yields the texts as they grow. Each column names a set or a model, with its settings."""
        limits.check(Message("The prompt's length"), len(prompt), limits.PROMPT_CHARACTERS)
        seed, chosen = secrets.randbelow(100_000), []
        for name, settings in columns:
            limits.check(Message("The number of tokens"), settings.length, limits.GENERATED_TOKENS)
            settings = settings if settings.seed >= 0 else replace(settings, seed=seed)
            chosen += [(model, settings) for model in await self.models(owner, name)]
        models = [model for model, _ in chosen]
        texts = await self.work(
            owner,
            lambda: [(model, each, sampling.start(model, prompt, each)) for model, each in chosen],
            is_quick(models, prompt),
        )

        def advance(tokens: int) -> bool:
            for _, _, text in texts:
                text.advance(tokens)
            return all(text.tokens == each.length for _, each, text in texts)

        most = int(min(32, 1 + quick_tokens(models) / 20))  # tokens in one turn
        tokens, shown, done = min(4, most), 0.0, False  # a short first turn shows something at once
        while not done:
            done, tokens = await self.workers.quick(partial(advance, tokens)), most
            if (now := asyncio.get_running_loop().time()) - shown > 0.1 or done:
                shown = now
                yield texts

    async def score(
        self, owner: str, name: object, text: str, file: Path | None = None, **reading: str
    ) -> AsyncIterator[Waiting | list[tuple[Model, scoring.Score]]]:
        """Yields `Waiting` while a long text is scored, and then the scores."""
        limits.check(Message("The text's length"), len(text), limits.TEXT_CHARACTERS)
        models = await self.models(owner, name)

        def work(tick: Tick) -> list[tuple[Model, scoring.Score]]:
            texts = scoring.texts_for(models, text, file, **reading)
            limits.check(Message("The text's length"), len(texts[0]), limits.SCORED_CHARACTERS)
            scores = []
            for done, (model, each) in enumerate(zip(models, texts, strict=True)):
                scores.append((model, scoring.score(model, each, lambda s: tick((done + s) / len(models)))))  # noqa: B023
            self._remember(owner, scores)
            return scores

        async for result in self.perform(owner, work, quick=not file and is_quick(models, text)):
            yield result

    async def search(
        self, owner: str, models: Sequence[Model], prompts: Sequence[str], settings: Search
    ) -> AsyncIterator[Waiting | list[tuple[Model, list[list[beam.Beam]]]]]:
        size = len(prompts) * settings.width * settings.length
        limits.check(Message("The beam width"), settings.width, limits.BEAM_WIDTH)
        limits.check(Message("The number of tokens"), settings.length, limits.BEAM_TOKENS)
        limits.check(Message("The number of prompts"), len(prompts), limits.BEAM_PROMPTS)
        limits.check(Message("Prompts × width × length"), size, limits.BEAM_WORK)
        limits.check(Message("The prompt's length"), max(map(len, prompts)), limits.PROMPT_CHARACTERS)

        def work(tick: Tick) -> list[tuple[Model, list[list[beam.Beam]]]]:
            found: list[tuple[Model, list[list[beam.Beam]]]] = [(model, []) for model in models]
            for done, prompt in enumerate(prompts):
                for model, beams in found:
                    tick(done / len(prompts))
                    beams.append(beam.search(model, prompt, settings))
            return found

        async for result in self.perform(owner, work, quick=is_quick(models, "".join(prompts), size)):
            yield result

    async def models(self, owner: str, name: object) -> list[Model]:
        return await asyncio.to_thread(self.library.models, owner, name)

    async def work(self, owner: str, work: Callable[[], T], quick: bool) -> T:
        """Do `work` on the quick or the long thread, with no word of its progress."""
        return await (
            self.workers.quick(work) if quick else asyncio.wrap_future(self.workers.long(owner, work))
        )

    async def perform(self, owner: str, work: Callable[[Tick], T], quick: bool) -> AsyncIterator[Waiting | T]:
        """Do `work` on the quick or the long thread. Long work ends when its caller goes away."""
        if quick:
            yield await self.workers.quick(lambda: work(lambda _: None))
            return
        share, abandoned = 0.0, False

        def tick(done: float) -> None:
            nonlocal share
            share = done
            if abandoned:
                raise Stopped

        future = self.workers.long(owner, lambda: work(tick))
        try:
            waiter = asyncio.wrap_future(future)
            waiter.add_done_callback(
                lambda done: done.cancelled() or done.exception()
            )  # if nobody is left to ask
            while not (await asyncio.wait([waiter], timeout=0.3))[0]:
                yield Waiting(self.workers.ahead_of(future), share)
            yield waiter.result()
        finally:
            abandoned = True
            future.cancel()

    def last_scores(self, owner: str) -> list[tuple[Model, scoring.Score]]:
        if owner not in (scored := self._scored):
            raise TextgenError("Score a text first.")
        return [(self.library.models(owner, score.model)[0], score) for score in scored[owner]]

    def _remember(self, owner: str, scores: list[tuple[Model, scoring.Score]]) -> None:
        """Keep each browser's latest scores, for the views and the CSV, within a bound."""
        kept, tokens = {owner: [score for _, score in scores]}, 0
        for other, theirs in list(self._scored.items())[:200]:
            if other != owner and (tokens := tokens + theirs[0].tokens) < limits.SCORED_CHARACTERS:
                kept[other] = theirs
        self._scored = kept

    def warm_up(self) -> None:
        """Load the shipped sets and run them once, so that the first click is as quick as the rest."""
        hardware.prepare_thread(1)
        for name in self.library.shipped_sets:
            for model in self.library.models(HOST, name):
                decoder_for(model)
                scoring.score(model, "a")

    def _submit(self, item: Item, request: dict[str, Any]) -> TrainingJob:
        job = TrainingJob(item, self.library, self.corpora, request, self.workers.give_way)
        self.queue.submit(job)
        self.runs[item.id] = job
        return job

    def _require_host(self, owner: str) -> None:
        if owner != HOST:
            raise TextgenError("Only the host can do that.")

    def _in_use(self, item: Item) -> bool:
        for job in self.queue.jobs():
            if isinstance(job, TrainingJob):
                named = (
                    str(job.item.request.get(key)).partition("/")[0]
                    for key in ("corpus", "start_from", *FILES)
                )
                if item.id in (job.item.id, *named):
                    return True
        return False

    def _forget(self, item: Item) -> None:
        self.library.forget(item)
        self.runs.pop(item.id, None)

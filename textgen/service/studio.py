"""The one object behind the page. Every request names its owner, and every limit is checked here."""

import asyncio
import contextlib
import secrets
import sys
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from textgen.inference import beam, scoring
from textgen.inference.generation import Generation
from textgen.messages import Message, TextgenError
from textgen.models import hardware
from textgen.models.checkpoint import Model
from textgen.models.own import known_cells
from textgen.service import limits
from textgen.service.corpora import plain_size
from textgen.service.crowd import Crowd
from textgen.service.identity import HOST, Identities
from textgen.service.records import Waiting
from textgen.service.results import Results, Scored, ScoredLines
from textgen.service.workers import Tick, Workers, is_quick
from textgen.service.workshop import Workshop
from textgen.settings import Sampling, Search
from textgen.storage import locked

Scorer = Callable[[Sequence[Model], Sequence[str], Tick], list[scoring.Score]]
BYTES_PER_TOKEN, BYTES_PER_UNKNOWN, BYTES_PER_SCORE = 16, 60, 1_000  # that a kept result holds, roughly
CROWDED_STREAMS = 6  # with more texts than this being written, training waits


class Written(NamedTuple):
    model: Model
    settings: Sampling
    generation: Generation


def score_here(models: Sequence[Model], texts: Sequence[str], tick: Tick) -> list[scoring.Score]:
    return [scoring.score(m, text, part) for (m, part), text in zip(_parts(models, tick), texts, strict=True)]


class Studio(Workshop):
    """`cells` are classes of the user's own. `score_long` may score long texts somewhere else."""

    def __init__(self, home: Path, cells: Sequence[type] = (), score_long: Scorer = score_here) -> None:
        self.cell_names, self._score_long = tuple(known_cells(cells)), score_long
        self._held = contextlib.ExitStack()
        self._held.enter_context(locked(home, "a textgen server"))
        super().__init__(home, cells, self.give_way)
        self.identities, self.results = Identities(home), Results(self.library.models)
        self.workers = Workers()
        self.crowd = Crowd(self.workers.quick_waiting)
        self._closing = False

    def close(self, patience: float = 30) -> None:
        """Stop and save the running job, end the threads, and let another server have the folder."""
        self._closing = True
        ended = self.queue.close(patience)
        self.library.save_all()
        self._tools.baselines.close()
        self.workers.close(patience)
        self.crowd.close()
        if ended:  # else the job may still write, and the lock lasts as long as the process
            self._held.close()

    def warm_up(self) -> None:
        """Load the shipped sets and run them once, so that the first click is as quick as the rest."""
        hardware.prepare_thread(1)
        for name in self.library.shipped_sets:
            for model in self.library.models(HOST, name):
                if self._closing:
                    return
                self.crowd.steps(model)
                scoring.score(model, "a")

    def give_way(self) -> None:
        """Pause the caller, for a second at most, while a crowd is waiting for texts or scores."""
        deadline = time.monotonic() + 1
        while time.monotonic() < deadline and (
            self.workers.quick_waiting() > 2 or self.crowd.busy > CROWDED_STREAMS
        ):
            time.sleep(0.02)

    def download(self, link: str, name: str) -> Iterator[bytes] | None:
        """The file behind a `Download`, a piece at a time."""
        return self.results.table(link) if name == "scores.csv" else self.run_file(link, name)

    # Any work

    async def perform[T](
        self, owner: str, work: Callable[[Tick], T], quick: bool
    ) -> AsyncGenerator[Waiting | T, None]:
        """Yields `Waiting` while long work goes on, and then what `work` returned."""
        if quick:
            yield await self.workers.quick(lambda: work(lambda _: None))
            return
        async with contextlib.aclosing(self.workers.long(owner, work)) as steps:
            async for step in steps:
                yield step

    async def work[T](self, owner: str, work: Callable[[], T], quick: bool) -> T:
        """`perform`, with no word of its progress."""
        async with contextlib.aclosing(self.perform(owner, lambda _: work(), quick)) as steps:
            return [step async for step in steps if not isinstance(step, Waiting)][0]

    # Using models

    async def models(self, owner: str, name: object) -> list[Model]:
        """`name` may be a list of names."""
        names = name if isinstance(name, list | tuple) else [name]
        limits.check(Message("The number of models"), len(names), limits.MODELS_AT_ONCE)
        return await asyncio.to_thread(
            lambda: [m for each in names or [""] for m in self.library.models(owner, each)]
        )

    async def generate(
        self, owner: str, columns: Sequence[tuple[object, Sampling]], prompt: str
    ) -> AsyncIterator[list[Written]]:
        """Yields the texts as they grow. Each column names a set or a model, with its settings."""
        limits.check(Message("The prompt's length in characters"), len(prompt), limits.PROMPT_CHARACTERS)
        limits.check(Message("The number of models"), len(columns), limits.MODELS_AT_ONCE)
        chosen = []
        for name, settings in columns:
            limits.check(Message("The number of tokens"), settings.length, limits.GENERATED_TOKENS)
            for model in await self.models(owner, name):
                seed = settings.seed if settings.seed >= 0 else secrets.randbelow(100_000)
                chosen.append((model, replace(settings, seed=seed)))
        quick = is_quick([model for model, _ in chosen], prompt)
        started = await self.work(owner, lambda: [self.crowd.start(m, prompt, s) for m, s in chosen], quick)
        texts = [Written(*column, text) for column, text in zip(chosen, started, strict=True)]
        async with contextlib.aclosing(self.crowd.follow(started)) as growing:
            async for _ in growing:
                yield texts

    async def score(
        self, owner: str, name: object, text: str, file: tuple[str, Path] | None = None,
        column: str = "", encoding: str = "", each: bool = False, keep: bool = True,
    ) -> AsyncIterator[Waiting | Scored | ScoredLines]:  # fmt: skip
        """Score a text or a file, whole or else `each` line by itself. `keep` puts it in `results`."""
        limits.check(Message("The text's length in characters"), len(text), limits.TEXT_CHARACTERS)
        models = await self.models(owner, name)
        source, path = file or ("", None)
        reading = (text, path, column, encoding, 4 * limits.SCORED_CHARACTERS)
        quick = is_quick(models, tokens=plain_size([path])) if path else is_quick(models, text)

        def whole(tick: Tick) -> Scored:
            texts, notes = scoring.texts_for(models, *reading, txt_as_table=False)
            _check_scored(len(texts[0]), models)
            scores = (score_here if quick else self._score_long)(models, texts, tick)
            return Scored(models=models, source=source, notes=notes, text="" if path else text, scores=scores)

        def by_line(tick: Tick) -> ScoredLines:
            lines, notes = scoring.rows_for(*reading, txt_as_table=False)
            limits.check(Message("The number of lines"), len(lines), limits.SCORED_LINES)
            _check_scored(sum(map(len, lines)), models)
            scores = [scoring.score_each(model, lines, part) for model, part in _parts(models, tick)]
            return ScoredLines(models=models, source=source, notes=notes, lines=lines, scores=scores)

        work: Callable[[Tick], Scored | ScoredLines] = by_line if each else whole
        async with contextlib.aclosing(self.perform(owner, work, quick)) as steps:
            async for step in steps:
                if keep and not isinstance(step, Waiting):
                    self.results.put(owner, step, _size_of(step))
                yield step

    async def score_test(self, owner: str, run: object) -> AsyncIterator[Waiting]:
        """Score a run's test text. Its view then has the figures."""
        item = self._run(owner, run, to_change=True)
        if not (await asyncio.to_thread(self.view, owner, run)).can_score_test:
            raise TextgenError("This run has no test text left to score.")
        models, request = await self.models(owner, run), self.shelf.request_of(item)
        assert request is not None

        def work(tick: Tick) -> None:
            ids = self.corpora.read_like(owner, request, models[0]).held_out["test"]
            losses = {
                model.cell: float(scoring.token_losses(model.network, ids, part).mean(dtype=float))
                for model, part in _parts(models, tick)
            }
            if self.library.of(item)[0].record["results"] == models[0].record["results"]:  # not resumed since
                item.test_losses = losses
                with contextlib.suppress(TextgenError):
                    self.shelf.save(item)

        async with contextlib.aclosing(self.perform(owner, work, quick=False)) as steps:
            async for step in steps:
                if isinstance(step, Waiting):
                    yield step

    async def search(
        self, owner: str, models: Sequence[Model], prompts: Sequence[str], settings: Search
    ) -> AsyncIterator[Waiting | list[tuple[Model, list[list[beam.Beam]]]]]:
        size = len(prompts) * settings.width * settings.length
        limits.check(Message("The beam width"), settings.width, limits.BEAM_WIDTH)
        limits.check(Message("The number of tokens"), settings.length, limits.BEAM_TOKENS)
        limits.check(Message("The number of prompts"), len(prompts), limits.BEAM_PROMPTS)
        limits.check(Message("Prompts × width × length"), size, limits.BEAM_WORK)
        limits.check(
            Message("The prompt's length in characters"),
            max(map(len, prompts), default=0),
            limits.PROMPT_CHARACTERS,
        )

        def work(tick: Tick) -> list[tuple[Model, list[list[beam.Beam]]]]:
            found: list[tuple[Model, list[list[beam.Beam]]]] = [(model, []) for model in models]
            for done, prompt in enumerate(prompts):
                for model, beams in found:
                    tick(done / len(prompts))
                    beams.append(beam.search(model, prompt, settings, self.crowd.steps(model)))
            return found

        quick = is_quick(models, "".join(prompts), size)
        async with contextlib.aclosing(self.perform(owner, work, quick)) as steps:
            async for step in steps:
                yield step


def _size_of(result: Scored | ScoredLines) -> int:
    if isinstance(result, Scored):
        texts, scores = [result.text], result.scores
    else:
        texts, scores = result.lines, [score for each in result.scores for score in each]
    held = (BYTES_PER_SCORE + BYTES_PER_TOKEN * s.tokens + BYTES_PER_UNKNOWN * s.unknown for s in scores)
    return sum(held) + sum(map(sys.getsizeof, texts))


def _check_scored(characters: int, models: Sequence[Model]) -> None:
    """The limit is for a set of three. More models may score less."""
    limits.check(
        Message("The text's length in characters"),
        characters,
        3 * limits.SCORED_CHARACTERS // max(3, len(models)),
    )


def _parts(models: Sequence[Model], tick: Tick) -> Iterator[tuple[Model, Tick]]:
    """Each model, with a tick that turns its own share done into the share of the whole."""
    for done, model in enumerate(models):
        yield model, lambda share, done=done: tick((done + share) / len(models))  # type: ignore[misc]

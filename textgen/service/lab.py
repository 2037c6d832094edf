"""The lab for many browsers: evidence that takes its turn, and experiments that are a student's own runs."""

import asyncio
import contextlib
import functools
from collections.abc import AsyncGenerator, Callable

from textgen.data.vocabulary import UNK
from textgen.inference.texts import span_for
from textgen.lab.examples import example
from textgen.lab.q09_devices import microseconds_per_token
from textgen.lab.question import MOST_CHARACTERS, Asked, Evidence, Homework, Label, Part
from textgen.service.corpora import PASTED
from textgen.service.identity import HOST
from textgen.service.records import RunRequest, Waiting
from textgen.service.studio import Studio
from textgen.service.workers import Tick, is_quick

READINGS = 20  # the most times that a question reads or writes as much as the student's text
PASSAGE_TOKENS = 150
TIMING_SECONDS = 0.01  # for each model


class Lab:
    def __init__(self, studio: Studio) -> None:
        self.studio = studio
        self._opening = functools.cache(self._work_out)  # a whole class opens the same pages

    async def example(self, owner: str, part: Part, name: str) -> str:
        """The text that a live part opens on. For a run, it is the start of the held-out text."""
        if written := example(part.reads or "", name):
            return written
        model = (await self.studio.models(owner, name))[0]
        if (corpus := await asyncio.to_thread(self.studio.corpora.training_text, owner, model)) is None:
            return example(part.reads or "", "ag-news")
        length = PASSAGE_TOKENS if part.reads == "passage" else 2 * span_for(model)
        ids = corpus.held_out.get("valid", corpus.train)[:length].tolist()
        tokens = (corpus.vocabulary.spell(i) for i in ids if i != UNK)
        return "".join(corpus.tokenizer.spaced(tokens)).strip()[:MOST_CHARACTERS]

    async def evidence(
        self, owner: str, part: Part, name: str, text: str
    ) -> AsyncGenerator[Waiting | Evidence, None]:
        """`name` is a set of models. A part that is only recorded needs neither it nor a text."""
        if not part.reads:
            yield part.evidence(Asked())
        elif name in self.studio.library.shipped_sets and text == example(part.reads, name):
            yield await self.studio.workers.quick(lambda: self._opening(HOST, part, name, text))
        else:
            models = await self.studio.models(owner, name)
            quick = is_quick(models, text[:MOST_CHARACTERS] * READINGS, 2 * READINGS * PASSAGE_TOKENS)
            work = functools.partial(self._work_out, owner, part, name, text)
            async with contextlib.aclosing(self.studio.perform(owner, work, quick)) as steps:
                async for step in steps:
                    yield step

    def start(self, owner: str, homework: Homework, seed: object, named: Callable[[Label], str]) -> list[str]:
        """Queue an experiment. Classmates who ask for it meanwhile, with the same seed, share its runs."""
        requests = [
            (named(run.name), RunRequest(run.corpus or PASTED, run.text, {**run.choices, "seed": seed}))
            for run in homework.runs()
        ]
        return self.studio.start_runs(owner, requests)

    async def step_times(self, owner: str, run: str) -> dict[str, float]:
        """The microseconds that each of a run's cells takes for one token, on this machine now."""
        models, steps = await self.studio.models(owner, run), self.studio.crowd.steps

        def measure() -> dict[str, float]:
            return {m.cell: microseconds_per_token(m.network, steps(m).exact, TIMING_SECONDS) for m in models}

        return await self.studio.work(owner, measure, is_quick(models))

    def _work_out(self, owner: str, part: Part, name: str, text: str, tick: Tick = Asked.tick) -> Evidence:
        load = functools.partial(self.studio.library.models, owner)
        return part.evidence(Asked(text, load(name), self.studio.crowd.steps, load, tick))

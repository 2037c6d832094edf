"""Run an experiment once for each seed, and keep its numbers with how they were made."""

import functools
import json
import math
import platform
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, TypedDict

import numpy as np
import torch

from textgen.data.batches import Batch
from textgen.data.corpus import Corpus
from textgen.data.named import at_hand
from textgen.messages import Message, TextgenError
from textgen.models import hardware
from textgen.settings import Choices, as_flags, resolve
from textgen.storage import write_atomically
from textgen.training.learner import why_diverged
from textgen.training.plan import make_plan
from textgen.training.race import Race

FOLDER = Path(__file__).parent / "recordings"
SEEDS = 3
SHORT = 0.15  # the share of a recording's budget that `--again` gets
Numbers = dict[str, list[float]]

# Textbook training, alike for every cell, so that only the thing under study differs.
TEXTBOOK: Choices = {
    "optimizer": "adam", "rate": 0.005, "embedding": 32, "hidden": 128, "tie": False,
    "batch": 32, "window": 48, "dropout": 0, "weight_drop": 0, "weight_decay": 0,
}  # fmt: skip


def prose() -> str:
    """The name of a corpus of English that is at hand."""
    return "shakespeare" if at_hand("shakespeare") else "python-docs"


def scaled(choices: Choices, scale: float) -> dict[str, Any]:
    steps = {name: math.ceil(choices[name] * scale) for name in ("steps", "check_every") if name in choices}
    seconds = {"seconds": round(choices["seconds"] * scale, 3)} if "seconds" in choices else {}
    return {**choices, **steps, **seconds}


class Noted(TypedDict):
    corpus: str
    settings: dict[str, Any]


@dataclass
class Trial:
    """One seed's go at an experiment. It notes the corpus and the settings of each race."""

    seed: int
    scale: float
    watch: Callable[[int, float], None]  # told which race is running, and how far it has come
    races: list[Noted] = field(default_factory=list)

    def race(
        self, corpus: Corpus, choices: Choices, batches: Callable[[int], Iterator[Batch]] | None = None
    ) -> Race:
        choices = scaled(choices, self.scale)
        self.races.append({"corpus": corpus.name, "settings": choices})
        plan = make_plan(corpus, resolve({**choices, "seed": self.seed, "sample_length": 0, "device": "cpu"}))
        race = Race(corpus, plan, batches=batches)
        for event in race.run():
            if event.kind == "progress":
                self.watch(len(self.races), event.data["share"])
            elif event.kind == "diverged":
                why = why_diverged(event.data["why"], event.data["step"])
                raise TextgenError("The experiment failed. {why}", why=why)
        return race


@dataclass(frozen=True)
class Experiment:
    name: str  # of its recording
    run: Callable[[Trial], Numbers]
    seeds: int = SEEDS


@dataclass
class Spread:
    """Some numbers over the seeds: for each, the median, the least and the greatest."""

    middle: list[float]
    low: list[float]
    high: list[float]

    def show(self, index: int = -1, style: str = ".3f") -> str:
        middle, low, high = (format(each[index], style) for each in (self.middle, self.low, self.high))
        return middle if low == high else f"{middle} ({low}–{high})"

    def below(self, other: "Spread", index: int = -1) -> bool:
        """Whether it is lower in every seed. A difference inside the ranges is a tie."""
        return self.high[index] < other.low[index]


@dataclass(eq=False)
class Recording:
    date: str
    hardware: str
    races: list[Noted]
    seeds: list[Numbers]
    live: bool = False

    def __getitem__(self, name: str) -> Spread:
        values = np.array([numbers[name] for numbers in self.seeds])
        return Spread(np.median(values, 0).tolist(), values.min(0).tolist(), values.max(0).tolist())

    def source(self) -> Message:
        """When the numbers were made, and from what."""
        corpora = dict.fromkeys(race["corpus"] for race in self.races if race["corpus"])
        made = ", ".join([self.date, *corpora])
        if len(self.seeds) == 1:
            return Message("{made}.", made=made)
        return Message("{made}. Median and range of seeds 0 to {last}.", made=made, last=len(self.seeds) - 1)

    def settings(self) -> list[str]:
        return [f"{race['corpus']}: {as_flags(race['settings'])}".removeprefix(": ") for race in self.races]


def record(
    experiment: Experiment, scale: float = 1.0, watch: Callable[[int, float], None] = lambda *_: None
) -> Recording:
    """Below full `scale`, there is one seed."""
    trials = [Trial(seed, scale, watch) for seed in range(experiment.seeds if scale == 1 else 1)]
    numbers = [
        {name: [float(f"{value:.7g}") for value in values] for name, values in experiment.run(trial).items()}
        for trial in trials
    ]
    processor = f"{hardware.cores()} × {platform.machine()}, {torch.backends.cpu.get_cpu_capability()}"
    machine = f"{processor}, torch {torch.__version__}"
    return Recording(time.strftime("%Y-%m-%d"), machine, trials[0].races, numbers, live=scale < 1)


def store(experiment: Experiment, recording: Recording) -> Path:
    path = FOLDER / f"{experiment.name}.json"
    write_atomically(path, json.dumps(asdict(recording), ensure_ascii=False).encode() + b"\n")
    stored.cache_clear()
    return path


@functools.cache
def stored(experiment: Experiment) -> Recording:
    if not (path := FOLDER / f"{experiment.name}.json").exists():
        raise TextgenError("There is no recording {name!r:.20}.", name=experiment.name)
    return Recording(**json.loads(path.read_bytes()))

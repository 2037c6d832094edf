"""What if the data is not shuffled? Prose and then code, in blocks, against the same windows mixed."""

from dataclasses import replace
from functools import partial

import numpy as np

from textgen.data.corpus import Corpus, load_corpus
from textgen.lab.question import Asked, Chart, Evidence, Homework, Label, OwnRun, Part, Question, Series
from textgen.lab.recording import TEXTBOOK, Experiment, Numbers, Trial, prose
from textgen.messages import Message
from textgen.settings import CELLS

STEPS = 600  # two epochs
ORDERS = {"unshuffled": Message("In blocks"), "shuffled": Message("Shuffled")}
SOURCES = {"prose": Message("prose"), "code": Message("code")}


def two_sources(tokens_each: int) -> Corpus:
    names = dict(zip(SOURCES, (prose(), "python-source"), strict=True))
    both = load_corpus(list(names.values()), {"running_text": True})
    parts = {key: load_corpus(name, like=(both.tokenizer, both.vocabulary)) for key, name in names.items()}
    return replace(
        both,
        train=np.concatenate([part.train[:tokens_each] for part in parts.values()]),
        held_out={key: part.held_out["valid"] for key, part in parts.items()},
    )


def experiment(trial: Trial) -> Numbers:
    corpus = two_sources(int(STEPS * trial.scale * TEXTBOOK["batch"] * TEXTBOOK["window"] / 4))
    numbers = {}
    for order in ORDERS:
        settings = {**TEXTBOOK, "order": order, "schedule": "constant", "steps": STEPS, "check_every": 20}
        for cell, learner in trial.race(corpus, settings).learners.items():
            for source in SOURCES:
                curve = learner.history()[source]
                numbers["steps"], numbers[f"{cell} {order} {source}"] = curve["step"], curve["loss"]
    return numbers


EXPERIMENT = Experiment("3", experiment)


def show(cell: str, asked: Asked) -> Evidence:
    recording = asked.recording(EXPERIMENT)
    steps = recording["steps"].middle
    loss = {(order, s): recording[f"{cell} {order} {s}"] for order in ORDERS for s in SOURCES}
    series = [
        Series(Message("{order}: {source}", order=ORDERS[order], source=SOURCES[source]), colour, steps,
               loss[order, source], style)
        for order, colour in zip(ORDERS, ("first", "second"), strict=True)
        for source, style in zip(SOURCES, ("solid", "dot"), strict=True)
    ]  # fmt: skip
    rows: list[list[Label]] = [[ORDERS[o], *(loss[o, s].show(style=".2f") for s in SOURCES)] for o in ORDERS]
    in_blocks = loss["unshuffled", "prose"].middle
    caption = Message(
        "In blocks, the run ends on code. Its last loss on prose is {rise:.2f} above its own best, and "
        "differs from the shuffled run's by {prose:+.2f}. On code the difference is {code:+.2f}.",
        rise=in_blocks[-1] - min(in_blocks),
        **{s: loss["unshuffled", s].middle[-1] - loss["shuffled", s].middle[-1] for s in SOURCES},
    )
    chart = Chart(Message("Steps"), Message("Held-out loss"), series)
    return Evidence(
        chart, [Message("Final loss"), *SOURCES.values()], rows, [caption], recordings=[recording]
    )


def own_runs() -> list[OwnRun]:
    """The manual goes topic by topic, and its held-out text is taken from all through it."""
    settings = {**TEXTBOOK, "cells": ["lstm"], "schedule": "constant", "epochs": 1, "running_text": True}
    names = {"unshuffled": Message("In order"), "shuffled": Message("Shuffled")}
    return [OwnRun(name, settings | {"order": order}, "python-docs") for order, name in names.items()]


METHOD = Message(
    "The training text is English prose followed by as much Python code, read twice. Both runs start "
    "from the same weights, see the same windows and reset the state for each window. Only the order "
    "differs. Each source has held-out text of its own."
)
QUESTION = Question(
    3,
    Message("What goes wrong if the training data is not shuffled?"),
    {cell: Part(cell.upper(), METHOD, partial(show, cell)) for cell in CELLS},
    [EXPERIMENT],
    Homework(
        Message("An LSTM reads Python's manual once: in order, and with its windows shuffled."), own_runs
    ),
)

"""How can the plain RNN be improved? From a classic tutorial's way, one change at a time."""

from dataclasses import replace
from typing import Any

from textgen.data.corpus import load_corpus
from textgen.data.named import at_hand
from textgen.inference.scoring import perplexity_of
from textgen.lab.question import Asked, Chart, Evidence, Homework, Label, OwnRun, Part, Question, Series
from textgen.lab.recording import TEXTBOOK, Experiment, Numbers, Trial, prose
from textgen.messages import Message
from textgen.settings import as_flags, resolve

# The tutorial's way, made small enough to learn something in seconds.
START: dict[str, Any] = {
    "recipe": "news-lab", "cells": "rnn", "vocab_size": 4000, "embedding": 64, "hidden": 128, "layers": 1,
    "rate": 0.005, "seconds": 10,
}  # fmt: skip
CHANGES: dict[str, tuple[Message, dict[str, Any]]] = {
    "start": (Message("The tutorial's way"), {"min_document": 101, "targets": "last"}),
    "text": (Message("All the text"), {"min_document": 0}),
    "positions": (Message("Every position"), {"targets": "all"}),
    "clipping": (Message("Clipping"), {"clip": 1}),
    "orthogonal": (Message("Orthogonal start"), {"orthogonal": True}),
    "decay": (Message("Rate decay"), {"schedule": "decay"}),
    "tying": (Message("Tied weights"), {"tie": True}),
}


def experiment(trial: Trial) -> Numbers:
    news, settings = at_hand("ag-news"), dict(START)
    scores: list[float] = []
    for _, change in CHANGES.values():
        settings |= change
        if not news:  # lines stand in for articles, and a long one has 14 words
            settings |= {"lines": True, "min_document": min(14, settings["min_document"])}
        if not scores or "min_document" in change:
            corpus = load_corpus("ag-news" if news else "python-docs", resolve(settings))
            corpus = replace(corpus, held_out={"valid": corpus.held_out["valid"]})
        scores.append(perplexity_of(trial.race(corpus, settings).exact["rnn"]["valid"]))
    return {"perplexity": scores}


EXPERIMENT = Experiment("10", experiment)


def show(asked: Asked) -> Evidence:
    recording = asked.recording(EXPERIMENT)
    scores, names = recording["perplexity"], [name for name, _ in CHANGES.values()]
    bars = Series("", "rnn", names, scores, "rows", [f"{score:.0f}" for score in scores.middle])
    rows: list[list[Label]] = [
        [name, as_flags(change), scores.show(i, ".0f")] for i, (name, change) in enumerate(CHANGES.values())
    ]
    steps = range(1, len(names))
    biggest = min(steps, key=lambda i: scores.middle[i] / scores.middle[i - 1])
    caption = [
        Message(
            "In equal time, perplexity goes from {first:.0f} to {last:.0f}. The largest fall: {name}.",
            first=scores.middle[0], last=scores.middle[-1], name=names[biggest],
        ),
    ]  # fmt: skip
    for i in steps:
        if scores.high[i - 1] < scores.low[i]:
            caption.append(Message("{name}: higher in every seed.", name=names[i]))
        elif scores.high[i] >= scores.low[i - 1]:
            caption.append(Message("{name}: a tie.", name=names[i]))
    header: list[Label] = ["", Message("Setting"), Message("Perplexity")]
    chart = Chart(Message("Held-out perplexity"), "", [bars])
    commands = [
        f"textgen train {race['corpus']} --out runs/{key} {as_flags(race['settings'])}"
        for key, race in zip(CHANGES, recording.races, strict=True)
    ]
    return Evidence(chart, header, rows, caption, recordings=[recording], commands=commands)


def own_runs() -> list[OwnRun]:
    before = {**TEXTBOOK, "cells": ["rnn"], "order": "shuffled", "schedule": "constant", "clip": 0}
    before |= {"steps": 400, "targets": "last"}
    return [
        OwnRun(Message("One target per window"), before, prose()),
        OwnRun(Message("Every position"), before | {"targets": "all"}, prose()),
    ]


METHOD = Message(
    "The first run trains as a classic tutorial does: on long articles only, with one target per window. "
    "Each later run adds one change and keeps those before it, whether they helped or not. All have "
    "the same time, vocabulary and held-out text, and keep their best weights."
)
QUESTION = Question(
    10,
    Message("How can the plain RNN be improved?"),
    {"changes": Part(Message("Six changes"), METHOD, show)},
    [EXPERIMENT],
    Homework(
        Message(
            "An RNN before and after one change. For a change of your own, show a run on the Train tab, "
            "press “Again, with a change”, and choose the new run here."
        ),
        own_runs,
        "before and after",
    ),
)

"""How can the plain RNN be improved? From a classic tutorial's way, one change at a time."""

from dataclasses import replace
from typing import Any

from textgen.data.corpus import load_corpus
from textgen.data.named import at_hand
from textgen.lab.question import Asked, Chart, Evidence, Label, Question, Series
from textgen.lab.recording import Numbers, Spread, Trial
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
        scores.append(trial.race(corpus, settings).result("rnn")["valid_perplexity"])
    return {"perplexity": scores}


def show(asked: Asked) -> Evidence:
    recording, chosen = asked.recording, list(CHANGES).index(asked.value)
    scores, names = recording["perplexity"], [name for name, _ in CHANGES.values()]
    each = [Spread([m], [a], [b]) for m, a, b in zip(scores.middle, scores.low, scores.high, strict=True)]
    series = [
        Series("", "rnn" if i == chosen else "plain", [name], score, "bars", [f"{score.middle[0]:.0f}"])
        for i, (name, score) in enumerate(zip(names, each, strict=True))
    ]
    rows: list[list[Label]] = [
        [name, as_flags(change), score.show(style=".0f")]
        for (name, change), score in zip(CHANGES.values(), each, strict=True)
    ]
    steps = range(1, len(each))
    biggest = min(steps, key=lambda i: scores.middle[i] / scores.middle[i - 1])
    caption = [
        Message(
            "In equal time, perplexity goes from {first:.0f} to {last:.0f}. The largest gain: {name}.",
            first=scores.middle[0], last=scores.middle[-1], name=names[biggest],
        ),
    ]  # fmt: skip
    for i in steps:
        if each[i - 1].below(each[i]):
            caption.append(Message("{name}: worse, in a run this short.", name=names[i]))
        elif not each[i].below(each[i - 1]):
            caption.append(Message("{name}: a tie.", name=names[i]))
    race = recording.races[chosen]
    command = f"textgen train {race['corpus']} --out runs/{asked.value} {as_flags(race['settings'])}"
    header: list[Label] = ["", Message("Setting"), Message("Perplexity")]
    chart = Chart("", Message("Held-out perplexity"), series)
    return Evidence(chart, header, rows, caption, recording=recording, command=command)


QUESTION = Question(
    10,
    Message("How can the plain RNN be improved?"),
    Message(
        "The first run trains as a classic tutorial does: on long articles only, with one target per window. "
        "Each later run adds one change and keeps those before it, whether they helped or not. All have "
        "the same time, vocabulary and held-out text, and keep their best weights."
    ),
    show,
    options={key: name for key, (name, _) in CHANGES.items()},
    experiment=experiment,
)

"""Is lower always better? Two ways to lower a perplexity and get a worse result."""

from dataclasses import replace

import numpy as np

from textgen.data.corpus import load_corpus
from textgen.data.named import built_in_text
from textgen.inference.scoring import perplexity_of
from textgen.lab import writing
from textgen.lab.question import Asked, Chart, Evidence, Homework, Label, OwnRun, Part, Question, Series
from textgen.lab.recording import TEXTBOOK, Experiment, Numbers, Spread, Trial, prose
from textgen.messages import Message, number
from textgen.settings import Sampling

TEMPERATURES = (0, 0.5, 0.8, 1.0, 1.2, 1.5)
SAMPLES = 3  # at each temperature
FEWEST_TOKENS = 20  # a shorter text has no room to repeat itself


def sweep(asked: Asked) -> Evidence:
    model, ids = asked.lead, writing.read(asked, FEWEST_TOKENS)
    settings = [Sampling(t, length=len(ids), seed=seed) for t in TEMPERATURES for seed in range(SAMPLES)]
    texts, scores, repeats = writing.write(replace(asked, models=[model]), model, settings), [], []
    for first in range(0, len(texts), SAMPLES):
        asked.tick(1)
        alike = texts[first : first + SAMPLES]
        scores.append(float(np.exp(np.log([writing.perplexity(model.network, t) for t in alike]).mean())))
        repeats.append(100 * float(np.mean([writing.repeated(model, text) for text in alike])))
    real, real_repeats = writing.perplexity(model.network, ids), 100 * writing.repeated(model, ids)
    own, yours = Message("{cell}, by temperature", cell=model.cell.upper()), Message("Your text")
    names: list[Label] = [f"{t:g}" for t in TEMPERATURES]
    series = [
        Series(own, model.cell, scores, repeats, "points", names),
        Series(yours, "first", [real], [real_repeats], "points"),
    ]
    rows: list[list[Label]] = [
        [name, number(score), f"{share:.0f}%"]
        for name, score, share in zip([*names, yours], [*scores, real], [*repeats, real_repeats], strict=True)
    ]
    lowest, nearest = int(np.argmin(scores)), int(np.abs(np.log(np.array(scores) / real)).argmin())
    caption = Message(
        "The lowest perplexity, {lowest}, comes at temperature {cold:g}, where {share:.0f}% of the runs of "
        "{span} tokens are repeats. Your text scores {real}, nearest to temperature {near:g}.",
        lowest=number(scores[lowest]), cold=TEMPERATURES[lowest], share=repeats[lowest],
        span=writing.repeat_span(model), real=number(real), near=TEMPERATURES[nearest],
    )  # fmt: skip
    header: list[Label] = [Message("Temperature"), Message("Perplexity"), Message("Repeats")]
    chart = Chart(Message("Perplexity"), Message("Repeats (%)"), series, log="x")
    return Evidence(chart, header, rows, [caption, *writing.unknown_warning(ids)], [model])


def experiment(trial: Trial) -> Numbers:
    """Overfit: a small text, read many times. `seen` is checked just as the held-out text is."""
    corpus = load_corpus(prose())
    small = corpus.train[: max(2000, int(20_000 * trial.scale))]
    corpus = replace(corpus, train=small, held_out={**corpus.held_out, "seen": small})
    settings = {**TEXTBOOK, "cells": "lstm", "schedule": "constant", "steps": 1500, "check_every": 40}
    history = trial.race(corpus, settings).learners["lstm"].history()
    epochs = [tokens / len(small) for tokens in history["valid"]["tokens"]]
    return {"epochs": epochs, "training": history["seen"]["loss"], "held-out": history["valid"]["loss"]}


EXPERIMENT = Experiment("5", experiment)


def overfitting(asked: Asked) -> Evidence:
    recording = asked.recording(EXPERIMENT)
    epochs, seen, unseen = recording["epochs"].middle, recording["training"], recording["held-out"]
    series = [
        Series(Message("Training text"), "lstm", epochs, seen, "dot"),
        Series(Message("Held-out text"), "first", epochs, unseen),
    ]
    best = int(np.argmin(unseen.middle))
    rows: list[list[Label]] = [
        [f"{epochs[i]:.0f}", seen.show(i, ".2f"), unseen.show(i, ".2f")] for i in (0, best, -1)
    ]

    def at(curve: Spread, index: int) -> str:
        return number(perplexity_of(curve.middle[index]))

    caption = Message(
        "From epoch {epoch:.0f} to the end, perplexity goes from {a} to {b} on the training text, and from "
        "{c} to {d} on held-out text.",
        epoch=epochs[best], a=at(seen, best), b=at(seen, -1), c=at(unseen, best), d=at(unseen, -1),
    )  # fmt: skip
    header: list[Label] = [Message("Epoch"), Message("Training loss"), Message("Held-out loss")]
    chart = Chart(Message("Epoch"), Message("Loss (nats per token)"), series)
    return Evidence(chart, header, rows, [caption], recordings=[recording])


def own_runs() -> list[OwnRun]:
    settings = {**TEXTBOOK, "cells": ["lstm"], "schedule": "constant", "steps": 500}
    return [OwnRun(Message("Overfitting"), settings, text=built_in_text("python-docs")[:12_000])]


PARTS = {
    "temperature": Part(
        Message("Temperature"),
        Message(
            "At each temperature the model writes three texts as long as yours, with seeds 0 to 2. Every "
            "text is scored at temperature 1."
        ),
        sweep,
        "passage",
    ),
    "overfitting": Part(
        Message("Overfitting"),
        Message("An LSTM with no dropout reads one small text over and over."),
        overfitting,
    ),
}
QUESTION = Question(
    5,
    Message("Is a lower perplexity always better?"),
    PARTS,
    [EXPERIMENT],
    Homework(
        Message("An LSTM with no dropout reads 12,000 characters of Python's manual about 70 times."),
        own_runs,
        "overfitting",
    ),
)

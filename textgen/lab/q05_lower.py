"""Is lower always better? Two ways to lower a perplexity and get a worse result."""

from dataclasses import replace

import numpy as np

from textgen.data.corpus import load_corpus
from textgen.inference.scoring import perplexity_of
from textgen.lab import writing
from textgen.lab.question import Asked, Chart, Evidence, Label, Question, Series
from textgen.lab.recording import TEXTBOOK, Numbers, Spread, Trial, prose
from textgen.messages import Message, number

TEMPERATURES = (0, 0.5, 0.8, 1.0, 1.2, 1.5)
NEWS = f"""{writing.PASSAGE}
Heavy rain forced thousands of people from their homes in the south of the country on Friday, and \
officials said that roads to several towns could stay closed until the end of the week.
The home team won its third straight game on Sunday night, scoring twice in the last ten minutes to \
move within two points of the league leaders.
A new version of the software will go on sale in March, the company said, with better security and a \
lower price for schools and small businesses."""


def sweep(asked: Asked) -> Evidence:
    [_, model, _], tokens, ids = writing.read(replace(asked, value=NEWS))
    length, scores, repeats = len(ids) - writing.OPENING, [], []
    for temperature in TEMPERATURES:
        texts = [writing.write(model, tokens, temperature, length, seed) for seed in range(2)]
        scores.append(float(np.exp(np.log([writing.perplexity(model.network, t) for t in texts]).mean())))
        repeats.append(100 * float(np.mean(list(map(writing.repeated_pairs, texts)))))
    real, real_repeats = writing.perplexity(model.network, ids), 100 * writing.repeated_pairs(ids)
    series = [
        Series(Message("The LSTM's own text, by temperature"), "lstm", scores, repeats, "points",
               [f"{t:g}" for t in TEMPERATURES]),
        Series(Message("Written news"), "first", [real], [real_repeats], "points"),
    ]  # fmt: skip
    rows: list[list[Label]] = [
        [f"{t:g}", number(score), f"{share:.0f}%"]
        for t, score, share in zip(TEMPERATURES, scores, repeats, strict=True)
    ]
    lowest, nearest = int(np.argmin(scores)), int(np.abs(np.log(np.array(scores) / real)).argmin())
    caption = Message(
        "The lowest perplexity, {lowest}, comes at temperature {cold:g}, where {share:.0f}% of the token "
        "pairs are repeats. The written news scores {real}, nearest to temperature {near:g}.",
        lowest=number(scores[lowest]), cold=TEMPERATURES[lowest], share=repeats[lowest],
        real=number(real), near=TEMPERATURES[nearest],
    )  # fmt: skip
    header: list[Label] = [Message("Temperature"), Message("Perplexity"), Message("Repeated pairs")]
    chart = Chart(Message("Perplexity"), Message("Repeated pairs (%)"), series, log="x")
    return Evidence(chart, header, rows, [caption], [model])


def experiment(trial: Trial) -> Numbers:
    """Overfit: a small text, read many times. `seen` is checked just as the held-out text is."""
    corpus = load_corpus(prose())
    small = corpus.train[: max(2000, int(20_000 * trial.scale))]
    corpus = replace(corpus, train=small, held_out={**corpus.held_out, "seen": small})
    settings = {**TEXTBOOK, "cells": "lstm", "schedule": "constant", "steps": 1500, "check_every": 40}
    history = trial.race(corpus, settings).learners["lstm"].history()
    epochs = [tokens / len(small) for tokens in history["valid"]["tokens"]]
    return {"epochs": epochs, "training": history["seen"]["loss"], "held-out": history["valid"]["loss"]}


def overfitting(asked: Asked) -> Evidence:
    recording = asked.recording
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
    return Evidence(chart, header, rows, [caption], recording=recording)


QUESTION = Question(
    5,
    Message("Is a lower perplexity always better?"),
    Message(
        "Temperature: the shipped news LSTM continues three tokens twice at each temperature, for as "
        "long as some news items written for this page. Every text is scored at temperature 1. "
        "Overfitting: an LSTM with no dropout reads one small text over and over."
    ),
    lambda asked: (sweep if asked.value == "temperature" else overfitting)(asked),
    options={"temperature": Message("Temperature"), "overfitting": Message("Overfitting")},
    experiment=experiment,
)

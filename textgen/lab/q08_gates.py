"""What does the GRU gain and lose with two gates? The gates at work, and races against the LSTM."""

import numpy as np

from textgen.data.corpus import load_corpus
from textgen.inference.inside import trace_ids
from textgen.lab import writing
from textgen.lab.question import (
    Asked,
    Chart,
    Evidence,
    Histograms,
    Homework,
    Label,
    OwnRun,
    Part,
    Question,
    Series,
)
from textgen.lab.recording import TEXTBOOK, Experiment, Numbers, Spread, Trial, prose
from textgen.messages import Message, TextgenError

ARMS = (("lstm", 128), ("gru", 128), ("gru", 150))  # the last has as many recurrent parameters as the first
GATES = {
    "lstm": {"f": Message("forget"), "i": Message("input"), "o": Message("output")},
    "gru": {"z": Message("update"), "r": Message("reset")},
}
BINS = np.linspace(0, 1, 11)


def openings(asked: Asked) -> Evidence:
    ids, used = writing.read(asked), []
    spread = Histograms([])
    rows: list[list[Label]] = []
    for done, model in enumerate(asked.models):
        asked.tick(done / len(asked.models))
        traced = trace_ids(model.network, ids) if model.cell != "rnn" else {}
        # In a cell of one's own, a gate is whatever it shows that stays between 0 and 1.
        found = {s: s for s, values in traced.items() if s != "h" and 0 <= values.min() <= values.max() <= 1}
        gates = GATES.get(model.cell, found)
        for symbol, gate in gates.items():
            values = traced[symbol][1:].numpy()
            shares = (np.histogram(values, BINS)[0] / values.size).tolist()
            name = Message("{cell} {gate}", cell=model.cell.upper(), gate=gate)
            spread.gates.append((name, model.cell, shares))
            rows.append([name, *(f"{share:.0%}" for share in (shares[0], sum(shares[1:-1]), shares[-1]))])
        used += [model] * bool(gates)
    if not used:
        raise TextgenError("These models have no gates. Choose a run with an LSTM or a GRU.")
    caption = Message(
        "Every unit has its own gates, which open anew at each of your text's {count} tokens. Each chart "
        "shows how all the openings of one gate are spread, from 0 (shut) to 1 (open).",
        count=len(ids),
    )
    header: list[Label] = [Message("Gate"), "< 0.1", Message("Between"), "> 0.9"]
    return Evidence(spread, header, rows, [caption], used)


def experiment(trial: Trial) -> Numbers:
    corpus, numbers = load_corpus(prose()), {}
    for cell, width in ARMS:
        race = trial.race(corpus, {**TEXTBOOK, "cells": cell, "hidden": width, "steps": 2000})
        result, arm = race.result(cell), f"{cell} {width}"
        numbers[f"{arm} parameters"] = [float(race.plan.sizes[cell].recurrent)]
        numbers[f"{arm} loss"], numbers[f"{arm} seconds"] = [race.exact[cell]["valid"]], [result["seconds"]]
    return numbers


EXPERIMENT = Experiment("8", experiment)


def verdict(gru: Spread, lstm: Spread) -> Message:
    gap = abs(gru.middle[0] - lstm.middle[0])
    if gru.below(lstm):
        return Message("the GRU is ahead by {gap:.3f}", gap=gap)
    return Message("the LSTM is ahead by {gap:.3f}", gap=gap) if lstm.below(gru) else Message("it is a tie")


def races(asked: Asked) -> Evidence:
    recording = asked.recording(EXPERIMENT)
    loss, seconds, sizes = (
        [recording[f"{cell} {width} {name}"] for cell, width in ARMS]
        for name in ("loss", "seconds", "parameters")
    )
    series, rows = [], []
    for (cell, width), own, time, size in zip(ARMS, loss, seconds, sizes, strict=True):
        name: Label = f"{cell.upper()}\N{NO-BREAK SPACE}{width}"
        series.append(Series("", cell, [name], own, "points"))
        rows.append([name, f"{size.middle[0]:,.0f}", own.show(), f"{time.middle[0]:.1f}"])
    caption = [
        Message(
            "At equal width {width}; at equal parameters {parameters}.",
            width=verdict(loss[1], loss[0]), parameters=verdict(loss[2], loss[0]),
        ),
        Message(
            "At equal width the GRU's training took {ratio:.2f} times as long as the LSTM's.",
            ratio=seconds[1].middle[0] / seconds[0].middle[0],
        ),
    ]  # fmt: skip
    header: list[Label] = ["", Message("Recurrent parameters"), Message("Held-out loss"), Message("Seconds")]
    chart = Chart("", Message("Held-out loss"), series)
    return Evidence(chart, header, rows, caption, recordings=[recording])


def own_runs() -> list[OwnRun]:
    settings = {**TEXTBOOK, "steps": 600}
    return [OwnRun(f"{c.upper()} {w}", settings | {"cells": [c], "hidden": w}, prose()) for c, w in ARMS]


PARTS = {
    "gates": Part(
        Message("Gates"),
        Message(
            "The models read your text, and every opening of every unit in every layer is counted, in ten "
            "equal bands. The GRU's update gate, like the LSTM's forget gate, is the share of the old state "
            "that is kept."
        ),
        openings,
        "sentence",
    ),
    "races": Part(
        Message("Races"),
        Message(
            "Three models are trained one after another on the same batches. Where the ranges of the seeds "
            "overlap, the result is called a tie. The seconds depend on the software too: on a CPU, torch "
            "has a fused kernel for the LSTM alone."
        ),
        races,
    ),
}
QUESTION = Question(
    8,
    Message("What does the GRU gain and lose with two gates, not three?"),
    PARTS,
    [EXPERIMENT],
    Homework(
        Message("An LSTM, a GRU as wide, and a GRU with as many recurrent parameters, for 600 steps each."),
        own_runs,
        "costs",
    ),
)

"""What does the GRU gain and lose with two gates? Races against the LSTM, and the gates at work."""

from textgen.data.corpus import load_corpus
from textgen.data.tokenizer import visible
from textgen.data.vocabulary import Ids
from textgen.inference.inside import GATE_NAMES, gate_openings
from textgen.lab import writing
from textgen.lab.question import Asked, Chart, Evidence, Label, Question, Series
from textgen.lab.recording import TEXTBOOK, Numbers, Spread, Trial, prose
from textgen.messages import Message
from textgen.models.checkpoint import Model
from textgen.models.network import count_parameters

ARMS = ("lstm 128", "gru 128", "gru 150")  # the last has as many recurrent parameters as the first
SHOWN = 30  # tokens


def experiment(trial: Trial) -> Numbers:
    corpus, numbers = load_corpus(prose()), {}
    for arm in ARMS:
        cell, width = arm.split()
        race = trial.race(corpus, {**TEXTBOOK, "cells": cell, "hidden": int(width), "steps": 2000})
        result, shape = race.result(cell), race.plan.shapes[cell]
        numbers[f"{arm} parameters"] = [count_parameters(cell, len(corpus.vocabulary), shape)[0] * 1.0]
        numbers[f"{arm} loss"], numbers[f"{arm} seconds"] = [result["valid_loss"]], [result["seconds"]]
    return numbers


def verdict(gru: Spread, lstm: Spread) -> Message:
    gap = abs(gru.middle[0] - lstm.middle[0])
    if gru.below(lstm):
        return Message("the GRU is ahead by {gap:.3f}", gap=gap)
    return Message("the LSTM is ahead by {gap:.3f}", gap=gap) if lstm.below(gru) else Message("it is a tie")


def gates_chart(models: list[Model], tokens: list[str], ids: Ids) -> Chart:
    series = []
    for model in models:
        openings = gate_openings(model, ids).items()
        for (gate, values), style in zip(openings, ("dot", "solid", "dash"), strict=False):
            name = Message("{cell} {gate}", cell=model.cell.upper(), gate=GATE_NAMES[gate])
            series.append(Series(name, model.cell, range(len(values)), values, style))
    return Chart("", Message("Mean opening"), series, ticks=list(map(visible, tokens)))


def show(asked: Asked) -> Evidence:
    (models, tokens, ids), recording = writing.read(asked), asked.recording
    loss, seconds = ([recording[f"{arm} {name}"] for arm in ARMS] for name in ("loss", "seconds"))
    rows: list[list[Label]] = [
        [arm.upper(), f"{recording[f'{arm} parameters'].middle[0]:,.0f}", own.show(), f"{time.middle[0]:.1f}"]
        for arm, own, time in zip(ARMS, loss, seconds, strict=True)
    ]
    caption = [
        Message(
            "At equal width {width}; at equal parameters {parameters}.",
            width=verdict(loss[1], loss[0]), parameters=verdict(loss[2], loss[0]),
        )
    ]  # fmt: skip
    if seconds[0].below(seconds[1]):
        slower = Message(
            "At equal width the GRU has less arithmetic, yet took {ratio:.2f} times as long: on a CPU, "
            "torch has a fused kernel for the LSTM alone.",
            ratio=seconds[1].middle[0] / seconds[0].middle[0],
        )
        caption.append(slower)
    header: list[Label] = ["", Message("Recurrent parameters"), Message("Held-out loss"), Message("Seconds")]
    chart = gates_chart(models, tokens[:SHOWN], ids[:SHOWN])
    return Evidence(chart, header, rows, caption, models[1:], recording)


QUESTION = Question(
    8,
    Message("What does the GRU gain and lose with two gates, not three?"),
    Message(
        "The picture shows each gate's mean opening as the shipped models read your text. The GRU's update "
        "gate, like the LSTM's forget gate, is the share of the old state that is kept. The table is from "
        "three models trained one after another on the same batches. Where the ranges of the seeds "
        "overlap, the result is called a tie."
    ),
    show,
    example=writing.SENTENCE,
    experiment=experiment,
)

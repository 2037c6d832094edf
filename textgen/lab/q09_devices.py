"""Which cell suits a weak device? What each costs to run, against how well it predicts."""

import time
from functools import partial

from textgen.data.corpus import load_corpus
from textgen.data.vocabulary import BOS
from textgen.inference.scoring import perplexity_of
from textgen.inference.step import Step, Steps
from textgen.lab.question import Asked, Chart, Evidence, Homework, Label, OwnRun, Part, Question, Series
from textgen.lab.recording import TEXTBOOK, Experiment, Numbers, Trial, prose
from textgen.messages import Message
from textgen.models.cells import BUILT_IN
from textgen.models.checkpoint import Model
from textgen.models.network import Network
from textgen.models.state import parts_of
from textgen.settings import CELLS, Shape

WIDTHS = (64, 128, 256)
COSTS = {
    "time": (Message("Time"), Message("Microseconds per token")),
    "size": (Message("File size"), Message("File size in kB")),
    "work": (Message("Arithmetic"), Message("Multiply-adds per token, thousands")),
}
BURST, FEWEST_BURSTS = 10, 20  # a burst is so many steps, timed together


def microseconds_per_token(network: Network, step: Step, seconds: float) -> float:
    """The quickest burst in so many seconds: other programs can only ever slow one down."""
    state = [part.detach().numpy() for part in parts_of(network.zero_state(1))]
    bursts: list[float] = []
    while sum(bursts) < seconds or len(bursts) < FEWEST_BURSTS:
        began = time.perf_counter()
        for _ in range(BURST):
            _, state = step([BOS], state)
        bursts.append(time.perf_counter() - began)
    return 1e6 * min(bursts) / BURST


def training(trial: Trial) -> Numbers:
    corpus = load_corpus(prose())
    numbers: Numbers = {f"{cell} perplexity": [] for cell in CELLS}
    for width in WIDTHS:
        race = trial.race(corpus, {**TEXTBOOK, "hidden": width, "steps": 1500})
        for cell in CELLS:
            numbers[f"{cell} perplexity"].append(perplexity_of(race.exact[cell]["valid"]))
    return numbers


def costs(trial: Trial) -> Numbers:
    """These depend on a network's shape alone, so the networks are not trained."""
    corpus = load_corpus(prose())
    numbers: Numbers = {}
    for width in WIDTHS:
        shape = Shape.pick({**TEXTBOOK, "hidden": width})
        trial.races.append({"corpus": corpus.name, "settings": vars(shape)})
        for cell in CELLS:
            network = Network(BUILT_IN[cell], len(corpus.vocabulary), shape).requires_grad_(False).eval()
            measured = {
                "time": microseconds_per_token(network, Steps(network, threads=1).exact, 0.3 * trial.scale),
                "size": len(Model(network, corpus.tokenizer, corpus.vocabulary).to_bytes(half=True)) / 1000,
                "work": network.sizes.multiply_adds / 1000,
                "recurrent": network.sizes.recurrent / 1000,
            }
            for name, value in measured.items():
                numbers.setdefault(f"{cell} {name}", []).append(value)
    return numbers


TRAINING, MEASURING = Experiment("9", training), Experiment("9-costs", costs, seeds=1)


def show(cost: str, asked: Asked) -> Evidence:
    trained, measured = asked.recording(TRAINING), asked.recording(MEASURING)
    spent = {cell: measured[f"{cell} {cost}"].middle for cell in CELLS}
    scores = {cell: trained[f"{cell} perplexity"] for cell in CELLS}
    series = [Series(c.upper(), c, spent[c], scores[c], "points") for c in CELLS]
    rows: list[list[Label]] = [
        [
            f"{cell.upper()}\N{NO-BREAK SPACE}{width}",
            f"{scores[cell].middle[i]:.2f}",
            f"{measured[f'{cell} recurrent'].middle[i]:,.0f}k",
            f"{spent[cell][i]:,.0f}",
        ]
        for cell in ("rnn", "gru", "lstm")
        for i, width in enumerate(WIDTHS)
    ]
    points = Message("From left to right, each line has the widths 64, 128 and 256.")
    caption = Message(
        "{cost}, for RNN : GRU : LSTM, goes as 1 : {a:.1f} : {b:.1f} at width {narrow}, and as "
        "1 : {c:.1f} : {d:.1f} at width {wide}. Their recurrent parameters go as 1 : 3 : 4.",
        cost=COSTS[cost][0],
        narrow=WIDTHS[0], a=spent["gru"][0] / spent["rnn"][0], b=spent["lstm"][0] / spent["rnn"][0],
        wide=WIDTHS[-1], c=spent["gru"][-1] / spent["rnn"][-1], d=spent["lstm"][-1] / spent["rnn"][-1],
    )  # fmt: skip
    header: list[Label] = ["", Message("Perplexity"), Message("Recurrent parameters"), COSTS[cost][1]]
    chart = Chart(COSTS[cost][1], Message("Held-out perplexity"), series, log="" if cost == "time" else "x")
    return Evidence(chart, header, rows, [points, caption], recordings=[trained, measured])


def own_runs() -> list[OwnRun]:
    settings = {**TEXTBOOK, "cells": list(CELLS), "steps": 400}
    return [OwnRun(Message("Width {width}", width=w), settings | {"hidden": w}, prose()) for w in WIDTHS[:2]]


METHOD = Message(
    "The three cells learn from the same batches at each of three widths. Time is one step of one text, from "
    "an id to the logits, in fp32 in ONNX Runtime on one thread, with the cost of the call. "
    "Multiply-adds are those of that step's matrix products. Files hold fp16 weights. Recurrent "
    "parameters are counted apart, because the embedding and the output layer are the "
    "same for every cell."
)
QUESTION = Question(
    9,
    Message("Which cell suits a weak device?"),
    {cost: Part(title, METHOD, partial(show, cost)) for cost, (title, _) in COSTS.items()},
    [TRAINING, MEASURING],
    Homework(Message("The three cells at two widths, for 400 steps each."), own_runs, "costs"),
)

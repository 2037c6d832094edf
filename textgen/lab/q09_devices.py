"""Which cell suits a weak device? What each costs to run, against how well it predicts."""

import timeit

from textgen.data.corpus import load_corpus
from textgen.data.vocabulary import BOS
from textgen.inference.step import Stepper
from textgen.lab.question import Asked, Chart, Evidence, Label, Question, Series
from textgen.lab.recording import TEXTBOOK, Numbers, Trial, prose
from textgen.messages import Message
from textgen.models.checkpoint import Model
from textgen.models.network import count_parameters, multiply_adds
from textgen.settings import CELLS

WIDTHS = (64, 128, 256)
COSTS = {
    "time": Message("Microseconds per token"),
    "size": Message("File size in kB"),
    "work": Message("Thousands of multiply-adds per token"),
}


def microseconds_per_token(model: Model) -> float:
    stepper, state = Stepper(model.network), model.network.zero_state(1).numpy()
    return min(timeit.repeat(lambda: stepper.logits(stepper.step([BOS], state)), number=100, repeat=9)) * 1e4


def experiment(trial: Trial) -> Numbers:
    corpus = load_corpus(prose())
    numbers: Numbers = {}
    for width in WIDTHS:
        race = trial.race(corpus, {**TEXTBOOK, "hidden": width, "steps": 1500})
        for cell, shape in race.plan.shapes.items():
            model = race.model(cell)
            model.record = {}  # the size should not depend on the length of the loss history
            measured = {
                "perplexity": race.result(cell)["valid_perplexity"],
                "time": microseconds_per_token(model),
                "size": len(model.to_bytes(half=True)) / 1000,
                "work": multiply_adds(cell, len(corpus.vocabulary), shape) / 1000,
                "recurrent": count_parameters(cell, len(corpus.vocabulary), shape)[0] / 1000,
            }
            for name, value in measured.items():
                numbers.setdefault(f"{cell} {name}", []).append(value)
    return numbers


def show(asked: Asked) -> Evidence:
    recording, cost = asked.recording, asked.value
    costs = {cell: recording[f"{cell} {cost}"].middle for cell in CELLS}
    scores = {cell: recording[f"{cell} perplexity"] for cell in CELLS}
    series = [Series(c.upper(), c, costs[c], scores[c], "points", list(map(str, WIDTHS))) for c in CELLS]
    columns = ("recurrent", "time", "size", "work")
    rows: list[list[Label]] = [
        [
            f"{cell.upper()} {width}",
            f"{scores[cell].middle[i]:.2f}",
            *(f"{recording[f'{cell} {name}'].middle[i]:,.0f}" for name in columns),
        ]
        for cell in CELLS
        for i, width in enumerate(WIDTHS)
    ]
    points = sorted(
        (costs[c][i], scores[c].middle[i], f"{c.upper()} {w}") for c in CELLS for i, w in enumerate(WIDTHS)
    )
    unbeaten = [name for i, (_, score, name) in enumerate(points) if all(score < p[1] for p in points[:i])]
    rnn, lstm, gru = (recording[f"{cell} time"].middle[0] for cell in CELLS)
    caption = [
        Message("By this cost, nothing cheaper beats: {models}.", models=", ".join(unbeaten)),
        Message(
            "Recurrent parameters go as 1 : 3 : 4 for RNN, GRU and LSTM, but at width {width} the times go "
            "as 1 : {gru:.1f} : {lstm:.1f}, for small steps are mostly the cost of calling each operation.",
            width=WIDTHS[0], gru=gru / rnn, lstm=lstm / rnn,
        ),
    ]  # fmt: skip
    header: list[Label] = [
        "", Message("Perplexity"), Message("Recurrent, k"), "µs", "kB", Message("Mult-adds, k"),
    ]  # fmt: skip
    chart = Chart(COSTS[cost], Message("Held-out perplexity"), series, log="" if cost == "time" else "x")
    return Evidence(chart, header, rows, caption, recording=recording)


QUESTION = Question(
    9,
    Message("Which cell suits a weak device?"),
    Message(
        "The three cells learn from the same batches at each of three widths. Time is one step and the "
        "output layer in NumPy, on one thread. Files hold fp16 weights. Recurrent parameters are counted "
        "apart, because the embedding and the output layer are the same for every cell."
    ),
    show,
    options=dict(COSTS),
    experiment=experiment,
)

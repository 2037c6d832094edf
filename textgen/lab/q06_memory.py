"""Why do RNN and LSTM losses differ? Recall, the reach of the gradient, the loss, and rhyme."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch

from textgen.data.batches import Batch
from textgen.data.corpus import Corpus, Text, load_corpus
from textgen.data.vocabulary import MARKERS
from textgen.inference import generation
from textgen.inference.inside import input_gradients
from textgen.inference.step import Steps
from textgen.inference.texts import form_and_rhyme
from textgen.lab.question import Asked, Chart, Evidence, Homework, Label, OwnRun, Part, Question, Series
from textgen.lab.recording import TEXTBOOK, Experiment, Numbers, Trial, prose
from textgen.messages import Message
from textgen.models import catalog
from textgen.settings import CELLS, Sampling

REACH = 60  # tokens back
GAPS = (5, 10, 20, 50, 100)
SYMBOLS = 8  # to remember; as many others fill the gap, and one more asks
POEMS, TEMPERATURE = 1000, 0.8  # for each cell and seed
REAL_POEMS = (1.0, 0.741)  # `form_and_rhyme` of the held-out quatrains, which need not be at hand


def on_text(trial: Trial) -> Numbers:
    corpus = load_corpus(prose())
    race = trial.race(corpus, {**TEXTBOOK, "steps": 1500, "check_every": 75})
    text = torch.from_numpy(corpus.held_out["valid"][: 256 * (REACH + 1)]).long().view(256, -1).T
    numbers = {}
    for cell, learner in race.learners.items():
        curve = learner.history()["valid"]
        numbers["steps"], numbers[f"{cell} loss"] = curve["step"], curve["loss"]
        sizes = np.median(input_gradients(race.model(cell).network, text[:-1], text[-1]), axis=1)[::-1]
        numbers[f"{cell} gradient"] = (sizes / sizes[0]).tolist()
    return numbers


def riddle(gap: int, rows: int, generator: torch.Generator) -> Batch:
    """A symbol, `gap` distractions and a question mark. The target is the symbol."""
    ids = len(MARKERS) + torch.randint(SYMBOLS, (gap + 2, rows), generator=generator)
    ids[1:] += SYMBOLS
    ids[-1] = len(MARKERS) + 2 * SYMBOLS
    return Batch(ids, ids[:1], torch.ones(rows, dtype=torch.bool))


def riddles(gap: int, seed: int, _: int) -> Iterator[Batch]:
    """Gaps of any length up to `gap`: the short ones are the way in."""
    generator = torch.Generator().manual_seed(seed)
    while True:
        yield riddle(1 + int(torch.randint(gap, (), generator=generator)), TEXTBOOK["batch"], generator)


def on_riddles(trial: Trial) -> Numbers:
    alphabet: Corpus = load_corpus(Text("ABCDEFGHabcdefgh~" * 100))
    alphabet.name = ""  # it is no corpus: it only gives the symbols their ids
    numbers: Numbers = {f"{cell} recall": [] for cell in CELLS}
    for gap in GAPS:
        settings = {**TEXTBOOK, "hidden": 64, "window": gap + 2, "steps": 600}
        race = trial.race(alphabet, settings, partial(riddles, gap, trial.seed))
        test = riddle(gap, 500, torch.Generator().manual_seed(1000))
        for cell in CELLS:
            logits, _ = race.model(cell).network(test.inputs)
            answers = logits[-1].argmax(-1)
            numbers[f"{cell} recall"].append((answers == test.targets[0]).float().mean().item())
    return numbers


def on_poems(trial: Trial) -> Numbers:
    count, numbers = int(POEMS * trial.scale), {}
    trial.races.append({"corpus": "quatrains", "settings": {"temperature": TEMPERATURE, "samples": count}})
    for done, model in enumerate(models := catalog.load("quatrains")):
        trial.watch(1, done / len(models))
        steps, seeds = Steps(model.network), range(trial.seed * count, (trial.seed + 1) * count)
        poems = [
            generation.start(model, "", Sampling(TEMPERATURE, seed=s, until_end=True), steps) for s in seeds
        ]
        generation.advance(poems)
        numbers[f"{model.cell} form and rhyme"] = list(form_and_rhyme([poem.text for poem in poems]))
    return numbers


TRAINING = Experiment("6-loss", on_text)
RIDDLES = Experiment("6-recall", on_riddles)
RHYME = Experiment("6-rhyme", on_poems)


def loss(asked: Asked) -> Evidence:
    recording = asked.recording(TRAINING)
    curves = {cell: recording[f"{cell} loss"] for cell in CELLS}
    steps, rnn, lstm = recording["steps"].middle, curves["rnn"], curves["lstm"]
    series = [Series(cell.upper(), cell, steps, curve) for cell, curve in curves.items()]
    caption = [
        Message(
            "On the same batches, the RNN ends at {rnn:.3f} and the LSTM at {lstm:.3f}.",
            rnn=rnn.middle[-1], lstm=lstm.middle[-1],
        )
    ]  # fmt: skip
    if not (rnn.below(lstm) or lstm.below(rnn)):
        caption.append(Message("The seeds' ranges overlap, so that is a tie."))
    if ahead := [step for i, step in enumerate(steps) if step and rnn.below(lstm, i)]:
        caption.append(Message("The RNN's loss is the lower one as late as step {step:.0f}.", step=ahead[-1]))
    header: list[Label] = ["", *(Message("Step {step:.0f}", step=steps[i]) for i in (2, -1))]
    rows: list[list[Label]] = [[cell.upper(), curve.show(2), curve.show()] for cell, curve in curves.items()]
    chart = Chart(Message("Steps"), Message("Held-out loss"), series)
    return Evidence(chart, header, rows, caption, recordings=[recording])


def gradient(asked: Asked) -> Evidence:
    recording = asked.recording(TRAINING)
    curves = {cell: recording[f"{cell} gradient"] for cell in CELLS}
    series = [Series(cell.upper(), cell, range(1, REACH + 1), curve) for cell, curve in curves.items()]
    rows: list[list[Label]] = [
        [str(back), *(f"{curve.middle[back - 1]:.1e}" for curve in curves.values())]
        for back in (1, 5, 10, 20, 40, REACH)
    ]
    caption = Message(
        "From {back} tokens back, the gradient keeps {rnn:.0e} of its size in the RNN, {lstm:.0e} in the "
        "LSTM and {gru:.0e} in the GRU.",
        back=REACH, **{cell: curve.middle[-1] for cell, curve in curves.items()},
    )  # fmt: skip
    header: list[Label] = [Message("Tokens back"), *map(str.upper, CELLS)]
    chart = Chart(Message("Tokens back"), Message("Relative gradient size"), series, log="y")
    return Evidence(chart, header, rows, [caption], recordings=[recording])


def recall(asked: Asked) -> Evidence:
    recording = asked.recording(RIDDLES)
    right = {cell: recording[f"{cell} recall"] for cell in CELLS}
    series = [Series(cell.upper(), cell, GAPS, each, "points") for cell, each in right.items()]
    series.append(Series(Message("Guessing"), "plain", GAPS, [1 / SYMBOLS] * len(GAPS), "dash"))
    rows: list[list[Label]] = [
        [str(gap), *(each.show(i, ".0%") for each in right.values())] for i, gap in enumerate(GAPS)
    ]
    widest = int(np.ptp([each.middle for each in right.values()], axis=0).argmax())
    caption = Message(
        "The cells differ most at a gap of {gap}: the RNN gets {rnn:.0%} right, the LSTM {lstm:.0%} and the "
        "GRU {gru:.0%}. Guessing gets {chance:.1%}.",
        gap=GAPS[widest], chance=1 / SYMBOLS, **{cell: each.middle[widest] for cell, each in right.items()},
    )  # fmt: skip
    chart = Chart(Message("Gap in tokens"), Message("Share recalled"), series, log="x", shares=True)
    header: list[Label] = [Message("Gap"), *map(str.upper, CELLS)]
    task = Message("Each model sees one symbol, then a gap of others, and must name the first.")
    return Evidence(chart, header, rows, [task, caption], recordings=[recording])


def rhyme(asked: Asked) -> Evidence:
    recording, real = asked.recording(RHYME), Message("Real poems")
    shares = {cell: recording[f"{cell} form and rhyme"] for cell in CELLS}
    kinds: list[Label] = [Message("Perfect form"), Message("Form and rhyme")]
    series = [
        Series(cell.upper(), cell, kinds, each, "bars", [f"{share:.0%}" for share in each.middle])
        for cell, each in shares.items()
    ]
    series.append(Series(real, "plain", kinds, REAL_POEMS, "bars", [f"{share:.0%}" for share in REAL_POEMS]))
    rows: list[list[Label]] = [
        [c.upper(), each.show(0, ".1%"), each.show(1, ".1%")] for c, each in shares.items()
    ]
    rows.append([real, *(f"{share:.1%}" for share in REAL_POEMS)])
    caption = Message(
        "Lines two and four end 12 or 16 tokens apart. They rhyme in {rnn:.0%} of the RNN's poems, "
        "{lstm:.0%} of the LSTM's, {gru:.0%} of the GRU's and {real:.0%} of real held-out poems.",
        real=REAL_POEMS[1], **{cell: each.middle[1] for cell, each in shares.items()},
    )  # fmt: skip
    chart = Chart("", Message("Share of poems"), series, shares=True)
    return Evidence(chart, ["", *kinds], rows, [caption], recordings=[recording])


PARTS = {
    "recall": Part(
        Message("Recall"),
        Message(
            "New models see one of 8 symbols and then random others, and must name the first. Each gap has "
            "its own models, trained on gaps up to that length and tested at exactly that length."
        ),
        recall,
    ),
    "gradient": Part(
        Message("Gradient size"),
        Message(
            "In the models of the Loss view: how much one prediction's loss moves with each earlier input, "
            "as the median over 256 held-out places. The norm of the whole gradient cannot show this, "
            "because the nearest tokens make up almost all of it."
        ),
        gradient,
    ),
    "loss": Part(Message("Loss"), Message("Three cells of one width learn from the same batches."), loss),
    "rhyme": Part(
        Message("Rhyme"),
        Message(
            "Each shipped quatrain model writes 1,000 poems for each seed, at temperature 0.8. Perfect form "
            "is four lines of five characters, or of seven. Two lines rhyme if their last characters differ, "
            "and end lines two and four of three or more training poems. All three cells had the same "
            "course, which included copies of the poems cut down to their line ends."
        ),
        rhyme,
    ),
}
QUESTION = Question(
    6,
    Message("Why do the losses of an RNN and an LSTM differ?"),
    PARTS,
    [RIDDLES, TRAINING, RHYME],
    Homework(
        Message("An RNN and an LSTM of one width learn from the same batches, for 1,000 steps."),
        lambda: [
            OwnRun(Message("One width"), {**TEXTBOOK, "cells": ["rnn", "lstm"], "steps": 1000}, prose())
        ],
    ),
)

"""Why do RNN and LSTM losses differ? The loss, how far back the gradient reaches, and pure recall."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np
import torch

from textgen.data.batches import Batch
from textgen.data.corpus import Corpus, Text, load_corpus
from textgen.data.vocabulary import MARKERS
from textgen.inference.inside import sway
from textgen.inference.scoring import log_probabilities
from textgen.lab.question import Asked, Chart, Evidence, Label, Question, Series
from textgen.lab.recording import TEXTBOOK, Numbers, Spread, Trial, prose
from textgen.messages import Message
from textgen.settings import CELLS

REACH = 60  # tokens back
GAPS = (5, 10, 20, 50, 100)
SYMBOLS = 8  # to remember; as many others fill the gap, and one more asks
SUCCEEDS, FAILS = 0.95, 0.5


def on_text(trial: Trial) -> Numbers:
    corpus = load_corpus(prose())
    race = trial.race(corpus, {**TEXTBOOK, "steps": 1500, "check_every": 75})
    text = torch.from_numpy(corpus.held_out["valid"][: 256 * (REACH + 1)]).long().view(256, -1).T
    numbers = {}
    for cell, learner in race.learners.items():
        curve = learner.history()["valid"]
        numbers["steps"], numbers[f"{cell} loss"] = curve["step"], curve["loss"]
        sizes = np.median(sway(race.model(cell).network, text[:-1], text[-1]), axis=1)[::-1]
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
    alphabet.name = "A…H, a…h, ~"
    numbers: Numbers = {f"{cell} recall": [] for cell in CELLS}
    for gap in GAPS:
        settings = {**TEXTBOOK, "hidden": 64, "window": gap + 2, "steps": 600}
        race = trial.race(alphabet, settings, partial(riddles, gap, trial.seed))
        test = riddle(gap, 500, torch.Generator().manual_seed(1000))
        for cell in CELLS:
            network = race.model(cell).network
            features, _ = network(test.inputs, network.zero_state(500))
            answers = torch.cat(list(log_probabilities(network, features[-1]))).argmax(-1)
            numbers[f"{cell} recall"].append((answers == test.targets[0]).float().mean().item())
    return numbers


def loss(asked: Asked) -> Evidence:
    recording = asked.recording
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
        early = Message(
            "The RNN leads as late as step {step:.0f}: the last few characters are what helps first, and "
            "it has no gates to learn to open.", step=ahead[-1],
        )  # fmt: skip
        caption.append(early)
    header: list[Label] = ["", *(Message("Step {step:.0f}", step=steps[i]) for i in (2, -1))]
    rows: list[list[Label]] = [[cell.upper(), curve.show(2), curve.show()] for cell, curve in curves.items()]
    chart = Chart(Message("Steps"), Message("Held-out loss"), series)
    return Evidence(chart, header, rows, caption, recording=recording)


def reach_chart(curves: Mapping[str, Sequence[float] | Spread], reach: int) -> Chart:
    series = [Series(cell.upper(), cell, range(1, reach + 1), curve) for cell, curve in curves.items()]
    return Chart(Message("Tokens back"), Message("Relative gradient size"), series, log="y")


def gradient(asked: Asked) -> Evidence:
    curves = {cell: asked.recording[f"{cell} gradient"] for cell in CELLS}
    rows: list[list[Label]] = [
        [str(back), *(f"{curve.middle[back - 1]:.1e}" for curve in curves.values())]
        for back in (1, 5, 10, 20, 40, REACH)
    ]
    caption = Message(
        "From {back} tokens back, the gradient keeps {rnn:.0e} of its size in the RNN, {lstm:.0e} in the "
        "LSTM and {gru:.0e} in the GRU. The norm of the whole gradient cannot show this: the nearest "
        "tokens make up almost all of it.",
        back=REACH, **{cell: curve.middle[-1] for cell, curve in curves.items()},
    )  # fmt: skip
    header: list[Label] = [Message("Tokens back"), *map(str.upper, CELLS)]
    return Evidence(reach_chart(curves, REACH), header, rows, [caption], recording=asked.recording)


def recall(asked: Asked) -> Evidence:
    right = {cell: asked.recording[f"{cell} recall"] for cell in CELLS}
    series = [Series(cell.upper(), cell, GAPS, each, "points") for cell, each in right.items()]
    series.append(Series(Message("Guessing"), "plain", GAPS, [1 / SYMBOLS] * len(GAPS), "dash"))
    rows: list[list[Label]] = [
        [str(gap), *(each.show(i, ".0%") for each in right.values())] for i, gap in enumerate(GAPS)
    ]
    parted = [
        gap
        for i, gap in enumerate(GAPS)
        if right["rnn"].high[i] < FAILS and min(right["lstm"].low[i], right["gru"].low[i]) > SUCCEEDS
    ]
    caption = (
        Message(
            "At a gap of {gap}, in every seed, the RNN gets under 50% right and both gated cells over 95%.",
            gap=parted[0],
        )
        if parted
        else Message(
            "In this run there is no gap at which the RNN fails while both gated cells succeed. Gates make "
            "long memory possible, but they take steps to learn."
        )
    )
    chart = Chart(Message("Gap in tokens"), Message("Share recalled"), series, log="x")
    header: list[Label] = [Message("Gap"), *map(str.upper, CELLS)]
    return Evidence(chart, header, rows, [caption], recording=asked.recording)


QUESTION = Question(
    6,
    Message("Why do the losses of an RNN and an LSTM differ?"),
    Message(
        "Loss: three cells of one width learn from the same batches. Gradient: in those trained models, how "
        "much one prediction's loss moves with each earlier input, as the median over 256 held-out places. "
        "Recall: new models see one of 8 symbols and then random others, and must name the first. "
        "Each gap has its own models, trained on gaps up to that length and tested at exactly that length."
    ),
    lambda asked: {"loss": loss, "gradient": gradient, "recall": recall}[asked.value](asked),
    options={"recall": Message("Recall"), "gradient": Message("Gradient size"), "loss": Message("Loss")},
    experiment=lambda trial: on_text(trial) | on_riddles(trial),
)

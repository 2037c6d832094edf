"""Can the three perplexities be compared? Every model scores every model's text, and a real one."""

import numpy as np

from textgen.lab import writing
from textgen.lab.question import Asked, Evidence, Grid, Label, Part, Question
from textgen.messages import Message, TextgenError
from textgen.settings import Sampling


def show(asked: Asked) -> Evidence:
    models, ids = list(asked.models), writing.read(asked)
    if len(models) < 2:
        raise TextgenError("This question compares cells. Choose a run that has two or more.")
    texts = [writing.write(asked, m, [Sampling(0.8, length=150, seed=n)])[0] for n, m in enumerate(models)]
    scores = np.array([[writing.perplexity(m.network, text) for text in (*texts, ids)] for m in models])
    names = [model.cell.upper() for model in models]
    columns = [*(Message("{cell}'s text", cell=name) for name in names), Message("Your text")]
    picture = Grid(columns, [Message("Scored by {cell}", cell=name) for name in names], scores.tolist())

    def ranking(values: np.ndarray) -> str:
        return " < ".join(names[i] for i in values.argsort())

    rows: list[list[Label]] = [[Message("Each on its own text"), ranking(scores.diagonal())]]
    rows += [[column, ranking(values)] for column, values in zip(columns, scores.T, strict=True)]
    caption = Message(
        "The lowest perplexity in each column is marked. For {count} of the {total} models, that is on "
        "its own text. On their own texts the order is {own}; on your text it is {real}.",
        count=int((scores.argmin(0)[:-1] == np.arange(len(models))).sum()), total=len(models),
        own=ranking(scores.diagonal()), real=ranking(scores[:, -1]),
    )  # fmt: skip
    header: list[Label] = ["", Message("Lowest first")]
    return Evidence(picture, header, rows, [caption, *writing.unknown_warning(ids)], models)


METHOD = Message(
    "Each model writes 150 tokens at temperature 0.8: the first with seed 0, the next with seed 1, and so "
    "on. Every model then scores all the texts. The models share one vocabulary; without that, even a "
    "column could not be compared."
)
QUESTION = Question(
    7,
    Message("Each model scores its own text. Can the three perplexities be compared?"),
    {"grid": Part(Message("Every model on every text"), METHOD, show, "passage")},
)

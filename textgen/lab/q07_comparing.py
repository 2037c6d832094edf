"""Can the three perplexities be compared? Every model scores every model's text, and a real one."""

import numpy as np

from textgen.lab import writing
from textgen.lab.question import Asked, Evidence, Grid, Label, Question
from textgen.messages import Message, number


def show(asked: Asked) -> Evidence:
    models, tokens, ids = writing.read(asked, fewest=writing.OPENING + 2)
    texts = [*(writing.write(model, tokens, 0.8, length=150) for model in models), ids]
    scores = np.array([[writing.perplexity(model.network, text) for text in texts] for model in models])
    names = [model.cell.upper() for model in models]
    columns = [*(Message("The {cell}'s text", cell=name) for name in names), Message("Your text")]
    picture = Grid(
        Message("Perplexity: compare within a column only"),
        columns,
        [Message("Scored by the {cell}", cell=name) for name in names],
        (scores.min(0) / scores).tolist(),
        [list(map(number, row)) for row in scores.tolist()],
    )

    def ranking(values: np.ndarray) -> str:
        return " < ".join(names[i] for i in values.argsort())

    rows: list[list[Label]] = [
        [Message("Each on its own text"), ranking(scores.diagonal())],
    ]
    rows += [[column, ranking(values)] for column, values in zip(columns, scores.T, strict=True)]
    caption = Message(
        "{count} of the 3 models score their own text lower than the others do. On their own texts the "
        "order is {own}; on your text, which none of them wrote, it is {real}.",
        count=int((scores.argmin(0)[:3] == np.arange(3)).sum()),
        own=ranking(scores.diagonal()), real=ranking(scores[:, -1]),
    )  # fmt: skip
    header: list[Label] = ["", Message("Lowest first")]
    return Evidence(picture, header, rows, [caption, *writing.unknown_warning(ids)], models)


QUESTION = Question(
    7,
    Message("Each model scores its own text. Can the three perplexities be compared?"),
    Message(
        "Each model continues the first three tokens of your text for 150 tokens, at temperature 0.8 with "
        "seed 0. Every model then scores all four texts, leaving out those three. The models share one "
        "vocabulary; without that, even a column could not be compared."
    ),
    show,
    example=writing.PASSAGE,
)

"""Does lower perplexity mean more fluent text? A greedy text, a sample and a real text."""

from textgen.lab import writing
from textgen.lab.question import Asked, Chart, Evidence, Label, Question, Series
from textgen.messages import Message, number

LENGTH = 200
KINDS = (Message("Its own greedy text"), Message("Its own sample"), Message("Your text"))


def show(asked: Asked) -> Evidence:
    models, tokens, ids = writing.read(asked, fewest=writing.OPENING + 2)
    texts, scores = {}, {}
    for model in models:
        texts[model.cell] = [*(writing.write(model, tokens, t, LENGTH) for t in (0, 0.8)), ids]
        scores[model.cell] = [writing.perplexity(model.network, text) for text in texts[model.cell]]
    series = [
        Series(cell.upper(), cell, KINDS, values, "bars", list(map(number, values)))
        for cell, values in scores.items()
    ]
    lstm, repeated = models[1], list(map(writing.repeated_pairs, texts["lstm"]))
    written = (writing.spell(lstm, list(map(lstm.vocabulary.spell, t.tolist()))) for t in texts["lstm"][:2])
    rows: list[list[Label]] = [[kind, text] for kind, text in zip(KINDS, written, strict=False)]
    caption = Message(
        "The LSTM scores its greedy text at {greedy}, its sample at {sample} and your text at {real}. The "
        "greedy text repeats {first:.0%} of its token pairs, the sample {second:.0%}. Only the last group "
        "of bars compares models, and there the {best} is lowest.",
        **dict(zip(("greedy", "sample", "real"), map(number, scores["lstm"]), strict=True)),
        first=repeated[0], second=repeated[1], best=min(scores, key=lambda cell: scores[cell][-1]).upper(),
    )  # fmt: skip
    header: list[Label] = ["LSTM", Message("Text")]
    chart = Chart("", Message("Perplexity"), series)
    return Evidence(chart, header, rows, [caption, *writing.unknown_warning(ids)], models)


QUESTION = Question(
    4,
    Message("Does a lower perplexity mean more fluent text?"),
    Message(
        "Each model continues the first three tokens of your text for 200 tokens: greedily, and at "
        "temperature 0.8 with seed 0. It then scores its own two texts and yours, leaving out those three."
    ),
    show,
    example=writing.PASSAGE,
)

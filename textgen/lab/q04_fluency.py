"""Does lower perplexity mean more fluent text? A greedy text, a sample and a real text."""

from textgen.lab import writing
from textgen.lab.question import Asked, Chart, Evidence, Label, Question, Series
from textgen.messages import Message, number

LENGTH = 60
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
    rows: list[list[Label]] = [
        [kind, " ".join(text.split()), f"{share:.0%}"]
        for kind, text, share in zip(KINDS, written, repeated, strict=False)
    ]
    caption = Message(
        "The LSTM scores its greedy text at {greedy}, its sample at {sample} and your text at {real}; they "
        "repeat {first:.0%}, {second:.0%} and {third:.0%} of their token pairs. Only the last group of "
        "bars compares models, and there the {best} is lowest.",
        **dict(zip(("greedy", "sample", "real"), map(number, scores["lstm"]), strict=True)),
        **dict(zip(("first", "second", "third"), repeated, strict=True)),
        best=min(scores, key=lambda cell: scores[cell][-1]).upper(),
    )
    header: list[Label] = ["LSTM", Message("Text"), Message("Repeated pairs")]
    chart = Chart("", Message("Perplexity"), series)
    return Evidence(chart, header, rows, [caption, *writing.unknown_warning(ids)], models)


QUESTION = Question(
    4,
    Message("Does a lower perplexity mean more fluent text?"),
    Message(
        "Each model continues the first three tokens of your text for 60 tokens: greedily, and at "
        "temperature 0.8 with seed 0. It then scores its own two texts and yours, leaving out those three."
    ),
    show,
    example=writing.PASSAGE,
)

"""Does lower perplexity mean more fluent text? A greedy text, a sample and a real text."""

from textgen.lab import writing
from textgen.lab.question import Asked, Chart, Evidence, Label, Part, Question, Series
from textgen.messages import Message, number
from textgen.settings import Sampling

WRITTEN = [Sampling(temperature, length=150, seed=0) for temperature in (0, 0.8)]
KINDS = (Message("Greedy text"), Message("Sample"), Message("Your text"))


def show(asked: Asked) -> Evidence:
    lead, ids = asked.lead, writing.read(asked)
    texts, scores = {}, {}
    for model in asked.models:
        texts[model.cell] = [*writing.write(asked, model, WRITTEN), ids]
        scores[model.cell] = [writing.perplexity(model.network, text) for text in texts[model.cell]]
    series = [
        Series(cell.upper(), cell, KINDS, values, "bars", list(map(number, values)))
        for cell, values in scores.items()
    ]
    greedy, sample, _ = texts[lead.cell]
    rows: list[list[Label]] = [[writing.spell(lead, greedy), writing.spell(lead, sample)]]
    caption = Message(
        "The {cell} scores its greedy text at {greedy}, its sample at {sample} and your text at {real}. The "
        "greedy text repeats {first:.0%} of its runs of {span} tokens, and the sample {second:.0%}.",
        **dict(zip(("greedy", "sample", "real"), map(number, scores[lead.cell]), strict=True)),
        first=writing.repeated(lead, greedy), second=writing.repeated(lead, sample),
        cell=lead.cell.upper(), span=writing.repeat_span(lead),
    )  # fmt: skip
    header: list[Label] = [Message("{cell}: {kind}", cell=lead.cell.upper(), kind=kind) for kind in KINDS[:2]]
    chart = Chart("", Message("Perplexity"), series)
    return Evidence(chart, header, rows, [caption, *writing.unknown_warning(ids)], list(asked.models))


METHOD = Message(
    "Each model writes 150 tokens twice: greedily, which always takes the likeliest token, and at "
    "temperature 0.8 with seed 0. It then scores its own two texts and yours. Only the last group of bars "
    "has all the models scoring one text."
)
QUESTION = Question(
    4,
    Message("Does a lower perplexity mean more fluent text?"),
    {"texts": Part(Message("Three texts"), METHOD, show, "passage")},
)

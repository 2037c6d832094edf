"""Why tokenise? One text under each tokeniser, and what each choice costs on a real corpus."""

from textgen.data.corpus import load_corpus
from textgen.data.files import read_text
from textgen.data.tokenizer import Tokenizer
from textgen.data.vocabulary import UNK, Tally
from textgen.lab.question import Asked, Chips, Evidence, Label, Question
from textgen.lab.recording import Numbers, Trial
from textgen.messages import Message

KINDS = ("char", "word", "whitespace")
CORPORA = ("ag-news", "tang-poems")


def experiment(trial: Trial) -> Numbers:
    numbers = {}
    settings = {"tokens": "char", "lower": True, "vocab_size": 0}
    for name in CORPORA:
        trial.races.append({"corpus": name, "settings": settings})
        corpus = load_corpus(name, settings)
        train, valid = (
            "".join(map(corpus.vocabulary.spell, ids[: int(len(ids) * trial.scale)].tolist()))
            for ids in (corpus.train, corpus.held_out["valid"])
        )
        for kind in KINDS:
            vocabulary = Tally(train, Tokenizer(kind)).vocabulary(cap=0, min_count=1)
            unknown = Tally(valid, Tokenizer(kind)).ids(vocabulary) == UNK
            numbers[f"{name} {kind} vocabulary"] = [float(len(vocabulary))]
            numbers[f"{name} {kind} unknown"] = [float(unknown.mean())]
    return numbers


def show(asked: Asked) -> Evidence:
    recording, text = asked.recording, read_text(asked.value.strip(), lines=False).text
    models = [asked.load(name)[0] for name in (*CORPORA, "shakespeare")]
    known = {token for model in models for token in model.vocabulary.tokens}
    chips = {}
    for kind in KINDS:
        tokenizer = Tokenizer(kind, lower=True)
        chips[kind] = [(token, token in known) for token in tokenizer.split(tokenizer.prepare(text))]
    unknown = (sum(not is_known for _, is_known in row) / len(row) for row in chips.values())

    def recorded(name: str, fact: str, style: str) -> list[str]:
        return [recording[f"{name} {kind} {fact}"].show(style=style) for kind in KINDS]

    rows: list[list[Label]] = [
        [Message("Your text: tokens"), *(str(len(row)) for row in chips.values())],
        [Message("Your text: unknown"), *(f"{share:.0%}" for share in unknown)],
        [Message("News: vocabulary"), *recorded("ag-news", "vocabulary", ",.0f")],
        [Message("News: unknown"), *recorded("ag-news", "unknown", ".1%")],
        [Message("Verse: vocabulary"), *recorded("tang-poems", "vocabulary", ",.0f")],
        [Message("Verse: unknown"), *recorded("tang-poems", "unknown", ".1%")],
    ]
    caption = Message(
        "Your text is {chars:,} characters, or {words:,} word tokens. Split at spaces, {share:.0%} of "
        "the held-out Chinese verse is tokens that training never saw.",
        chars=len(chips["char"]), words=len(chips["word"]),
        share=recording["tang-poems whitespace unknown"].middle[0],
    )  # fmt: skip
    return Evidence(Chips(chips), ["", *KINDS], rows, [caption], recording=recording)


QUESTION = Question(
    1,
    Message("Why must text be split into tokens, and does it matter how?"),
    Message(
        "Your text is lower-cased and split live. A token of it counts as unknown, and is outlined, if no "
        "shipped model has it. For each corpus, the vocabulary is every token of the training part, and "
        "the unknown rate is measured on the held-out part."
    ),
    show,
    example="The market rose, but oil didn't. 今天山中下雨，明天再去看花。",
    experiment=experiment,
    trains=False,
)

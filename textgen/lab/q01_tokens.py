"""Why tokenise? One text under each tokeniser, and what each choice costs on a real corpus."""

from textgen.data.corpus import load_corpus
from textgen.data.files import read_text
from textgen.data.tokenizer import END, Tokenizer
from textgen.data.vocabulary import EOS, UNK, Tally
from textgen.lab.question import Asked, Chips, Evidence, Label, Part, Question
from textgen.lab.recording import Experiment, Numbers, Trial
from textgen.messages import Message

KINDS = {
    "char": Message("By character"),
    "subword": Message("By subword"),
    "word": Message("By word"),
    "whitespace": Message("At spaces"),
}
CORPORA = ("ag-news", "tang-poems")


def experiment(trial: Trial) -> Numbers:
    numbers = {}
    for name in CORPORA:
        trial.races.append({"corpus": name, "settings": {"tokens": "subword"}})
        corpus = load_corpus(name, {"tokens": "subword"})
        parts = [
            ids[: int(len(ids) * trial.scale)].tolist() for ids in (corpus.train, corpus.held_out["valid"])
        ]
        texts = []
        for ids in parts:  # subwords leave nothing unknown, so they spell the very text that was read
            pieces = corpus.tokenizer.spaced(map(corpus.vocabulary.spell, ids))
            texts.append("".join(END if i == EOS else piece for i, piece in zip(ids, pieces, strict=True)))
        for kind in KINDS:
            tokenizer = corpus.tokenizer if kind == "subword" else Tokenizer.new(kind, lower=True)
            train, valid = (text if kind == "subword" else tokenizer.prepare(text) for text in texts)
            vocabulary = corpus.vocabulary if kind == "subword" else Tally(train, tokenizer).vocabulary(0, 1)
            unknown = Tally(valid, tokenizer).ids(vocabulary) == UNK
            numbers[f"{name} {kind} vocabulary"] = [float(len(vocabulary))]
            numbers[f"{name} {kind} unknown"] = [float(unknown.mean())]
    return numbers


EXPERIMENT = Experiment("1", experiment, seeds=1)


def show(asked: Asked) -> Evidence:
    recording, model = asked.recording(EXPERIMENT), asked.lead
    text, news = read_text(asked.text.strip(), lines=False).text, asked.load("ag-news")[0].tokenizer
    tokenizers = {kind: Tokenizer.new(kind, lower=kind != "subword") for kind in KINDS}
    tokenizers |= {news.kind: news, model.tokenizer.kind: model.tokenizer}
    chips: dict[str, list[tuple[str, bool]]] = {}
    for kind, tokenizer in tokenizers.items():
        tokens = tokenizer.split(tokenizer.prepare(text))
        known = (kind != model.tokenizer.kind or i != UNK for i in model.vocabulary.encode(tokens).tolist())
        chips[kind] = list(zip(tokenizer.shown(tokens), known, strict=True))

    def recorded(name: str, fact: str, style: str) -> list[str]:
        return [recording[f"{name} {kind} {fact}"].show(style=style) for kind in KINDS]

    rows: list[list[Label]] = [
        [Message("Your text: tokens"), *(str(len(row)) for row in chips.values())],
        [Message("News: vocabulary"), *recorded("ag-news", "vocabulary", ",.0f")],
        [Message("News: unknown"), *recorded("ag-news", "unknown", ".1%")],
        [Message("Verse: vocabulary"), *recorded("tang-poems", "vocabulary", ",.0f")],
        [Message("Verse: unknown"), *recorded("tang-poems", "unknown", ".1%")],
    ]
    caption = [Message("The chosen models split as in the row “{kind}”.", kind=KINDS[model.tokenizer.kind])]
    if unknown := sum(not known for _, known in chips[model.tokenizer.kind]):
        caption.append(Message("The outlined tokens are unknown to them: {count}.", count=unknown))
    share = recording["tang-poems whitespace unknown"].middle[0]
    caption.append(
        Message("Split at spaces, {share:.0%} of the held-out Chinese verse is unknown.", share=share)
    )
    picture = Chips([(KINDS[kind], row) for kind, row in chips.items()])
    return Evidence(picture, ["", *KINDS.values()], rows, caption, [model], [recording])


METHOD = Message(
    "Your text is split live. Subwords keep their case, and are the news models' unless the chosen models "
    "have their own; a character that they lack is spelt in bytes, shown as dots. For each corpus, the "
    "vocabulary is 8,000 subwords, or else every lower-cased token of the training part. The unknown rate "
    "is measured on the held-out part."
)
QUESTION = Question(
    1,
    Message("Why must text be split into tokens, and does it matter how?"),
    {"tokens": Part(Message("Four ways to split"), METHOD, show, "mixed")},
    [EXPERIMENT],
)

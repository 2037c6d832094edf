"""Train the shipped `quatrains` set, and list the rhymes of its training poems.

    python scripts/train_quatrains.py runs/quatrains

A rhyme is 12 or 16 tokens away, too far for a network to notice soon. So the course begins with a
mixture of whole poems and copies cut down to the ends of their lines. Whole poems follow, and last
those of them whose rhyme is a common one.
"""

import re
import sys
import tempfile
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

import textgen
from textgen.api import Trained
from textgen.data.named import local_files
from textgen.data.splits import hold_out
from textgen.data.tokenizer import END, Tokenizer, lines_as_documents
from textgen.inference import texts
from textgen.inference.generation import advance, start
from textgen.inference.step import Steps
from textgen.settings import Sampling
from textgen.training.race import Race
from textgen.training.records import Event

RHYMES = Path(texts.__file__).with_name("rhymes.txt")
FEWEST_POEMS = 3  # that pair two characters, for those to count as a rhyme
SHARED = {
    "batch": 64,
    "lines": True,
    "window": 32,
    "dropout": 0.05,
    "weight_drop": 0,
    "weight_decay": 0.08,
    "negatives": 768,
}
SIZES = {"vocab_size": 6000, "embedding": 144, "hidden": {"rnn": 384, "lstm": 448, "gru": 384}}


def line_ends(poem: str, characters: int) -> str:
    return "".join(line[-characters - 1 :] for line in texts.verse_lines(poem))


def list_rhymes(poems: list[str]) -> None:
    ends = (re.findall("(.)。", poem) for poem in poems)
    partners = defaultdict(str)
    for (one, other), count in sorted(Counter(tuple(sorted(pair)) for pair in ends).items()):
        if one != other and count >= FEWEST_POEMS:
            partners[one] += other
    RHYMES.write_text("".join(f"{one}{others}\n" for one, others in partners.items()), "utf-8")


def train_on(name: str, poems: list[str], held_out: list[str], **settings: Any) -> Trained:
    with tempfile.TemporaryDirectory() as folder:
        for file, lines in ((name, poems), ("valid.txt", held_out)):
            Path(folder, file).write_text("\n".join(lines), "utf-8")
        return textgen.train(Path(folder, name), valid=Path(folder, "valid.txt"), **SHARED, **settings)


def keep_latest(race: Race, event: Event) -> None:
    """The last stage trades a little held-out loss for rhyme, so an earlier check must not win."""
    if event.kind == "check" and event.data["step"] < race.timetable.last_step:
        race.learners[event.cell].standing.best_loss = None


def main(out: str) -> None:
    text = lines_as_documents(local_files("quatrains")["train"].read_text("utf-8"))
    poems, held_out = (part.split(END)[:-1] for part in hold_out(text, Tokenizer(documents=True)))
    list_rhymes(poems)
    mixture = [*poems, *(line_ends(poem, characters) for characters in (1, 2) for poem in poems)]
    rhyming = [poem for poem in poems if texts.form_and_rhyme([poem])[1]]

    rates = {"rnn": 0.004, "lstm": 0.005, "gru": 0.004}
    trained = train_on("quatrains-and-line-ends.txt", mixture, held_out, epochs=3, rate=rates, **SIZES)
    trained = textgen.train("quatrains", start_from=trained, epochs=1, rate=0.002, half=True, **SHARED)
    trained = train_on(
        "quatrains",
        rhyming,
        held_out,
        out=out,
        start_from=trained,
        epochs=0.5,
        rate=0.0005,
        half=True,
        watch=keep_latest,
    )
    print(trained, "\nheld-out poems: form and rhyme", texts.form_and_rhyme(held_out))
    for model in trained.models:
        steps = Steps(model.network)
        drafts = [start(model, "", Sampling(until_end=True, seed=seed), steps) for seed in range(2000)]
        advance(drafts)
        written = [draft.text for draft in drafts]
        print(model.cell, texts.form_and_rhyme(written))


if __name__ == "__main__":
    main(sys.argv[1])

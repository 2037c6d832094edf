"""Train the shipped `quatrains` set, and list the rhymes of its training poems.

    python scripts/train_quatrains.py runs/quatrains

A rhyme is 12 or 16 tokens away, too far for a network to notice soon. So the course begins with a
mixture of whole poems and copies cut down to the ends of their lines, and ends with whole poems.
"""

import re
import sys
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

import textgen
from textgen.data.named import local_files
from textgen.data.splits import hold_out
from textgen.data.tokenizer import END, Tokenizer, lines_as_documents
from textgen.inference import texts

RHYMES = Path(texts.__file__).with_name("rhymes.txt")
FEWEST_POEMS = 3  # that pair two characters, for those to count as a rhyme
SHARED = {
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


def main(out: str) -> None:
    text = lines_as_documents(local_files("quatrains")["train"].read_text("utf-8"))
    poems, held_out = (part.split(END)[:-1] for part in hold_out(text, Tokenizer(documents=True)))
    list_rhymes(poems)
    mixture = [*poems, *(line_ends(poem, characters) for characters in (1, 2) for poem in poems)]
    with tempfile.TemporaryDirectory() as folder:
        for name, lines in (("quatrains-and-line-ends.txt", mixture), ("valid.txt", held_out)):
            Path(folder, name).write_text("\n".join(lines), "utf-8")
        first = textgen.train(
            Path(folder, "quatrains-and-line-ends.txt"), valid=Path(folder, "valid.txt"),
            epochs=3, rate={"rnn": 0.004, "lstm": 0.005, "gru": 0.004}, **SIZES, **SHARED,
        )  # fmt: skip
    trained = textgen.train("quatrains", out, start_from=first, epochs=1, rate=0.002, half=True, **SHARED)
    print(trained, "\nheld-out poems: form and rhyme", texts.form_and_rhyme(held_out))
    for model in trained.models:
        written = [textgen.generate(model, until_end=True, seed=seed)[0].text for seed in range(2000)]
        print(model.cell, texts.form_and_rhyme(written))


if __name__ == "__main__":
    main(sys.argv[1])

"""Example prompts and texts: written ones for the shipped sets, and held-out text for the rest."""

import html
import json
import random
from collections.abc import Sequence

import numpy as np

from textgen.data.corpus import Corpus
from textgen.data.vocabulary import EOS, UNK
from textgen.ui.markup import Html, tag
from textgen.ui.words import STATIC

WRITTEN: dict[str, dict[str, list[str]]] = json.loads((STATIC / "examples.json").read_bytes())


def written(name: object, kind: str) -> list[str]:
    return WRITTEN.get(str(name), {}).get(kind, [])


def opening(corpus: Corpus, length: int, chance: random.Random) -> list[str]:
    """The first tokens of some line: a held-out one, if any text was held out."""
    ids = corpus.held_out.get("valid", corpus.train)
    is_break = (ids == EOS) | (ids == (corpus.vocabulary.encode(["\n"])[0] or EOS))
    starts = np.flatnonzero(np.append(True, is_break[:-1]) & ~is_break)
    start = chance.choice(starts) if len(starts) else 0
    return [corpus.vocabulary.spell(i) for i in ids[start : start + length].tolist() if i != UNK]


def texts_from(corpus: Corpus, length: int) -> list[str]:
    """A real text, the same tokens scrambled, and one of them repeated."""
    chance = random.Random(0)
    tokens = opening(corpus, length, chance)
    repeated = [token for token in tokens if token.strip("\0 \n\t")][:1] * len(tokens)
    versions = (tokens, chance.sample(tokens, len(tokens)), repeated)
    return ["".join(corpus.tokenizer.spaced(each)).strip() for each in versions]


def chips(box: str, labels: Sequence[str], texts: Sequence[str]) -> Html:
    """Buttons that put their text in a box."""
    pairs = zip(labels, texts, strict=False)
    return tag("div.chips", *(tag("button", label, data_fill=box, data_text=text) for label, text in pairs))


def stays(typed: str, shown_chips: str, new_examples: Sequence[str]) -> bool:
    """Examples are swapped when the models are, but what the user wrote is left alone.

    So is one of the new examples: sending it back would undo whatever has been typed since.
    """
    users_own = bool(typed) and f'data-text="{html.escape(typed)}"' not in shown_chips
    return users_own or typed in new_examples

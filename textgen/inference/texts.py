"""Measures of a written text: does it repeat itself, copy its corpus, or rhyme?"""

import functools
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from textgen.data.corpus import Corpus
from textgen.data.vocabulary import EOS, Ids
from textgen.models.checkpoint import Model

VERSE_MARKS = frozenset("，。？！；")  # each ends a line of Chinese verse
SENTENCE_ENDS = frozenset(".?!。？！।")
QUATRAIN = re.compile(r"(?:\w{5}，\w{5}。){2}|(?:\w{7}，\w{7}。){2}")
LONGEST_ENTRY = 24  # characters, on average, in a list
_RHYMES = Path(__file__).parent / "rhymes.txt"


def repetition(tokens: list[str], span: int = 4) -> float:
    """The share of a text's runs of `span` tokens that it has used before."""
    runs = list(zip(*(tokens[i:] for i in range(span)), strict=False))
    return 1 - len(set(runs)) / len(runs) if runs else 0.0


def copied(ids: Ids, source: Ids, span: int) -> NDArray[np.bool_]:
    """Which tokens lie in a run of `span` or more that also occurs in `source`."""
    marked = np.zeros(len(ids), bool)
    if min(len(ids), len(source)) < span:
        return marked
    # Narrow the places where a run could start, by a hash of its first few tokens, then compare.
    runs = np.lib.stride_tricks.sliding_window_view
    ours, theirs, buckets = runs(ids, span), runs(source, span), 1 << 20

    def digest(windows: Ids) -> Ids:
        value = windows[:, 0]
        for column in (span // 3, 2 * span // 3, span - 1):
            value = value * 1009 + windows[:, column]
        return value & (buckets - 1)

    wanted = np.zeros(buckets, bool)
    wanted[digest(ours)] = True
    as_bytes = np.dtype((np.void, 4 * span))
    candidates = set(np.ascontiguousarray(theirs[wanted[digest(theirs)]]).view(as_bytes).ravel().tolist())
    for start, run in enumerate(ours):
        marked[start : start + span] |= run.tobytes() in candidates
    return marked


def span_for(model: Model) -> int:
    """A run of this many tokens is too long to recur by chance: a phrase, or half a line of verse."""
    if model.tokenizer.kind != "char":
        return 10 if model.tokenizer.kind == "subword" else 8
    return 7 if len(model.vocabulary) > 500 else 24


def is_list(model: Model) -> bool:
    """Whether its documents are as short as names. A record may be junk, and then they are not."""
    provenance = model.record.get("provenance")
    length = provenance.get("document_characters") if isinstance(provenance, dict) else None
    return (
        isinstance(length, float)
        and length < LONGEST_ENTRY
        and VERSE_MARKS.isdisjoint(model.vocabulary.tokens)
    )


def new_documents(model: Model, documents: Sequence[str], corpus: Corpus) -> list[bool]:
    """Which documents are not in the training text."""
    closed = np.array([EOS], np.int32).tobytes()
    known = closed + corpus.train.tobytes()
    ids = (
        model.vocabulary.encode(model.tokenizer.split(model.tokenizer.prepare(d.strip()))) for d in documents
    )
    return [closed + each.tobytes() + closed not in known for each in ids]


def verse_lines(text: str) -> list[str]:
    """The lines of Chinese verse, each with its closing mark."""
    marks = "".join(VERSE_MARKS)
    return re.findall(f"[^\\n{marks}]+[{marks}]?", text)


def rhyme(first: str, second: str) -> bool:
    """Whether two lines rhyme: they end in two characters that poets have often paired.

    `scripts/quatrains.py` lists the pairs that end lines two and four of three or more training poems.
    """
    ends = sorted(line.rstrip("".join(VERSE_MARKS))[-1:] for line in (first, second))
    return "".join(ends) in _rhyming_pairs()


def rhyme_marks(lines: Sequence[str]) -> list[bool]:
    """For the lines of one poem: which end in a rhyme with another even line, or as line one may."""
    marks = [False] * len(lines)
    for one, other in [(0, 1), (0, 3), *((i, i + 2) for i in range(1, len(lines), 2))]:
        if other < len(lines) and rhyme(lines[one], lines[other]):
            marks[one] = marks[other] = True
    return marks


def form_and_rhyme(poems: Sequence[str]) -> tuple[float, float]:
    """The shares of poems that are perfect quatrains, and that also rhyme in lines two and four."""
    whole = [verse_lines(poem) for poem in poems if QUATRAIN.fullmatch(poem)]
    return len(whole) / len(poems), sum(rhyme(lines[1], lines[3]) for lines in whole) / len(poems)


@functools.cache
def _rhyming_pairs() -> frozenset[str]:
    """Each line of the file is a character, and then those after it in Unicode that it pairs with."""
    return frozenset(line[0] + other for line in _RHYMES.read_text("utf-8").split() for other in line[1:])

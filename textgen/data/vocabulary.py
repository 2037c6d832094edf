"""Tokens to ids and back."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from textgen.data import subwords
from textgen.data.tokenizer import END, Tokenizer, pieces
from textgen.messages import TextgenError

Ids = NDArray[np.int32]
MARKERS = ("<unk>", "<pad>", "<bos>", "<eos>")
UNK, PAD, BOS, EOS = range(4)


class Vocabulary:
    """The four markers, then the tokens from commonest to rarest."""

    def __init__(self, words: Iterable[str]) -> None:
        self.tokens = [*MARKERS, *words]
        self._ids = dict(zip(self.tokens[4:], itertools.count(4))) | {END: EOS}

    def __len__(self) -> int:
        return len(self.tokens)

    def encode(self, tokens: Sequence[str]) -> Ids:
        return np.fromiter(map(self._ids.get, tokens, itertools.repeat(UNK)), np.int32, len(tokens))

    def spell(self, token_id: int) -> str:
        """The token as the tokeniser writes it."""
        return END if token_id == EOS else self.tokens[token_id]

    def to_bytes(self) -> bytes:
        """One token a line, in order of id."""
        return "".join(token.translate(_ESCAPES) + "\n" for token in self.tokens).encode()

    @classmethod
    def parse(cls, text: str) -> "Vocabulary":
        """Read one token a line. A count or an id after it is ignored, as are the markers."""
        first_words = (line.strip(" \t").replace("\t", " ").split(" ")[0] for line in text.split("\n"))
        words = dict.fromkeys(_UNESCAPES.get(word, word) for word in first_words)
        return cls(word for word in words if word and word not in MARKERS)


_UNESCAPES = {"<newline>": "\n", "<tab>": "\t", "<space>": " "}
_ESCAPES = {ord(character): name for name, character in _UNESCAPES.items()}


class Tally:
    """A text's tokens, numbered as they come, before any vocabulary is chosen."""

    def __init__(self, text: str, tokenizer: Tokenizer) -> None:
        if tokenizer.kind == "char":
            parts = [np.frombuffer(piece.encode("utf-32-le"), np.int32) for piece in pieces(text)]
            counts = count_ids(parts, 0x110000)
            self.numbers = {chr(point): point for point in np.flatnonzero(counts).tolist()}
        else:
            self.numbers = defaultdict(itertools.count().__next__)
            if tokenizer.kind == "subword":  # those that this text lacks have a place too
                every = subwords.tokens(tokenizer.alphabet, tokenizer.merges)
                self.numbers = {token: number for number, token in enumerate([END, *every])}
            split = map(tokenizer.split, pieces(text))
            parts = [np.fromiter(map(self.numbers.__getitem__, s), np.int32, len(s)) for s in split]
            counts = count_ids(parts, len(self.numbers))
        self._parts, self._counts = parts, counts

    def vocabulary(self, cap: int, min_count: int) -> Vocabulary:
        """The commonest tokens. Ties go in code-point order, so ids never change between runs."""
        if 0 < cap <= len(MARKERS):
            raise TextgenError("The vocabulary cap must be above 4: the markers take four ids.")
        words = sorted(self.numbers.keys() - {END, MARKERS[UNK]})
        counts = self._counts[[self.numbers[word] for word in words]]
        order = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts >= min_count)]
        return Vocabulary(words[i] for i in order[: cap - len(MARKERS) if cap else None].tolist())

    def unknown_bytes(self, vocabulary: Vocabulary) -> int:
        """How many bytes it takes to spell out all the tokens that `vocabulary` lacks."""
        tokens = list(self.numbers)
        unknown = (tokens[i] for i in np.flatnonzero(vocabulary.encode(tokens) == UNK))
        return sum(len(token.encode()) * int(self._counts[self.numbers[token]]) for token in unknown)

    def ids(self, vocabulary: Vocabulary) -> Ids:
        """The text under `vocabulary`. This empties the tally, so the text is never held twice."""
        table = np.zeros(len(self._counts), np.int32)
        table[list(self.numbers.values())] = vocabulary.encode(list(self.numbers))
        stop = int(self._counts.sum())
        ids = np.empty(stop, np.int32)
        while self._parts:
            part = self._parts.pop()
            ids[stop - len(part) : stop] = table[part]
            stop -= len(part)
        return ids


def count_ids(parts: Iterable[Ids], size: int) -> NDArray[np.int64]:
    """How often each id occurs, without the 64-bit copy of a whole text that `bincount` makes."""
    counts = np.zeros(size, np.int64)
    for part in parts:
        np.add.at(counts, part, 1)
    return counts

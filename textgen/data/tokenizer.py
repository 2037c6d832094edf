"""Text to tokens and back.

A text is one string. If it holds documents, each is closed by `END`, so that millions of short
documents cost no more memory than one long one.
"""

import html
import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

from textgen.data import subwords, words
from textgen.data.words import CJK as CJK

END = "\0"
_PIECE = 1 << 16  # characters per call into `re`, which holds the GIL while it works
_MOST_LEARNT_FROM = 10_000_000  # characters: more would take longer, and find much the same merges


@dataclass(frozen=True)
class Tokenizer:
    """One tokeniser serves a model's training, prompts and scoring."""

    kind: str = "char"
    lower: bool = False
    clean: bool = False
    documents: bool = False
    alphabet: str = field(default="", repr=False)  # these two are what subword tokens have learnt
    merges: str = field(default="", repr=False)
    word_rules: int = 1  # see words.py; a checkpoint that does not say has the first

    @classmethod
    def new(cls, kind: str, lower: bool = False, clean: bool = False, documents: bool = False) -> "Tokenizer":
        """The tokeniser for a model that is yet to be trained."""
        return cls(kind, lower, clean, documents, word_rules=words.NEWEST_RULES if kind == "word" else 1)

    def __post_init__(self) -> None:
        """The fields may come from a stranger's checkpoint."""
        if not (isinstance(self.alphabet, str) and isinstance(self.merges, str)):
            raise TypeError("the alphabet and the merges must be text")
        if self.word_rules not in words.PATTERNS:
            raise ValueError("there are no such word rules")
        subwords.tokens(self.alphabet, self.merges)

    def learn(self, text: str, room: int, min_count: int = 1) -> "Tokenizer":
        """This tokeniser with up to `room` subword tokens, besides the bytes, learnt from `text`."""
        every = 1 + len(text) // _MOST_LEARNT_FROM
        sample = list(itertools.islice(pieces(text), 0, None, every))
        alphabet, merges = subwords.learn(sample, room, max(2, min_count))
        return replace(self, alphabet=alphabet, merges=merges)

    def prepare(self, text: str) -> str:
        """Apply the model's cleaning and lower-casing."""
        if self.clean:
            text = "".join(map(remove_markup, pieces(text)))
        if self.clean and self.kind == "subword":  # which would learn the stray spaces too
            text = "".join(_STRAY_SPACE.sub("", piece) for piece in pieces(text)).replace(END + " ", END)
        if self.word_rules > 1:
            text = text.replace("İ", "i")  # `lower` would give it a second dot
        if self.lower or self.kind == "word":
            text = "".join(piece.lower() for piece in pieces(text))
        return text

    def split(self, prepared: str) -> list[str]:
        if self.kind == "char":
            return list(prepared)
        if self.kind == "subword":
            return subwords.split(prepared, self.alphabet, self.merges)
        if self.kind == "word":
            return words.PATTERNS[self.word_rules].findall(prepared)
        return prepared.replace(END, f" {END} ").split()

    def spaced(self, tokens: Iterable[str], after: Iterable[str] = ()) -> Iterator[str]:
        """Yield each token as it prints, with any space before it, when it follows `after`."""
        context = list(after)
        if self.kind == "subword":
            tokens = subwords.printed(tokens, context)
        elif self.kind == "word":
            tokens = words.spaced(tokens, context, self.word_rules)
        elif self.kind == "whitespace":
            pairs = itertools.pairwise(itertools.chain(context[-1:] or [END], tokens))
            tokens = (token if END in (last, token) else " " + token for last, token in pairs)
        return ("\n" if token == END else token for token in tokens)

    def characters(self, prepared: str) -> int:
        """A text's length, for bits per character. Between words, only one space counts."""
        if self.kind in ("char", "subword"):
            return len(prepared)
        return max(0, sum(len(word) + 1 for piece in pieces(prepared) for word in piece.split()) - 1)

    def shown(self, tokens: Iterable[str]) -> list[str]:
        """A label for each token of a text. A character in bytes shows on the last, after dots."""
        texts = subwords.printed(tokens) if self.kind == "subword" else tokens
        return [visible(text) or "…" for text in texts]


def visible(token: str) -> str:
    """A token as it is shown on its own."""
    return token.translate({ord(END): "<eos>", ord("\n"): "↵", ord(" "): "␣", ord("\t"): "⇥"})


def pieces(text: str) -> Iterator[str]:
    """Cut a long text into pieces, at the end of a document, a line or a word."""
    start = 0
    while start < len(text):
        stop = start + _PIECE
        for boundary in (END, "\n", " ", "\t", "。") if stop < len(text) else ():
            if (found := text.find(boundary, stop, stop + _PIECE)) >= 0:
                stop = found + (boundary != " ")  # a subword keeps the space before it
                break
        yield text[start:stop]
        start = stop


def as_documents(documents: Iterable[str]) -> str:
    """Close each non-empty document with `END`."""
    return "".join(text + END for document in documents if (text := document.strip()))


def lines_as_documents(text: str) -> str:
    parts: list[str] = []
    unfinished: list[str] = []
    for piece in pieces(text):
        lines, newline, rest = piece.rpartition("\n")
        if newline:
            parts.append(as_documents("".join([*unfinished, lines]).split("\n")))
            unfinished = []
        unfinished.append(rest)
    return "".join([*parts, as_documents(["".join(unfinished)])])


# In AG News a space has replaced the "&" of most entities: "last week #39;s record".
_BROKEN_ENTITY = re.compile(
    r"(?:[ &]|(?=#)|(?<![^\0]))(?:amp;)*"
    r"(#\d{2,5}|#x[0-9a-fA-F]{2,4}|quot|amp|lt|gt|nbsp|hellip|[lr][sd]quo|[mn]dash);"
)
_TICKER = re.compile(r'<a href="[^"\0]{0,200}fullquote[^>\0]{0,200}>[^<\0]{0,20}</a>', re.I)
_ADVERT = re.compile(r"<p>advertisement</p>[^\0]*", re.I)
_TAG = re.compile(r"<b>\.\.\.</b>|</?[a-z][^<>\0]{0,500}(?:>|(?=\0))|https?://[^\s\0]+", re.I)
_STRAY_SPACE = re.compile(r" (?=[,;:!?)]|\.+(?![\w.])|['’]s\b)|(?<=\() |(?<= )\xa0+")


def remove_markup(text: str) -> str:
    """Remove the entities, tags, adverts and backslashes that news feeds leave in their text."""
    text = html.unescape(_BROKEN_ENTITY.sub(r"&\1;", text)).replace(END, " " + END)
    for debris in (_TICKER, _ADVERT, _TAG):
        text = debris.sub(" ", text)
    text = text.replace("\\$", "$").replace("\\", " ").replace("--", " — ").replace(" - ", " — ")
    return re.sub("  +", " ", text).replace(" " + END, END)

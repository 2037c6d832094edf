"""Text to tokens and back.

A text is one string. If it holds documents, each is closed by `END`, so that millions of short
documents cost no more memory than one long one.
"""

import html
import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

from textgen.data import subwords

END = "\0"
CJK = "\u3040-\u30ff\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U000323af"
_MARKS = "\u0300-\u036f\u0900-\u0dff\u0e31-\u0e4e"  # accents and vowel signs, which \w leaves out
_WORD = re.compile(rf"[^\W{CJK}]+(?:[{_MARKS}]+[^\W{CJK}]*)*|\S")
_WIDE = re.compile(f"[{CJK}\u3000-\u303f\uff00-\uffef]")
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

    def __post_init__(self) -> None:
        """The fields may come from a stranger's checkpoint."""
        if not (isinstance(self.alphabet, str) and isinstance(self.merges, str)):
            raise TypeError("the alphabet and the merges must be text")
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
        if self.lower or self.kind == "word":
            text = "".join(piece.lower() for piece in pieces(text))
        return text

    def split(self, prepared: str) -> list[str]:
        if self.kind == "char":
            return list(prepared)
        if self.kind == "subword":
            return subwords.split(prepared, self.alphabet, self.merges)
        if self.kind == "word":
            return _WORD.findall(prepared)
        return prepared.replace(END, f" {END} ").split()

    def spaced(self, tokens: Iterable[str], after: Iterable[str] = ()) -> Iterator[str]:
        """Yield each token as it prints, with any space before it, when it follows `after`."""
        context, words = list(after), self.kind == "word"
        if self.kind == "subword":
            yield from (text.replace(END, "\n") for text in subwords.printed(tokens, context))
            return
        quoted = context.count('"') % 2 == 1
        before, last = (["", END] + context)[-2:]
        for token in tokens:
            if token == END:
                quoted = False
                yield "\n"
            elif self.kind == "char" or last == END or (words and _touches(before, last, token, quoted)):
                yield token
            else:
                yield " " + token
            quoted ^= token == '"'
            before, last = last, token

    def shown(self, tokens: Iterable[str]) -> list[str]:
        """A label for each token of a text. A character in bytes shows on the last, after dots."""
        texts = subwords.printed(tokens) if self.kind == "subword" else tokens
        return [visible(text) or "…" for text in texts]


def _touches(before: str, last: str, token: str, quoted: bool) -> bool:
    """Whether a word token is written with no space after the `last` one."""
    if token in ".,;:!?%)]}'’”-/" or last in "([{$£€#“‘-/" or _WIDE.match(last) or _WIDE.match(token):
        return True
    if '"' in (token, last):
        return quoted
    if last in "'’":  # it's, o'neill
        return token in ("s", "t", "d", "m", "re", "ve", "ll") or len(before) == 1
    if last in ".,:" and before[-1:].isdigit() and token[0].isdigit():  # 3.5 and 10,000
        return last != "," or len(token) == 3
    is_initial = len(before) == len(token) == 1 and (before + token).isalpha()
    return last == "." and (is_initial or token == "com")  # u.s. and amazon.com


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

"""Lay out a generated text: documents apart, verse a line to a line, a list as a list."""

import itertools
import re
from collections.abc import Iterator, Sequence

from textgen.data.vocabulary import EOS
from textgen.inference import texts
from textgen.inference.generation import Generation
from textgen.models.checkpoint import Model
from textgen.ui.markup import Html, join, tag
from textgen.ui.words import Words

Piece = tuple[str, str]  # some text, and the class that styles it
Letter = Piece  # of one character


def laid_out(
    model: Model,
    prompt: str,
    text: Generation,
    t: Words,
    copied: Sequence[bool] = (),
    new: Sequence[bool] = (),
) -> Html:
    """`copied` marks tokens that come from the corpus; `new` marks a list's entries that do not."""
    documents = _documents(prompt, text, copied)
    if texts.is_list(model):
        badges = itertools.chain(new, itertools.repeat(False))
        badge = tag("small.new", t("new"))
        entries = (tag("li", _spans(each), badge if next(badges) else "") for each in documents)
        return tag("ul.entries", *entries)
    return join(_paragraphs(each) for each in documents)


def entries(prompt: str, text: Generation) -> list[str]:
    """The documents as they are shown. The first begins with the prompt."""
    return [_plain(pieces).strip() for pieces in _documents(prompt, text, ())]


def _documents(prompt: str, text: Generation, copied: Sequence[bool]) -> list[list[Piece]]:
    documents = [[(prompt, "prompt")] if prompt else []]
    marks = itertools.chain(copied, itertools.repeat(False))
    for token, piece, is_copy in zip(text.ids, text.pieces, marks, strict=False):
        if token == EOS:
            documents.append([])
        elif piece:
            documents[-1].append((piece, "written copied" if is_copy else "written"))
    if initials := [c for c in text.settings.acrostic if c not in texts.VERSE_MARKS]:
        _mark_initials(documents := list(map(_letters, documents)), initials)
    return [pieces for pieces in documents if _plain(pieces).strip()]


def _letters(pieces: list[Piece]) -> list[Letter]:
    return [(character, style) for text, style in pieces for character in text]


def _mark_initials(documents: list[list[Letter]], initials: list[str]) -> None:
    """An acrostic's characters were given, as a prompt is."""
    for letters in documents:
        for i, (character, _) in enumerate(letters):
            opens = i == 0 or letters[i - 1][0] in ("\n", *texts.VERSE_MARKS)
            if initials and opens and character.lower() == initials[0].lower():
                letters[i] = character, "prompt"
                del initials[0]


def _paragraphs(pieces: list[Piece]) -> Html:
    if not is_verse(_plain(pieces)):
        return tag("p.document", _spans(pieces))
    letters = _letters(pieces)
    # A corpus has a poem to a line, or else a couplet to a line and a blank line between poems.
    poems: list[list[Letter]] = [[]]
    for found in re.finditer("(.+)(\n*)", _plain(letters)):
        poems[-1] += letters[found.start(1) : found.end(1)]
        if len(found[2]) > 1 or len(texts.verse_lines(found[1])) > 2:
            poems.append([])
    return join(_poem(poem) for poem in poems if poem)


def _poem(letters: list[Letter]) -> Html:
    lines = list(_lines(letters))
    for line, rhymes in zip(lines, texts.rhyme_marks(list(map(_plain, lines))), strict=True):
        if rhymes:
            last = -2 if line[-1][0] in texts.VERSE_MARKS else -1
            line[last] = line[last][0], line[last][1] + " rhyme"
    return tag("p.document.verse", *(tag("span.line", _spans(line)) for line in lines))


def _lines(letters: list[Letter]) -> Iterator[list[Letter]]:
    """Every letter is in one of the lines, even if the verse is ill formed."""
    ends = [i + 1 for i, (character, _) in enumerate(letters) if character in texts.VERSE_MARKS]
    for start, end in itertools.pairwise(dict.fromkeys([0, *ends, len(letters)])):
        yield letters[start:end]


def is_verse(plain: str) -> bool:
    """Classical Chinese verse has lines of four to seven characters, each closed by a mark."""
    closed = [len(line) - 1 for line in texts.verse_lines(plain) if line[-1] in texts.VERSE_MARKS]
    return bool(closed) and sum(4 <= length <= 7 for length in closed) >= 0.75 * len(closed)


def _plain(pieces: list[Piece]) -> str:
    return "".join([text for text, _ in pieces])


def _spans(pieces: list[Piece]) -> Html:
    runs = itertools.groupby(pieces, lambda piece: piece[1])
    return join(tag("span." + style.replace(" ", "."), _plain(list(run))) for style, run in runs)

"""Things about a text that a unit might follow. Each gives a number for every token."""

import re
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from textgen.data.tokenizer import END
from textgen.inference.step import Array
from textgen.inference.texts import VERSE_MARKS
from textgen.models.checkpoint import Model

OPENING, CLOSING, BREAKS = "([{（【", ")]}）】", "\n" + END


def _place_in_line(text: str) -> list[int]:
    places, place = [], 0
    for character in text:
        place = 0 if character in BREAKS or character in VERSE_MARKS else place + 1
        places.append(place)
    return places


def _in_brackets(text: str) -> list[int]:
    inside, depth = [], 0
    for character in text:
        depth = 0 if character in BREAKS else max(0, depth + (character in OPENING) - (character in CLOSING))
        inside.append(min(depth, 1))
    return inside


def _in_group(pattern: str, text: str) -> list[int]:
    """1 wherever the pattern's first group matches."""
    inside = [0] * len(text)
    for match in re.finditer(pattern, text):
        inside[match.start(1) : match.end(1)] = [1] * len(match[1])
    return inside


# Each takes a text, and gives a number for each character. Add your own here.
PATTERNS: dict[str, Callable[[str], list[int]]] = {
    "line": _place_in_line,
    "quotes": partial(_in_group, r'(["“「『][^"”」』\n\0]*)["”」』]?'),
    "brackets": _in_brackets,
    "couplet": partial(_in_group, r"(，[^。？！；\n\0]*)"),
    "speaker": partial(_in_group, r"(?:\A|\n\n)([A-Z][^\n:]{0,30}:)(?=\n)"),
}


def patterns_in(model: Model, tokens: Sequence[str]) -> dict[str, Array]:
    """Each pattern's number once each token has been read. And `capitals`: whether the token has one."""
    printed = model.tokenizer.spaced(tokens)
    pieces = [END if token == END else piece for token, piece in zip(tokens, printed, strict=True)]
    text, ends = "".join(pieces), np.cumsum([len(piece) for piece in pieces])
    found = {name: np.array([0, *number(text)], np.float32)[ends] for name, number in PATTERNS.items()}
    found["capitals"] = np.array([piece != piece.lower() for piece in pieces], np.float32)
    return found

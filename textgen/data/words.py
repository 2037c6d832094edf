"""Word tokens: where a word ends, and where the spaces go when words are printed again.

A model keeps the rules that it was trained with. Version 1 broke words at apostrophes, joiners and
many marks; version 2 follows Unicode.
"""

import re
from collections.abc import Iterable, Iterator, Sequence

import regex

NEWEST_RULES = 2
CJK = "\u3040-\u30ff\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U000323af"
_MARKS = "\u0300-\u036f\u0900-\u0dff\u0e31-\u0e4e"
_LETTERS = rf"[[\w\p{{N}}]--[{CJK}]]+"  # to `regex`, \w includes marks and joiners
_INSIDE = r"(?:['’](?!s\b)|[·׳״\xad])"  # qu'il, col·legi; but the 's of "dog's" is a token
PATTERNS: dict[int, re.Pattern[str] | regex.Pattern[str]] = {
    1: re.compile(rf"[^\W{CJK}]+(?:[{_MARKS}]+[^\W{CJK}]*)*|\S"),
    # What is not a word is taken one grapheme (\X) at a time, which keeps an emoji whole.
    2: regex.compile(rf"{_LETTERS}(?:{_INSIDE}{_LETTERS})*|['’]s\b|(?=\S)\X", regex.VERSION1),
}
_WIDE = re.compile(f"[{CJK}\u3000-\u303f\uff00-\uffef]")
_CLOSES = regex.compile(r"[\p{Terminal_Punctuation}\p{Pe}\p{Pf}…]|['’]s")
_OPENS = regex.compile(r"[\p{Ps}\p{Pi}¿¡]")


def spaced(tokens: Iterable[str], after: Sequence[str], rules: int) -> Iterator[str]:
    """Each token with any space before it, when it follows `after`."""
    before, last = ["", "\0", *after][-2:]
    quoted, single_quoted = after.count('"') % 2 == 1, after.count("'") % 2 == 1
    for token in tokens:
        touches = _touches(before, last, token, quoted)
        if rules > 1:
            if token == "'":  # it opens a quotation, unless it closes one or ends "the workers'"
                touches = single_quoted or last.endswith("s") or bool(_OPENS.match(last))
                single_quoted = not single_quoted and not last.endswith("s")
            elif last in "'’":
                touches = (last == "'" and single_quoted) or _touches("", "x", token, quoted)
            touches = touches or bool(_CLOSES.fullmatch(token) or _OPENS.match(last))
        yield token if touches or "\0" in (last, token) else " " + token
        quoted ^= token == '"'
        if token == "\0":
            quoted = single_quoted = False
        before, last = last, token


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

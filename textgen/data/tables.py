"""Choose the column of a table that holds its text."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from textgen.data.decoding import NotText
from textgen.messages import Message, TextgenError

PEEK = 200  # rows looked at to work out a table's layout
TEXT_NAMES = (
    "text", "content", "body", "sentence", "document", "article", "full_text",
    "paragraphs", "para", "poem", "lyric", "lyrics", "文本", "正文", "内容", "歌词",
)  # fmt: skip
_IN_DATES = r"\b(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec|mon|tue|wed|thu|fri|sat|sun)[a-z]{0,6}\b"
NUMBER = re.compile(
    rf"(?=.*\d)(?:[-+\d\s.,:/%$€£()年月日]|{_IN_DATES}|[ap]m\b|utc|gmt)++|[-\s]*", re.I
)  # or date
_ID = re.compile(r"(?=[!-~]*(\d|://))[!-~]+")  # or a link, or a time stamp
_WORD = re.compile(r"[\u0e00-\u0eff\u3040-\u9fff]{1,2}|[^\s\u0e00-\u0eff\u3040-\u9fff]+")  # roughly


class AmbiguousColumn(TextgenError):
    """The user must choose among `columns`."""

    columns: list[str]


@dataclass
class Table:
    """In nested records, a column's name is the path to its strings, such as `messages.text`."""

    name: str
    columns: list[str]
    samples: Sequence[Sequence[str]]  # each column's cells, from the first rows at least
    read_column: Callable[[int], Iterable[str]]
    has_header: bool = True

    def choose(self, wanted: str) -> int:
        """The column that is `wanted`; else one with a name for text; else the only one of prose."""
        if wanted:
            matches = self._called(wanted)
        elif not self.has_header:
            matches = _longest(self.samples)[:1]
        else:
            matches = self._named_for_text() or _longest(self.samples)
        if len(matches) == 1:
            return matches[0]
        if not self.columns or not (wanted or matches):
            raise NotText("{name} has no column of text.", name=self.name)
        offered = list(dict.fromkeys([*(self.columns[i] for i in sorted(matches)), *self.columns]))
        error = AmbiguousColumn(
            "Which column of {name} holds the text? Set the column to one of: {columns}.",
            name=self.name, columns=", ".join(offered[:40]),
        )  # fmt: skip
        error.columns = offered
        raise error

    def is_plainly_text(self, wanted: str) -> bool:
        """False for what may be only an index of other files."""
        return bool(self._called(wanted) if wanted else self._named_for_text() or not self.has_header)

    def note(self, index: int) -> Message:
        if self.has_header:
            return Message("{name}: read the column “{column}”.", name=self.name, column=self.columns[index])
        return Message("{name} has no header: read column number {column}.", name=self.name, column=index + 1)

    def _called(self, wanted: str) -> list[int]:
        """By its exact name, in any letter case, by the end of its path, or by its number."""
        columns = list(enumerate(self.columns))
        return (
            [i for i, column in columns if column == wanted][:1]
            or [i for i, column in columns if key(column) == key(wanted)]
            or [i for i, column in columns if key(column).endswith("." + key(wanted))]
            or [i for i, _ in columns if str(i + 1) == wanted]
        )

    def _named_for_text(self) -> list[int]:
        keys, lengths = list(map(key, self.columns)), list(map(_text_length, self.samples))
        if "text" in keys and any(self.samples[keys.index("text")]):
            return [keys.index("text")]
        # A nested name counts only if its column is long: there are many small `text`s in records.
        enough = max(lengths, default=0) / 3
        named = [
            i
            for i, name in enumerate(keys)
            if name.rpartition(".")[2] in TEXT_NAMES and lengths[i] > enough * ("." in name)
        ]
        longest = max((lengths[i] for i in named), default=0)
        named = [i for i in named if lengths[i] > longest / 8]
        shallowest = min((keys[i].count(".") for i in named), default=0)
        return [i for i in named if keys[i].count(".") == shallowest]


def key(name: str) -> str:
    return " ".join(name.split()).casefold()


def is_text(cell: str) -> bool:
    """Numbers, dates, ids and links are not."""
    return not (NUMBER.fullmatch(cell) or _ID.fullmatch(cell))


def _text_length(cells: Sequence[str]) -> int:
    """A column's length in all, or 0 if it is mostly not text."""
    filled = [cell for cell in cells[: 5 * PEEK] if cell]
    return sum(map(len, cells)) if 4 * sum(map(is_text, filled)) > len(filled) else 0


def _longest(samples: Sequence[Sequence[str]]) -> list[int]:
    """The longest column, and then those that might be meant instead."""
    lengths = list(map(_text_length, samples))
    if not any(lengths):  # codes will do, if there is nothing else
        lengths = [sum(len(cell) for cell in cells if not NUMBER.fullmatch(cell)) for cells in samples]
    ranked = sorted((i for i, length in enumerate(lengths) if length), key=lambda i: -lengths[i])

    def is_rival(i: int) -> bool:
        """A title or a translation is, unless far shorter. A name, a label or a lone remark is not."""
        cells = [cell for cell in samples[i][:PEEK] if cell]
        if len(samples[i]) == 1 and len(samples[ranked[0]]) >= 5:
            return False
        words = sum(len(_WORD.findall(cell[:100])) for cell in cells)
        is_prose = words >= 3 * len(cells) and len(set(cells)) > len(cells) / 5
        return lengths[i] > lengths[ranked[0]] / (8 if is_prose else 2)

    return [*ranked[:1], *filter(is_rival, ranked[1:])]

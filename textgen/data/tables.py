"""Find the text in a table: CSV, TSV, JSON Lines, Parquet or Arrow."""

import csv
import itertools
import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from textgen.messages import Message, TextgenError

T = TypeVar("T")
_TEXT_NAMES = ("text", "content", "body", "sentence", "document", "article", "文本", "正文", "内容")
_SPLIT_NAMES = {"train": "train", "validation": "valid", "valid": "valid", "dev": "valid", "test": "test"}
_NUMBER = re.compile(r"[-+\d\s.,:/%$€£()]*")  # or a date, or nothing
_PEEK = 200  # rows looked at to work out a table's layout


class AmbiguousColumn(TextgenError):
    """The user must choose among `columns`."""

    columns: list[str]


@dataclass
class Table:
    name: str
    columns: list[str]
    first_rows: list[list[Any]]
    read_column: Callable[[int], Iterable[Any]]
    has_header: bool = True

    def text_column(self, wanted: str) -> tuple[Iterator[str], Message]:
        """The cells of the column that holds the text, and a note that says which it was."""
        index = self._choose(wanted) if self.columns else None
        if index is None:
            raise TextgenError("{name} has no column of text.", name=self.name)
        column = self.columns[index]
        if self.has_header or wanted:
            note = Message("{name}: read the column “{column}”.", name=self.name, column=column)
        else:
            note = Message(
                "{name} has no header: read its longest column, number {column}.",
                name=self.name, column=column,
            )  # fmt: skip
        return (_as_text(cell) for cell in self.read_column(index) if cell is not None), note

    def _choose(self, wanted: str) -> int | None:
        keys = [_key(column) for column in self.columns]
        lengths = _text_lengths(self.first_rows, len(keys))
        if wanted:
            matches = [i for i, key in enumerate(keys) if key == _key(wanted)]
            if len(matches) > 1:
                matches = [i for i in matches if self.columns[i] == wanted] or matches
        elif not self.has_header:
            return lengths.index(max(lengths)) if any(lengths) else None
        else:
            matches = [i for i, key in enumerate(keys) if key == "text"]
            matches = matches or [i for i, key in enumerate(keys) if key in _TEXT_NAMES and lengths[i]]
            # Labels and ids are far shorter than the text; a title or a translation is not.
            matches = matches or [i for i, length in enumerate(lengths) if length > max(lengths) / 8]
        if len(matches) == 1:
            return matches[0]
        error = AmbiguousColumn(
            "Which column of {name} holds the text? Set the column to one of: {columns}.",
            name=self.name, columns=", ".join(self.columns),
        )  # fmt: skip
        error.columns = self.columns
        raise error


def _key(name: str) -> str:
    return name.strip().casefold()


def _as_text(cell: Any) -> str:
    return "\n".join(map(str, cell)) if isinstance(cell, list) else str(cell)


def _is_text(cell: Any) -> bool:
    return isinstance(cell, str | list) and not _NUMBER.fullmatch(_as_text(cell))


def _text_lengths(rows: list[list[Any]], width: int) -> list[float]:
    """Each column's mean length, with numbers counted as empty."""
    cells = ([row[i] for row in rows if i < len(row) and _is_text(row[i])] for i in range(width))
    return [sum(len(_as_text(cell)) for cell in column) / max(1, len(rows)) for column in cells]


def by_split(parts: Mapping[str, T]) -> dict[str, T]:
    """A dataset's parts under the names train, valid and test."""
    splits = {_SPLIT_NAMES[name]: part for name, part in parts.items() if name in _SPLIT_NAMES}
    if "train" not in splits and len(parts) != 1:
        raise TextgenError("The dataset has no train split, only: {names}.", names=", ".join(parts))
    return splits if "train" in splits else {"train": next(iter(parts.values()))}


def from_csv(text: str, name: str, wanted: str) -> Table:
    csv.field_size_limit(2**31 - 1)
    text = re.sub(r"\A\"?sep=.\"?\n", "", text)  # Excel's hint
    names = {_key(wanted), *_TEXT_NAMES} - {""}

    def rows(separator: str, strict: bool = False) -> Iterator[list[str]]:
        lines = (line[0] for line in re.finditer(".*\n|.+", text))
        # Tab-separated files often have no quoting, and then a quotation mark is part of the text.
        literal = separator == "\t" and re.search(r'(?:^|\t)"(?:[^"]|"")*+(?!"(?:[\t\n]|\Z))', text, re.M)
        quoting: Any = csv.QUOTE_NONE if literal else csv.QUOTE_MINIMAL
        reader = csv.reader(lines, delimiter=separator, quoting=quoting, skipinitialspace=True, strict=strict)
        try:
            yield from (row for row in reader if any(cell.strip() for cell in row))
        except csv.Error:
            raise TextgenError(
                "{name} has a stray or unclosed quotation mark at or before line {line:,}.",
                name=name, line=reader.line_num,
            ) from None  # fmt: skip

    peeks = {separator: list(itertools.islice(rows(separator), _PEEK)) for separator in "\t;,"}
    separator = max(peeks, key=lambda s: _fit(peeks[s], names))
    peek = peeks[separator]
    width = Counter(map(len, peek[::-1])).most_common(1)[0][0] if peek else 0
    header = _find_header(peek, width, names)
    skip = _count_titles(peek, width) if header is None else header + 1
    columns = [str(i + 1) for i in range(width)] if header is None else [c.strip() for c in peek[header]]

    def read_column(index: int) -> Iterator[str]:
        for row in itertools.islice(rows(separator, strict=True), skip, None):
            if len(columns) == 1:  # nothing to separate, so the separators were the text's own
                yield separator.join(row)
            elif any(cell.strip() for cell in row[len(columns) :]):
                raise TextgenError(
                    "In {name}, the row “{row:.60}” has more cells than the table has columns. "
                    "Put its text in quotation marks.",
                    name=name, row=separator.join(row),
                )  # fmt: skip
            elif index < len(row) and (header is None or row != peek[header]):
                yield row[index]

    return Table(name, columns, peek[skip:], read_column, header is not None)


def _fit(rows: list[list[str]], names: set[str]) -> tuple[bool, float]:
    """How well a separator explains the rows: it shows a known header, or gives a steady width."""
    if not rows:
        return False, 0
    width, count = Counter(map(len, rows[::-1])).most_common(1)[0]
    known = [len(row) for row in rows[:10] if names & {_key(cell) for cell in row}]
    steady = count / len(rows) if width > 1 else 0
    if known:
        return True, steady if max(known) > 1 else 0
    return False, steady if steady > 0.9 or count >= len(rows) - 3 > 0 else 0


def _count_titles(rows: list[list[str]], width: int) -> int:
    """Lines above a table fill only their first cell."""
    filled = [i for i, row in enumerate(rows[:10]) if len(row) >= width and any(map(str.strip, row[1:]))]
    return filled[0] if filled else 0


def _find_header(rows: list[list[str]], width: int, names: set[str]) -> int | None:
    """The row that names a known column, or else a top row of labels unlike the cells below."""
    top = _count_titles(rows, width)
    for i, row in enumerate(rows[: 10 if width == 1 else top + 3]):
        short = all(len(cell) <= 40 and (_is_text(cell) or not cell.strip()) for cell in row)
        if i >= top and short and names & {_key(cell) for cell in row}:
            return i
    labels = [cell.strip() for cell in rows[top]] if len(rows) > top + 1 else []
    if not labels or any(len(label) > 40 or (label and not _is_text(label)) for label in labels):
        return None
    below = _text_lengths(rows[top + 1 :], len(labels))
    unlike = (label and not 0 < mean < 3 * len(label) for label, mean in zip(labels, below, strict=True))
    return top if any(unlike) else None


def from_json(text: str, name: str) -> Table:
    """One JSON value a line, or one array of them."""
    decoder, gap, records = json.JSONDecoder(), re.compile(r"[\s\ufeff]*"), []
    place = len(text) - len(text.lstrip())
    while place < len(text):
        try:
            value, place = decoder.raw_decode(text, place)
        except (ValueError, RecursionError):
            raise TextgenError(
                "{name} is not valid JSON from line {line:,} on.",
                name=name, line=text.count("\n", 0, place) + 1,
            ) from None  # fmt: skip
        for record in value if isinstance(value, list) else [value]:
            fields = record.items() if isinstance(record, dict) else [("text", record)]
            records.append({_key(key): cell for key, cell in fields})
        place = gap.match(text, place).end()  # type: ignore[union-attr]
    columns = list(dict.fromkeys(key for record in records for key in record))[:1000]
    first_rows = [[record.get(column) for column in columns] for record in records[:_PEEK]]
    return Table(name, columns, first_rows, lambda i: (record.get(columns[i]) for record in records))


def from_arrow(path: Path) -> Table:
    import pyarrow
    import pyarrow.parquet

    try:
        with path.open("rb") as file:
            if path.suffix.lower() == ".parquet":
                return from_memory(pyarrow.parquet.read_table(file), path.name)
            return from_memory(pyarrow.ipc.open_stream(file).read_all(), path.name)
    except pyarrow.ArrowException:
        raise TextgenError("{name} is damaged, or is not a Parquet or Arrow file.", name=path.name) from None


def from_memory(table: Any, name: str) -> Table:
    """Wrap a `pyarrow.Table`."""

    def read_column(index: int) -> Iterator[Any]:
        for batch in table.select([index]).to_batches(10_000):
            yield from batch[0].to_pylist()

    first_rows = [list(row.values()) for row in table.slice(0, _PEEK).to_pylist()]
    return Table(name, table.column_names, first_rows, read_column)

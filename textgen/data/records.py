"""Tables of records, such as JSON's. Every path to strings is a column."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from textgen.data.archives import Limit
from textgen.data.tables import Table, is_text, key
from textgen.messages import TextgenError

_MOST_COLUMNS, _LONGEST_PATH = 1000, 200
_OBJECT_SIZE = 10  # bytes charged for each list and object, which take far more memory than text


def cells(value: Any, path: str = "", in_record: bool = True) -> Iterator[tuple[str, str]]:
    """Each text in `value`, with the path to it. Inside a record, a list of lines is one text."""
    if isinstance(value, dict) and not _is_keyed_list(value, in_record):
        for name, inner in value.items():
            yield from cells(inner, f"{path}.{name}"[-_LONGEST_PATH:] if path else name, in_record)
    elif isinstance(value, dict | list):
        items = list(value.values()) if isinstance(value, dict) else value
        lines = [item for item in items if isinstance(item, str)]
        parts = [item.get("text") if isinstance(item, dict) else item for item in items]
        is_mixed = len(lines) < len(items) and (lines or path.endswith(".text"))
        if in_record and is_mixed and all(isinstance(part, str) for part in parts):
            yield path, "".join(parts)  # type: ignore[arg-type]  # a message with bold words or links
            return
        if in_record and lines and isinstance(value, list):
            yield path, "\n".join(line.removesuffix("\n") for line in lines)
        else:
            yield from ((path, line) for line in lines)
        for item in items:
            if isinstance(item, dict | list):
                yield from cells(item, path)
    elif isinstance(value, str | int | float) and not isinstance(value, bool) and value == value:  # not NaN
        yield path, str(value)


def _is_keyed_list(fields: dict[str, Any], in_record: bool) -> bool:
    """Whether an object's keys are data, such as row numbers, ids or titles, and not field names."""
    ids = sum(not is_text(name) and sum(map(str.isdigit, name)) >= min(3, len(name)) for name in fields)
    if 3 * ids >= 2 * len(fields):
        return True
    if in_record:
        return False
    shapes = {frozenset(value) if isinstance(value, dict) else type(value) for value in fields.values()}
    first = next(iter(fields.values()))
    are_records = isinstance(first, dict) and not _is_keyed_list(first, True)
    return len(shapes) == 1 and len(fields) >= (3 if are_records else 20)


def by_column(found: Iterable[tuple[str, str]]) -> dict[str, list[str]]:
    """The cells by column. Paths that differ only in letter case are one column."""
    columns: dict[str, list[str]] = {}
    spelt: dict[str, str] = {}
    first: dict[str, str] = {}
    for path, text in found:
        if path not in spelt and len(spelt) < _MOST_COLUMNS:
            spelt[path] = first.setdefault(key(path or "text"), path or "text")
        if path in spelt:
            columns.setdefault(spelt[path], []).append(text)
    return columns


def from_json(text: str, name: str, one_a_line: bool, limit: Limit) -> Table:
    """One JSON value, or one after another."""
    limit.check(_OBJECT_SIZE * (text.count("{") + text.count("[")))
    decoder, gap = json.JSONDecoder(strict=False), re.compile(r"[\s\ufeff]*")

    def found() -> Iterator[tuple[str, str]]:
        start = place = len(text) - len(text.lstrip())
        try:
            while place < len(text):
                value, end = decoder.raw_decode(text, place)
                end = gap.match(text, end).end()  # type: ignore[union-attr]
                yield from cells(value, in_record=one_a_line or (place, end) != (start, len(text)))
                place = end
        except (ValueError, RecursionError) as error:
            at = min(getattr(error, "pos", place), len(text.rstrip()))
            raise TextgenError(
                "{name} is not valid JSON from line {line:,} on.", name=name, line=text.count("\n", 0, at) + 1
            ) from None

    columns = by_column(found())
    texts = list(columns.values())
    return Table(name, list(columns), texts, texts.__getitem__)

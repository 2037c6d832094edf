"""Tables of rows and cells, from CSV files and Excel workbooks: find the separator and the header."""

import csv
import io
import itertools
import re
import warnings
import zipfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from textgen.data.archives import File, Limit, check_zipped
from textgen.data.tables import NUMBER, PEEK, TEXT_NAMES, Table, is_text, key
from textgen.messages import TextgenError

Rows = list[list[str]]
_NO_SEPARATOR = "\0"  # for a table of one column
_TOP = 30  # rows among which the header is looked for
_LONGEST_LABEL = 40  # characters, as a rule
_MOST_COLUMNS = 2000
_COMMON_LABELS = {"id", "name", "names", "word", "title", "label", "author", "姓名", "名字", "标题", "作者"}


def from_csv(text: str, name: str, wanted: str) -> Table:
    csv.field_size_limit(2**31 - 1)
    text = re.sub(r"\A\"?sep=.\"?\n", "", text)  # Excel's hint

    def rows(text: str, separator: str, quoted: bool = True, strict: bool = False) -> Iterator[list[str]]:
        lines = (line[0] for line in re.finditer(".*\n|.+", text))
        quoting: Any = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
        reader = csv.reader(lines, delimiter=separator, quoting=quoting, skipinitialspace=True, strict=strict)
        try:
            yield from filter(_is_filled, reader)
        except csv.Error:
            raise TextgenError(
                "{name} has a stray or unclosed quotation mark at or before line {line:,}.",
                name=name, line=reader.line_num,
            ) from None  # fmt: skip

    def fit(separator: str) -> tuple[bool, float]:
        return _fit(list(itertools.islice(rows(text[:5_000_000], separator), PEEK)), wanted)

    separator = max(_NO_SEPARATOR + "\t;,|", key=fit)
    if separator == "," and _are_sentences(list(itertools.islice(rows(text, ","), PEEK)), text, wanted):
        separator = _NO_SEPARATOR
    quoted = True
    # Such files are often written with no quoting, and then a quotation mark is part of the text.
    if separator == "\t" or (separator == _NO_SEPARATOR and 10 * text.count('\n"') < text.count("\n")):
        try:
            sum(1 for _ in rows(text, separator, strict=True))
        except TextgenError:
            quoted = False
    return _table(lambda: rows(text, separator, quoted, strict=True), name, wanted, ragged=False)


def from_excel(file: File, wanted: str, limit: Limit) -> Table:
    """The sheet that holds the most, among those with the `wanted` column."""
    try:
        sheets = _read_sheets(file, Limit(limit.most))
    except TextgenError:
        raise
    except Exception:  # openpyxl raises many kinds, with no common base
        raise TextgenError("{name} is damaged, or is not an Excel workbook.", name=file.name) from None
    tables = [
        _table(rows.__iter__, f"{file.name} [{title}]" if len(sheets) > 1 else file.name, wanted, ragged=True)
        for title, rows in sorted(sheets.items(), key=lambda sheet: -sum(map(len, map("".join, sheet[1]))))
    ]
    if not tables:
        raise TextgenError("{name} is empty.", name=file.name)
    return next((table for table in tables if wanted and table.is_plainly_text(wanted)), tables[0])


def _read_sheets(file: File, limit: Limit) -> dict[str, Rows]:
    """openpyxl gives a row at a time, so a small file that stands for a vast sheet is stopped."""
    import openpyxl
    from openpyxl.utils.escape import unescape

    unpacked = Limit(limit.most)
    for entry in zipfile.ZipFile(io.BytesIO(file.data)).infolist():
        check_zipped(entry, unpacked)
        unpacked.spend(entry.file_size)
    sheets: dict[str, Rows] = {}
    with warnings.catch_warnings(action="ignore"):  # about styles and the like
        book = openpyxl.load_workbook(io.BytesIO(file.data), read_only=True, data_only=True)
        for sheet in (sheet for sheet in book.worksheets if sheet.sheet_state == "visible"):
            sheet.reset_dimensions()  # programs often state them wrongly
            for cells in sheet.values:
                row = ["" if cell is None else str(cell) for cell in cells]
                limit.spend(1 + 4 * len(row) + sum(map(len, row)))
                if _is_filled(row):
                    sheets.setdefault(sheet.title, []).append([unescape(cell) for cell in row])
    return sheets


def _table(rows: Callable[[], Iterable[list[str]]], name: str, wanted: str, ragged: bool) -> Table:
    """Only a `ragged` table may have cells beyond its header: elsewhere they mean lost quoting."""
    peek = [row[:_MOST_COLUMNS] for row in itertools.islice(rows(), PEEK)]
    width = _usual_width(peek)[0]
    header = _find_header(peek, width, wanted)
    skip = _count_titles(peek, width) if header is None else header + 1
    labels = [] if header is None else peek[header]
    numbers = [str(i + 1) for i in range(len(labels) or width)]
    columns = [label.strip() or number for label, number in zip(labels or numbers, numbers, strict=True)]

    def read_column(index: int) -> Iterator[str]:
        for row in itertools.islice(rows(), skip, None):
            if not ragged and _is_filled(row[len(columns) :]):
                raise TextgenError(
                    "In {name}, the row “{row:.60}” has more cells than the table has columns. "
                    "Put its text in quotation marks.",
                    name=name, row=",".join(row),
                )  # fmt: skip
            if index < len(row) and row != labels:  # joined files repeat the header
                yield row[index]

    samples = [_column(peek[skip:], i) for i in range(len(columns))]
    return Table(name, columns, samples, read_column, header is not None)


def _is_filled(row: list[str]) -> bool:
    return any(map(str.strip, row))


def _column(rows: Rows, index: int) -> list[str]:
    return [row[index].strip() for row in rows if index < len(row)]


def _usual_width(rows: Rows) -> tuple[int, int]:
    """The commonest number of cells, and how many rows have it."""
    return Counter(map(len, rows[::-1])).most_common(1)[0] if rows else (0, 0)


def _count_titles(rows: Rows, width: int) -> int:
    """Lines above a table fill only one cell, or are narrower than it."""
    for i, row in enumerate(rows[:_TOP]):
        if len(row) >= width and (_is_filled(row[1:]) or width == 1):
            return i
    return 0


def _row_naming(rows: Rows, wanted: str) -> int | None:
    """The first row to name the `wanted` column or, failing that, a usual column of text."""
    width = _usual_width(rows)[0]
    top = _count_titles(rows, width)
    # A title may be just such a word, so the rows from the top of the table come first.
    order = [*range(top, min(len(rows), _TOP)), *range(top)]
    if wanted and not (wanted.isdecimal() and len(wanted) < 4):
        for i in order:
            if key(wanted) in map(key, rows[i]):
                return i
    for i in order:
        labels = all(len(cell) <= _LONGEST_LABEL and not cell.isdigit() for cell in rows[i])
        if (i == top or labels and i < top + (10 if width == 1 else 3)) and {*map(key, rows[i])} & {
            *TEXT_NAMES
        }:
            return i
    return None


def _fit(rows: Rows, wanted: str) -> tuple[bool, float]:
    """How well a separator explains the rows: it shows a known header, or gives a steady width."""
    width, count = _usual_width(rows)
    below = len(rows) - _count_titles(rows, width)
    steady = count / below if width > 1 else 0
    if (header := _row_naming(rows, wanted)) is not None:
        return True, 1 + steady if len(rows[header]) > 1 else 0
    is_table = count > len(rows) / 3 and (steady > 0.9 or count >= below - 1 > 2)
    return False, steady if is_table else 0


def _are_sentences(rows: Rows, text: str, wanted: str) -> bool:
    """Whether what looks like a table is only lines that each happen to hold a comma."""
    firsts = _column(rows, 0)
    return (
        not re.search(r",\S|^\"", text[:10_000], re.MULTILINE)
        and all(map(is_text, firsts))
        and len(set(firsts)) > 0.9 * len(firsts)
        and not wanted
        and _find_header(rows, _usual_width(rows)[0], wanted) is None
    )


def _find_header(rows: Rows, width: int, wanted: str) -> int | None:
    """The row that names a known column, or else a top row of labels unlike the cells below."""
    if (named := _row_naming(rows, wanted)) is not None:
        return named
    top = _count_titles(rows, width)
    if len(rows) < top + 2:
        return None
    # A row with gaps may only name groups of columns, above the real header.
    if (
        not all(rows[top][1:])
        and all(rows[top + 1])
        and _is_header(rows[top + 1], rows[top + 2 :], sure=True)
    ):
        return top + 1
    return top if _is_header(rows[top], rows[top + 1 :]) else None


def _is_header(row: list[str], rest: Rows, sure: bool = False) -> bool:
    """A word above numbers is a sure sign. A short or usual label above text is a weaker one."""
    short, unlike = max(map(len, row)) <= _LONGEST_LABEL, False
    for i, label in enumerate(map(str.strip, row)):
        below = [cell for cell in _column(rest, i) if cell]
        if not label or not below:
            continue
        if 2 * sum(map(is_text, below)) < len(below):  # numbers, dates or ids
            if NUMBER.fullmatch(label):
                return False
            unlike |= is_text(label) or all(map(NUMBER.fullmatch, below))
        elif label in below and row not in rest:  # a value, such as a class
            return False
        elif short and not sure:
            unlike |= "_" in label and " " not in label and not any("_" in cell for cell in below)
            unlike |= key(label) in _COMMON_LABELS or sum(map(len, below)) > 3 * len(label) * len(below)
    return unlike

"""Read the files that people have. The page, the command line and the API all come through here."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath

from textgen.data import archives, arrow, records, sheets
from textgen.data.archives import MOST_BYTES, File, Limit
from textgen.data.decoding import NotText, Source, decode, uniform
from textgen.data.decoding import read_text as read_text
from textgen.data.splits import split_of
from textgen.data.tables import AmbiguousColumn, Table
from textgen.data.tokenizer import END, as_documents, lines_as_documents
from textgen.messages import Message, TextgenError
from textgen.settings import Reading

_CSV, _JSON = (".csv", ".tsv"), (".json", ".jsonl", ".ndjson")
_ARROW = (".parquet", ".arrow", ".feather")
_TABLES = (*_CSV, *_JSON, *_ARROW, ".xlsx")
SUFFIXES = (".txt", ".md", *_TABLES, *archives.SUFFIXES)  # any other file is read as text too
_ABOUT_THE_DATA = re.compile(r"(read_?me|licen[cs]e|copying|citation)([-_.]\w+){0,2}", re.IGNORECASE)


def read_lines(path: Path, encoding: str = "") -> list[str]:
    """A file's non-empty lines, or a table's rows."""
    if not (lines := read_files([path], Reading(lines=True, encoding=encoding)).rows()):
        raise TextgenError("{name} is empty.", name=path.name)
    return lines


def read_files(
    paths: Sequence[Path], reading: Reading, most: int = MOST_BYTES, txt_as_table: bool = True
) -> Source:
    """Read files, folders and archives as one text, of `most` bytes at most."""
    return Reader(reading, most, txt_as_table).whole(paths)


class Reader:
    """Reads files under one size limit. With `txt_as_table`, a named column makes any file a table."""

    def __init__(self, reading: Reading, most: int = MOST_BYTES, txt_as_table: bool = True) -> None:
        self.lines, self.column = bool(reading.lines), reading.column or ""
        self.encoding, self.txt_as_table = reading.encoding or "", txt_as_table
        # A table's text can be far longer than its file, so each has a limit of its own.
        self.bytes, self.text = Limit(most), Limit(most)

    def whole(self, paths: Sequence[Path]) -> Source:
        return self._together([file for path in paths for file in archives.files_in(path, self.bytes)])

    def by_split(self, paths: Sequence[Path]) -> dict[str, Source]:
        """Files and folders named train, valid and test are those splits. Otherwise all is training text."""
        files = [file for path in paths for file in archives.files_in(path, self.bytes)]
        groups: dict[str, list[File]] = {}
        for file in files:
            inside = PurePosixPath(*file.path.parts[1:])  # a lone folder's own name says nothing
            groups.setdefault(split_of(file.path if len(paths) > 1 else inside), []).append(file)
        others = groups.pop("", [])
        # Among five hundred songs, one may well be called "last_train" and another "acid_test".
        by_chance = 2 * len(others) > len(files) and 2 * _size(others) > _size(files)
        if "train" not in groups or len(groups) == 1 or by_chance:
            return {"train": self._together(files)}
        sources = {split: self._together(group) for split, group in groups.items()}
        sources["train"].notes += _left_out(others)
        return sources

    def _together(self, files: Sequence[File]) -> Source:
        """Join files, but for those that only come with the text: a README, pictures, an index."""
        as_csv = bool(self.column) and self.txt_as_table and not any(f.suffix in _TABLES for f in files)
        read: dict[File, Source] = {}
        doubtful: dict[File, Source | AmbiguousColumn] = {}  # tables with no column named for text
        refusals: list[NotText] = []
        for file in [file for file in files if not _ABOUT_THE_DATA.fullmatch(file.name)] or files:
            try:
                table, source = self._open(file, as_csv)
                if table is None:
                    self.text.spend(len(file.data))
                    read[file] = source
                elif table.is_plainly_text(self.column):
                    read[file] = self.table(table, source)
                else:
                    doubtful[file] = self.table(table, source)
            except AmbiguousColumn as question:
                doubtful[file] = question.with_traceback(None)
            except NotText as refusal:
                refusals.append(refusal.with_traceback(None))
        held = sum(len(s.text if isinstance(s, Source) else file.data) for file, s in doubtful.items())
        has_column = self.column and any(source.table for source in read.values())
        if not has_column and held >= sum(len(source.text) for source in read.values()):
            for file, outcome in doubtful.items():  # they are the text after all
                if isinstance(outcome, AmbiguousColumn):
                    raise outcome
                read[file] = outcome
        if not read:
            raise refusals[0]
        source = join([read[file] for file in files if file in read])
        source.notes += _left_out(file for file in files if file not in read)
        return source

    def _open(self, file: File, as_csv: bool) -> tuple[Table | None, Source]:
        """The file's table, if it is one, and its text as decoded."""
        if file.suffix in _ARROW:
            return arrow.from_arrow(file, Limit(self.text.most)), Source("")
        if file.suffix == ".xlsx":
            return sheets.from_excel(file, self.column, Limit(self.text.most)), Source("")
        source = decode(file, self.encoding)
        if file.suffix in _TABLES and not source.text:
            raise NotText("{name} is empty.", name=file.name)
        if file.suffix in _JSON:
            one_a_line = file.suffix != ".json"
            return records.from_json(source.text, file.name, one_a_line, Limit(self.text.most)), source
        if file.suffix in _CSV or as_csv:
            return sheets.from_csv(source.text, file.name, self.column), source
        if self.lines:
            source.text, source.documents = lines_as_documents(source.text), True
        return None, source

    def table(self, table: Table, decoded: Source | None = None) -> Source:
        """One document for each cell of the table's column of text."""
        index, decoded = table.choose(self.column), decoded or Source("")

        def document(cell: str) -> str:
            # JSON can spell a NUL, and half of an emoji.
            data = cell.replace(END, "").encode(errors="ignore")
            self.text.spend(len(data))
            return uniform(data.decode())

        text = as_documents(map(document, table.read_column(index)))
        return Source(text, True, decoded.encoding, [*decoded.notes, table.note(index)], table=True)


def _size(files: Iterable[File]) -> int:
    return sum(len(file.data) for file in files)


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:4]) + ", …" * (len(names) > 4)


def _left_out(files: Iterable[File]) -> list[Message]:
    names = [file.name for file in files]
    return [Message("Left out, as not part of the text: {name}.", name=_some(names))] if names else []


def join(sources: Sequence[Source]) -> Source:
    """One text. If any source holds documents, each other source is one document."""
    documents = any(source.documents for source in sources)
    if documents:
        texts = [s.text if s.documents else as_documents([s.text]) for s in sources]
    else:
        texts = [s.text + "\n" * (not s.text.endswith("\n")) for s in sources[:-1] if s.text]
        texts.append(sources[-1].text)
    encodings = ", ".join(dict.fromkeys(source.encoding for source in sources))
    notes = merged(note for source in sources for note in source.notes)
    return Source("".join(texts), documents, encodings, notes, any(source.table for source in sources))


def merged(notes: Iterable[Message]) -> list[Message]:
    """Notes that say the same of many files become one."""
    alike: dict[str, list[Message]] = {}
    for note in notes:
        alike.setdefault(str(Message(note.template, **note.values | {"name": ""})), []).append(note)
    return [
        Message(same[0].template, **same[0].values | {"name": _some([str(n.values["name"]) for n in same])})
        for same in alike.values()
    ]

"""Read the files that people have. The page, the command line and the API all come through here."""

import codecs
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from textgen.data import tables
from textgen.data.tokenizer import END, as_documents, lines_as_documents, pieces
from textgen.messages import Message, TextgenError
from textgen.settings import Reading

MOST_BYTES = 1_000_000_000


@dataclass
class Source:
    """Text as it was read. If it holds `documents`, each is closed by END."""

    text: str
    documents: bool = False
    encoding: str = "utf-8"
    notes: list[Message] = field(default_factory=list)


def read_text(text: str, lines: bool) -> Source:
    """Typed or decoded text, with its line ends and accents made uniform."""
    if END in text:
        raise TextgenError("The text holds NUL characters, so it is not plain text. Check its encoding.")
    try:
        text.encode()
    except UnicodeEncodeError:
        raise TextgenError("The text holds bytes that are not characters. Type it again.") from None
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    # A letter and its accent become one character, however they were saved.
    text = "".join(unicodedata.normalize("NFC", piece) for piece in pieces(text))
    return Source(lines_as_documents(text) if lines else text, lines)


def read_files(paths: Sequence[Path], reading: Reading) -> Source:
    """Read files and folders as one text. If any is a table, each other file is one document."""
    try:
        files = [file for path in paths for file in _expand(path)]
        if (size := sum(file.stat().st_size for file in files)) > MOST_BYTES:
            raise TextgenError(
                "The files hold {size:,} MB; the limit is {limit:,} MB. Use a part of them.",
                size=size // 10**6, limit=MOST_BYTES // 10**6,
            )  # fmt: skip
        return join([_read_file(file, reading) for file in files])
    except OSError as error:
        raise TextgenError(
            "Could not read {name}: {reason}.", name=error.filename, reason=error.strerror
        ) from error


def join(sources: Sequence[Source]) -> Source:
    documents = any(source.documents for source in sources)
    if documents:
        texts = [s.text if s.documents else as_documents([s.text]) for s in sources]
    else:
        texts = [s.text + "\n" * (not s.text.endswith("\n")) for s in sources[:-1] if s.text]
        texts.append(sources[-1].text)
    encodings = ", ".join(dict.fromkeys(source.encoding for source in sources))
    return Source("".join(texts), documents, encodings, [n for s in sources for n in s.notes])


def saved_splits(path: Path) -> dict[str, Path]:
    """The parts of a folder that `DatasetDict.save_to_disk` wrote; empty for anything else."""
    if not (path / "dataset_dict.json").is_file():
        return {}
    return tables.by_split({part.name: part for part in sorted(path.iterdir()) if part.is_dir()})


def _expand(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    if (path / "dataset_info.json").is_file():
        files = sorted(path.glob("data-*.arrow"))
    else:
        inside = sorted(child for child in path.iterdir() if not _is_clutter(child.name))
        files = [f for child in inside if child.is_file() or any(child.iterdir()) for f in _expand(child)]
    if not files:
        raise TextgenError("The folder {name} holds no files.", name=path.name)
    return files


def _is_clutter(name: str) -> bool:
    return name.startswith(".") or name.lower() in ("thumbs.db", "desktop.ini", "__macosx", "__pycache__")


def _read_file(path: Path, reading: Reading) -> Source:
    suffix, encoding = path.suffix.lower(), "utf-8"
    if suffix in (".parquet", ".arrow"):
        table = tables.from_arrow(path)
    else:
        text, encoding = decode(path, reading.encoding or "")
        if suffix in (".jsonl", ".ndjson", ".json"):
            table = tables.from_json(read_text(text, lines=False).text, path.name)
        elif suffix in (".csv", ".tsv") or reading.column:
            table = tables.from_csv(read_text(text, lines=False).text, path.name, reading.column or "")
        else:
            return Source(read_text(text, bool(reading.lines)).text, bool(reading.lines), encoding)
    return read_table(table, reading, encoding)


def read_table(table: tables.Table, reading: Reading, encoding: str = "utf-8") -> Source:
    cells, note = table.text_column(reading.column or "")
    text = as_documents(read_text(cell, lines=False).text for cell in cells)
    return Source(text, True, encoding, [note])


def decode(path: Path, encoding: str = "") -> tuple[str, str]:
    """A file's text and the name of its encoding. Every byte is decoded, or the file is refused."""
    import chardet

    data = path.read_bytes()
    if not encoding:
        found = chardet.detect(data, max_bytes=max(1, len(data)), prefer_superset=False, compat_names=False)
        if found["encoding"] is None:
            raise TextgenError(
                "{name} is not a text file (it looks like {kind}). Save its text as .txt or .csv.",
                name=path.name, kind=found["mime_type"],
            )  # fmt: skip
        encoding = found["encoding"]
    try:
        return data.decode(encoding), codecs.lookup(encoding).name
    except LookupError:
        raise TextgenError(
            "There is no encoding {encoding!r:.40}. Try utf-8, gbk, big5, cp932 or cp1252.",
            encoding=encoding,
        ) from None
    except UnicodeError as error:
        raise TextgenError(
            "{name} is not in {encoding}: byte {place:,} does not fit. Name the right encoding.",
            name=path.name, encoding=encoding, place=getattr(error, "start", 0),
        ) from None  # fmt: skip


def read_lines(path: Path, encoding: str = "") -> list[str]:
    """A file's non-empty lines, or a table's rows."""
    if not (lines := read_files([path], Reading(lines=True, encoding=encoding)).text.split(END)[:-1]):
        raise TextgenError("{name} is empty.", name=path.name)
    return lines

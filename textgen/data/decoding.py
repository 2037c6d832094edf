"""From bytes or typing to uniform text."""

import codecs
import unicodedata
from dataclasses import dataclass, field

from textgen.data.archives import File
from textgen.data.tokenizer import END, lines_as_documents, pieces
from textgen.messages import Message, TextgenError

_LEAST_CONFIDENCE = 0.045  # chardet's guesses below this are wrong more often than right
_STRAY_BYTES, _STRAY_SHARE = 3, 0.001  # a named encoding may fail on this many bytes, and this share


class NotText(TextgenError):
    """A picture, say, or a table of numbers. Among other files it is passed over."""


@dataclass
class Source:
    """Text as it was read. If it holds `documents`, each is closed by END."""

    text: str
    documents: bool = False
    encoding: str = "utf-8"
    notes: list[Message] = field(default_factory=list)
    table: bool = False

    def rows(self) -> list[str]:
        """A table's rows, or a text's non-empty lines."""
        return (self.text if self.documents else lines_as_documents(self.text)).split(END)[:-1]


def read_text(text: str, lines: bool) -> Source:
    """Typed or decoded text, with its line ends and accents made uniform."""
    if not isinstance(text, str):
        raise TextgenError("{name} must be text, not {value!r:.40}.", name="text", value=text)
    if END in text:
        raise TextgenError("The text holds NUL characters, so it is not plain text. Check its encoding.")
    try:
        text.encode()
    except UnicodeEncodeError:
        raise TextgenError("The text holds bytes that are not characters. Type it again.") from None
    text = uniform(text.removeprefix("\ufeff"))
    return Source(lines_as_documents(text) if lines else text, lines)


def uniform(text: str) -> str:
    """One kind of line end. A letter and its accent become one character, however they were saved."""
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    return "".join(unicodedata.normalize("NFC", piece) for piece in pieces(text))


def decode(file: File, encoding: str = "") -> Source:
    """A file's text. Only under a named `encoding` may a few bytes fail to fit."""
    named = bool(encoding)
    encoding = encoding or _detect(file)
    try:
        text = file.data.decode(encoding, "replace")
        strays = "\ufffd" in text and len(text) - len(file.data.decode(encoding, "ignore"))
    except (LookupError, ValueError):
        raise TextgenError(
            "There is no encoding {encoding!r:.40}. Try utf-8, gbk, big5, cp932 or cp1252.",
            encoding=encoding,
        ) from None
    if strays and not named:
        raise _unclear(file)
    if strays > min(_STRAY_BYTES + _STRAY_SHARE * len(file.data), len(text) / 5):
        raise TextgenError(
            "{name} is not in {encoding}: {share:.1%} of it does not fit. Name the right encoding.",
            name=file.name, encoding=encoding, share=strays / len(text),
        )  # fmt: skip
    source = read_text(text, lines=False)
    source.encoding = "ascii" if text.isascii() and encoding == "cp1252" else codecs.lookup(encoding).name
    if strays:
        source.notes.append(
            Message(
                "{name}: bytes that do not fit {encoding} became � (places: {count:,}).",
                name=file.name, encoding=encoding, count=strays,
            )
        )  # fmt: skip
    return source


def _detect(file: File) -> str:
    import chardet

    found = chardet.detect(
        file.data, max_bytes=max(1, len(file.data)), encoding_era=chardet.EncodingEra.MODERN_WEB,
        prefer_superset=True, compat_names=False,
    )  # fmt: skip
    if found["encoding"] is None:
        raise NotText(
            "{name} is not a text file (it looks like {kind}). Save its text as .txt or .csv.",
            name=file.name, kind=found["mime_type"],
        )  # fmt: skip
    if found["confidence"] < _LEAST_CONFIDENCE or (
        found["encoding"][:3] != "utf" and _nearly_utf8(file.data)
    ):
        raise _unclear(file)
    return found["encoding"]


def _nearly_utf8(data: bytes) -> bool:
    """One stray byte makes chardet sure that French in UTF-8 is Windows-1252, with Ã© for each é."""
    fitting = data.decode(errors="ignore")
    accents = len(fitting) - len(fitting.encode("ascii", "ignore"))
    return 0 < len(data) - len(fitting.encode()) <= accents


def _unclear(file: File) -> TextgenError:
    return TextgenError(
        "The encoding of {name} is unclear; it may hold a few stray bytes. "
        "Set the encoding, such as utf-8, gbk or cp1252.",
        name=file.name,
    )

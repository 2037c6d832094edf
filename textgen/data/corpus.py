"""A corpus: whatever the user named, read, split and turned into ids."""

import hashlib
import itertools
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TypedDict

import numpy as np
from numpy.typing import NDArray

from textgen.data import download, files, splits, subwords
from textgen.data.archives import MOST_BYTES, Limit, files_in
from textgen.data.decoding import Source, decode, read_text
from textgen.data.named import NAMED, Named, built_in_text
from textgen.data.tokenizer import CJK, END, Tokenizer
from textgen.data.vocabulary import EOS, MARKERS, UNK, Ids, Tally, Vocabulary, count_ids
from textgen.messages import Message, TextgenError
from textgen.settings import Choices, Reading, resolve
from textgen.storage import write_atomically


@dataclass(frozen=True)
class Text:
    """Pasted text, as opposed to the name of a corpus or a file."""

    text: str


Place = str | Path | Text
_DEFAULTS: Choices = {
    "tokens": "char", "lines": False, "running_text": False, "lower": False, "clean": False,
    "column": "", "encoding": "",
}  # fmt: skip
_SUBWORDS, _OTHER_TOKENS = 8000, 20_000  # the vocabulary cap, unless one is given


class Token(TypedDict):
    id: int
    token: str


class CountedToken(Token):
    count: int


class Summary(TypedDict):
    """What the corpus view shows."""

    name: str
    encoding: str
    tokenizer: str
    documents: int
    characters: int
    tokens: int
    splits: dict[str, int]
    vocabulary: int
    unknown_rate: dict[str, float]
    top: list[CountedToken]
    inputs: list[Token]
    targets: list[Token]
    preview: str
    notes: list[str]


class TextSize(TypedDict):
    """What it takes to turn a text's loss per token into bits per character."""

    tokens: int
    characters: int
    unknown_bytes: int


@dataclass
class Corpus:
    name: str
    tokenizer: Tokenizer
    vocabulary: Vocabulary
    train: Ids
    held_out: dict[str, Ids]  # "valid" chooses the best weights; "test" is only ever reported
    characters: int = 0
    encoding: str = "utf-8"
    preview: str = ""
    notes: list[Message] = field(default_factory=list)
    shuffled: bool = False  # the documents are independent, and are not in the order they came in
    reading: Reading = field(default_factory=Reading)  # the values that were really used
    valid_text: TextSize | None = None

    @cached_property
    def counts(self) -> NDArray[np.int64]:
        return count_ids([self.train], len(self.vocabulary))

    @cached_property
    def fingerprint(self) -> str:
        digest = hashlib.sha256(END.join(self.vocabulary.tokens).encode())
        digest.update(self.train.data)
        return digest.hexdigest()[:16]

    def summary(self) -> Summary:
        parts, tokens = {"train": self.train, **self.held_out}, self.vocabulary.tokens
        top = 4 + np.argsort(-self.counts[4:], kind="stable")[:10]
        row = [Token(id=i, token=tokens[i]) for i in self.train[:13].tolist()]
        return {
            "name": self.name,
            "encoding": self.encoding,
            "tokenizer": self.tokenizer.kind,
            "documents": max(1, sum(int(np.count_nonzero(ids == EOS)) for ids in parts.values())),
            "characters": self.characters,
            "tokens": sum(map(len, parts.values())),
            "splits": {split: len(ids) for split, ids in parts.items()},
            "vocabulary": len(tokens),
            "unknown_rate": {split: float(np.mean(ids == UNK)) for split, ids in parts.items()},
            "top": [{"id": i, "token": tokens[i], "count": int(self.counts[i])} for i in top.tolist()],
            "inputs": row[:-1],
            "targets": row[1:],
            "preview": self.preview,
            "notes": [str(note) for note in self.notes],
        }


def load_corpus(
    places: Place | Sequence[Place],
    choices: Choices | None = None,
    *,
    valid: str | Path | None = None,
    test: str | Path | None = None,
    vocab_file: str | Path | None = None,
    like: tuple[Tokenizer, Vocabulary] | None = None,
    progress: download.Progress | None = None,
    most: int = MOST_BYTES,
    txt_as_table: bool = True,
) -> Corpus:
    """Read names, files, folders or `Text`. `like` imposes an existing model's tokens.

    `most` limits the user's own text, in bytes. With `txt_as_table`, a column makes any file a table.
    """
    places = [places] if isinstance(places, Place) else list(places)
    if not places:
        raise TextgenError("There is no text to train on. Choose a corpus, paste text or give a file.")
    named = NAMED.get(places[0]) if len(places) == 1 and isinstance(places[0], str) else None
    reading = _reading(resolve(choices or {}), named, like[0] if like else None)

    reader = files.Reader(reading, most, txt_as_table)
    sources = _read(places, reading, reader, progress)
    for split, path in (("valid", valid), ("test", test)):
        if path is not None:
            sources[split] = reader.whole([Path(path).expanduser()])
    first = sources["train"]
    notes = files.merged(note for source in sources.values() for note in source.notes)
    encoding, preview = first.encoding, first.text[:200].replace(END, "\n")
    characters = sum(len(s.text) - s.text.count(END) for s in sources.values())
    fresh = Tokenizer.new(str(reading.tokens), bool(reading.lower), bool(reading.clean), first.documents)
    tokenizer = like[0] if like else fresh
    del first
    texts = {split: tokenizer.prepare(sources.pop(split).text) for split in list(sources)}
    for split, text in texts.items():
        _check(text, split, tokenizer)

    if "valid" not in texts:
        if named and named.tail:
            texts["train"], texts["valid"] = splits.hold_out_tail(texts["train"], named.tail)
        else:
            texts["train"], texts["valid"] = splits.hold_out(texts["train"], tokenizer)
    if not texts["valid"]:
        notes.append(Message("Under 2,000 tokens: nothing is held out, so there is no held-out figure."))
    if places == ["tang-poems"]:
        notes.append(Message("About 4% of the held-out lines also occur in the training part."))

    if tokenizer.kind == "subword" and not like:
        tokenizer = _learn_subwords(tokenizer, texts["train"], reading, vocab_file)
    tally = Tally(texts.pop("train"), tokenizer)
    vocabulary = like[1] if like else _vocabulary(tally, reading, vocab_file, notes, most)
    train = _long_documents(tally.ids(vocabulary), reading.min_document)
    if len(train) < 2 or not np.any(train > EOS):
        raise TextgenError("The text has fewer than two known tokens. Give more text.")
    if (unknown := float(np.mean(train == UNK))) > 0.1:
        notes.append(Message("{share:.0%} of the training tokens are outside the vocabulary.", share=unknown))
    held_out, valid_text = {}, None
    for split in filter(texts.get, ("valid", "test")):
        tally = Tally(texts[split], tokenizer)
        held_out[split] = tally.ids(vocabulary)
        if split == "valid":
            valid_text = TextSize(
                tokens=len(held_out[split]),
                characters=tokenizer.characters(texts[split]),
                unknown_bytes=tally.unknown_bytes(vocabulary),
            )
    name = ", ".join("text" if isinstance(p, Text) else Path(p).name for p in places[:3])
    if shuffled := tokenizer.documents and not reading.running_text:
        # Files are often sorted, by label or by alphabet, and a model would learn that order.
        train = splits.shuffle_documents(train)
        held_out = {split: splits.shuffle_documents(ids) for split, ids in held_out.items()}
    return Corpus(
        name, tokenizer, vocabulary, train, held_out, characters, encoding, preview, notes,
        shuffled, reading, valid_text,
    )  # fmt: skip


def _reading(choices: Choices, named: Named | None, like: Tokenizer | None) -> Reading:
    """The user's choices, laid over the corpus's own habits and the defaults."""
    habits = dict(named.reading) if named else {}
    if choices.get("order") == "unshuffled":
        habits["running_text"] = True
    if like and like.documents:
        habits["lines"] = True
    values = {**_DEFAULTS, **habits, **choices}
    if like:
        values |= {"tokens": like.kind, "lower": like.lower, "clean": like.clean}
    if values["tokens"] == "subword":
        values["vocab_size"] = choices.get("vocab_size", _SUBWORDS)
    return Reading.pick({"vocab_size": _OTHER_TOKENS, **values})


def _learn_subwords(tokenizer: Tokenizer, text: str, reading: Reading, file: str | Path | None) -> Tokenizer:
    if file:
        raise TextgenError(
            "A vocabulary file cannot hold subword tokens. To use a model's tokens again, start from it."
        )
    taken = len(MARKERS) + len(subwords.BYTES)
    if (room := (reading.vocab_size or 200_000) - taken) < 1:
        raise TextgenError(
            "Subword tokens need a vocabulary cap above {taken}: the markers and the bytes take that many.",
            taken=taken,
        )
    return tokenizer.learn(text, room, reading.min_count)


def _read(
    places: Sequence[Place], reading: Reading, reader: files.Reader, progress: download.Progress | None
) -> dict[str, Source]:
    """Each split's text. Files that are given together are read together, like a folder's."""
    found: list[dict[str, Source]] = []
    for are_paths, group in itertools.groupby(map(_as_path, places), lambda place: isinstance(place, Path)):
        if are_paths:
            found.append(reader.by_split([Path(str(place)) for place in group]))
        else:
            found += [_read_other(place, reading, reader, progress) for place in group]
    return {
        split: files.join(parts)
        for split in ("train", "valid", "test")
        if (parts := [each[split] for each in found if split in each])
    }


def _as_path(place: Place) -> Place:
    """A `Path` for a file or folder. Pasted text and the names of corpora stay as they are."""
    if isinstance(place, Text) or (isinstance(place, str) and (place in NAMED or place.startswith("hf:"))):
        return place
    if not os.path.exists(path := os.path.expanduser(place)):
        raise TextgenError(
            "There is no file or corpus {name}. The named corpora are: {names}.",
            name=place, names=", ".join(NAMED),
        )  # fmt: skip
    return Path(path)


def _read_other(
    place: Place, reading: Reading, reader: files.Reader, progress: download.Progress | None
) -> dict[str, Source]:
    if isinstance(place, Text):
        return {"train": read_text(place.text, reader.lines)}
    if (name := str(place)) not in NAMED:
        return {split: reader.table(table) for split, table in download.hub_tables(name, reader.text).items()}
    if not NAMED[name].files:
        return {"train": read_text(built_in_text(name), reader.lines)}
    paths = download.fetch(name, progress)
    return {split: files.read_files([path], reading, txt_as_table=False) for split, path in paths.items()}


def _check(text: str, split: str, tokenizer: Tokenizer) -> None:
    if not re.search(r"[^\s\0]", text):
        raise {
            "train": TextgenError("The training text is empty. Give a text with some words in it."),
            "valid": TextgenError("The validation text is empty. Give a text with some words in it."),
            "test": TextgenError("The test text is empty. Give a text with some words in it."),
        }[split]
    if tokenizer.kind == "whitespace":
        head = text[:20_000]
        # Words run to about four characters; a clause is longer.
        in_long_runs = sum(map(len, re.findall(f"[{CJK}]{{5,}}", head)))
        if in_long_runs > 0.4 * len("".join(head.split())):
            raise TextgenError(
                "This text has no spaces between its words, so whitespace tokens would be whole "
                "sentences. Use char tokens."
            )


def _vocabulary(
    tally: Tally, reading: Reading, file: str | Path | None, notes: list[Message], most: int
) -> Vocabulary:
    """Read the vocabulary file if there is one. Otherwise count, and write it if one was named."""
    if reading.tokens == "subword":  # all were learnt within the cap, and none may be unknown
        return tally.vocabulary(cap=0, min_count=0)
    if file and (path := Path(file)).exists():
        vocabulary = Vocabulary.parse(decode(files_in(path, Limit(most))[0]).text)
        if len(vocabulary) <= EOS + 1:
            raise TextgenError("The vocabulary file {name} holds no tokens.", name=path.name)
        notes.append(Message("The vocabulary comes from {name}, not from this text.", name=path.name))
        return vocabulary
    vocabulary = tally.vocabulary(reading.vocab_size, reading.min_count)
    if file:
        write_atomically(Path(file), vocabulary.to_bytes())
    return vocabulary


def _long_documents(ids: Ids, fewest: int) -> Ids:
    if not fewest:
        return ids
    lengths = np.diff(np.flatnonzero(np.append(ids == EOS, True)), prepend=-1)
    return ids[np.repeat(lengths > fewest, lengths)[:-1]]

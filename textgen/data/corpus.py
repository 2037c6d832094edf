"""A corpus: whatever the user named, read, split and turned into ids."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from textgen.data import download, files, splits, subwords
from textgen.data.files import Source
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

    @cached_property
    def counts(self) -> NDArray[np.int64]:
        return count_ids([self.train], len(self.vocabulary))

    @cached_property
    def fingerprint(self) -> str:
        digest = hashlib.sha256(END.join(self.vocabulary.tokens).encode())
        digest.update(self.train.data)
        return digest.hexdigest()[:16]

    def summary(self) -> dict[str, Any]:
        """What the corpus view shows."""
        parts, tokens = {"train": self.train, **self.held_out}, self.vocabulary.tokens
        top = 4 + np.argsort(-self.counts[4:], kind="stable")[:10]
        row = [{"id": i, "token": tokens[i]} for i in self.train[:13].tolist()]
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
) -> Corpus:
    """Read names, files, folders or `Text`. `like` imposes an existing model's tokens."""
    places = [places] if isinstance(places, Place) else list(places)
    if not places:
        raise TextgenError("There is no text to train on. Choose a corpus, paste text or give a file.")
    named = NAMED.get(places[0]) if len(places) == 1 and isinstance(places[0], str) else None
    reading = _reading(resolve(choices or {}), named, like[0] if like else None)

    found = [_read(place, reading, progress) for place in places]
    sources = {
        split: files.join(parts)
        for split in ("train", "valid", "test")
        if (parts := [each[split] for each in found if split in each])
    }
    del found
    for split, path in (("valid", valid), ("test", test)):
        if path is not None:
            sources[split] = files.read_files([Path(path)], reading)
    first = sources["train"]
    encoding, notes, preview = first.encoding, first.notes, first.text[:200].replace(END, "\n")
    characters = sum(len(s.text) - s.text.count(END) for s in sources.values())
    tokenizer = like[0] if like else Tokenizer(reading.tokens, reading.lower, reading.clean, first.documents)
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
    vocabulary = like[1] if like else _vocabulary(tally, reading, vocab_file, notes)
    train = _long_documents(tally.ids(vocabulary), reading.min_document)
    if len(train) < 2 or not np.any(train > EOS):
        raise TextgenError("The text has fewer than two known tokens. Give more text.")
    if (unknown := float(np.mean(train == UNK))) > 0.1:
        notes.append(Message("{share:.0%} of the training tokens are outside the vocabulary.", share=unknown))
    held_out = {
        split: Tally(texts[split], tokenizer).ids(vocabulary)
        for split in ("valid", "test")
        if texts.get(split)
    }
    name = ", ".join("text" if isinstance(p, Text) else Path(p).name for p in places[:3])
    if shuffled := tokenizer.documents and not reading.running_text:
        # Files are often sorted, by label or by alphabet, and a model would learn that order.
        train = splits.shuffle_documents(train)
        held_out = {split: splits.shuffle_documents(ids) for split, ids in held_out.items()}
    return Corpus(
        name, tokenizer, vocabulary, train, held_out, characters, encoding, preview, notes, shuffled, reading
    )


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


def _read(place: Place, reading: Reading, progress: download.Progress | None) -> dict[str, Source]:
    if isinstance(place, Text):
        return {"train": files.read_text(place.text, reading.lines)}
    if isinstance(place, str) and place.startswith("hf:"):
        return {
            split: files.read_table(table, reading) for split, table in download.hub_tables(place).items()
        }
    if isinstance(place, str) and place in NAMED:
        if not NAMED[place].files:
            return {"train": files.read_text(built_in_text(place), reading.lines)}
        paths = download.fetch(place, progress)
    elif (path := Path(place).expanduser()).exists():
        paths = files.saved_splits(path) or {"train": path}
    else:
        raise TextgenError(
            "There is no file or corpus {name}. The named corpora are: {names}.",
            name=place, names=", ".join(NAMED),
        )  # fmt: skip
    return {split: files.read_files([path], reading) for split, path in paths.items()}


def _check(text: str, split: str, tokenizer: Tokenizer) -> None:
    if not re.search(r"[^\s\0]", text):
        raise TextgenError("The {split} text is empty. Give a text with some words in it.", split=split)
    if tokenizer.kind == "whitespace":
        head = text[:20_000]
        # Words run to about four characters; a clause is longer.
        in_long_runs = sum(map(len, re.findall(f"[{CJK}]{{5,}}", head)))
        if in_long_runs > 0.4 * len("".join(head.split())):
            raise TextgenError(
                "This text has no spaces between its words, so whitespace tokens would be whole "
                "sentences. Use char tokens."
            )


def _vocabulary(tally: Tally, reading: Reading, file: str | Path | None, notes: list[Message]) -> Vocabulary:
    """Read the vocabulary file if there is one. Otherwise count, and write it if one was named."""
    if reading.tokens == "subword":  # all were learnt within the cap, and none may be unknown
        return tally.vocabulary(cap=0, min_count=0)
    if file and (path := Path(file)).exists():
        vocabulary = Vocabulary.parse(files.read_text(files.decode(path)[0], lines=False).text)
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

"""The corpora that a browser may name: named ones, pasted text and its own uploads."""

import contextlib
import hashlib
import re
import sys
import threading
from collections import OrderedDict
from collections.abc import Hashable, Iterator, Sequence
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

from textgen.data.corpus import Corpus, Place, Text, load_corpus
from textgen.data.download import Progress
from textgen.data.named import NAMED, at_hand
from textgen.messages import Message, TextgenError
from textgen.models.checkpoint import Model
from textgen.service import limits
from textgen.service.records import RunRequest
from textgen.service.shelf import Item, Shelf
from textgen.settings import Choices, Reading, resolve
from textgen.storage import write_atomically
from textgen.training.job import Reader

PASTED = "text"
FILES = ("valid", "test", "vocab_file")  # further uploads that a request may name
SMALL = 2_000_000  # bytes of plain text that are read without waiting for a turn
KEPT, KEPT_MB = 50, 150  # a class trains on the same corpora again and again
BYTES_PER_WORD = 200  # in a vocabulary's list and table
_PLAIN = (".txt", ".md", ".csv", ".tsv", ".json", ".jsonl")
_intervals_before: list[float] = []  # one for each thread that is inside `_giving_way`
_switching = threading.Lock()


def plain_size(paths: Sequence[Path]) -> float:
    """The most text that the files can hold. A compressed one can hold any amount."""
    plain = all(path.suffix.lower() in _PLAIN for path in paths)
    return sum(path.stat().st_size for path in paths) if plain else float("inf")


@contextlib.contextmanager
def _giving_way() -> Iterator[None]:
    """Reading a corpus is partly a Python loop, which other threads wait for after each call to numpy.

    At Python's usual 5 ms a wait, that would add seconds to each text that a visitor asks for.
    """
    with _switching:
        _intervals_before.append(sys.getswitchinterval())
        sys.setswitchinterval(1e-4)
    try:
        yield
    finally:
        with _switching:
            sys.setswitchinterval(_intervals_before.pop())


class Corpora:
    def __init__(self, shelf: Shelf) -> None:
        self.shelf = shelf
        self._recent: OrderedDict[Hashable, Corpus] = OrderedDict()
        self._locks: WeakValueDictionary[Hashable, threading.Lock] = WeakValueDictionary()
        self._lock = threading.Lock()

    def add_upload(self, owner: str, files: Sequence[tuple[str, Path]]) -> Item:
        """Store uploaded files, each given with its original name, as one corpus."""
        if not files:
            raise TextgenError("The upload did not arrive. Try again.")
        size = sum(path.stat().st_size for _, path in files)
        limits.check(Message("The upload's size in MB"), size / 10**6, limits.UPLOAD_MB)
        item = Item("upload", owner, ", ".join(name for name, _ in files)[: limits.NAME_CHARACTERS])
        try:
            for number, (name, path) in enumerate(files):
                safe = re.sub(r"[^\w.-]", "_", name)[-60:].strip(".") or "_"
                write_atomically(self.shelf.folder(item) / f"{number:04}" / safe, path.read_bytes())
            self.shelf.add(item)
        except TextgenError:
            self.shelf.remove(item)
            raise
        return item

    def paths(self, owner: str, upload: object) -> list[Path]:
        item = self.shelf.get(owner, upload, to_change=True)
        if not (paths := sorted(self.shelf.folder(item).glob("0*/*"))):
            raise TextgenError("There is no such run or file of yours. It may have expired; choose another.")
        return paths

    def title(self, owner: str, request: RunRequest) -> str:
        if request.corpus == PASTED:
            return " ".join(request.text[:200].split())[:24] + "…"
        return request.corpus if request.corpus in NAMED else self.shelf.get(owner, request.corpus).title

    def reader(self, owner: str, request: RunRequest, progress: Progress | None = None) -> Reader:
        """Check what a request names, and return the function that will read it.

        Large uploads are read one at a time, which bounds the memory, and so is each named corpus.
        Small texts wait for nobody. Nor does the run whose turn it is, which gives `progress`.
        """
        name, files = request.corpus, {k: self.paths(owner, v)[0] for k, v in request.files().items()}
        uploads = [] if name == PASTED or name in NAMED else self.paths(owner, name)
        limits.check(Message("The text's length in characters"), len(request.text), limits.TEXT_CHARACTERS)
        places: Sequence[Place] = uploads or [Text(request.text) if name == PASTED else name]
        large = plain_size([*uploads, *files.values()]) > SMALL
        line = None if progress else "large uploads" if large else name if name in NAMED else None
        most = limits.CORPUS_MB * 10**6 if large else 10 * SMALL  # in case a name hides what a file is
        options: dict[str, Any] = {"progress": progress, "txt_as_table": False, "most": most, **files}
        source = (name, hashlib.sha256(request.text.encode(errors="replace")).digest(), *files.items())

        def read(choices: Choices, like: Any = None) -> Corpus:
            reading = tuple(choices.get(each) for each in Reading.__annotations__)
            key: Hashable = (*source, reading, choices.get("order") == "unshuffled")
            corpus = self._kept(key)
            if like and not (
                corpus and (corpus.tokenizer, corpus.vocabulary.tokens) == (like[0], like[1].tokens)
            ):
                corpus = self._kept(key := (key, like[0], hash(tuple(like[1].tokens))))
            if corpus is None:
                with self._lock_for(line) if line else contextlib.nullcontext(), self._lock_for(key):
                    if (corpus := self._kept(key)) is None:
                        with _giving_way():
                            self._keep(key, corpus := load_corpus(places, choices, like=like, **options))
            return corpus

        return read

    def read_like(self, owner: str, request: RunRequest, model: Model) -> Corpus:
        """A run's corpus, in the tokens of one of its models."""
        return self.reader(owner, request)(resolve(request.choices), like=(model.tokenizer, model.vocabulary))

    def training_text(self, owner: str, model: Model) -> Corpus | None:
        """The corpus that a model learnt from, if it is at hand."""
        source = model.name.partition("/")[0]
        with contextlib.suppress(TextgenError):
            request: RunRequest | None = RunRequest(source)  # a shipped set has its corpus's name
            if source not in NAMED:
                request = self.shelf.request_of(self.shelf.get(owner, source, to_change=True))
            if request and (request.corpus not in NAMED or at_hand(request.corpus)):
                return self.read_like(owner, request, model)
        return None

    def _lock_for(self, key: Hashable) -> threading.Lock:
        with self._lock:
            return self._locks.setdefault(key, threading.Lock())

    def _kept(self, key: Hashable) -> Corpus | None:
        with self._lock:
            if key in self._recent:
                self._recent.move_to_end(key)
            return self._recent.get(key)

    def _keep(self, key: Hashable, corpus: Corpus) -> None:
        with self._lock:
            self._recent[key] = corpus
            while len(self._recent) > KEPT or (
                len(self._recent) > 1 and sum(map(_bytes_in, self._recent.values())) > KEPT_MB * 10**6
            ):
                self._recent.popitem(last=False)


def _bytes_in(corpus: Corpus) -> int:
    ids = sum(part.nbytes for part in (corpus.train, *corpus.held_out.values()))
    return ids + BYTES_PER_WORD * len(corpus.vocabulary)

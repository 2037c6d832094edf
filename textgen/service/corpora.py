"""The corpora that a browser may name: named ones, pasted text and its own uploads."""

import re
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from textgen.data.corpus import Corpus, Place, Text, load_corpus
from textgen.data.download import Progress
from textgen.data.named import NAMED, at_hand
from textgen.messages import Message, TextgenError
from textgen.models.checkpoint import Model
from textgen.service import limits
from textgen.service.shelf import Item, Shelf
from textgen.settings import Choices, Reading, resolve
from textgen.storage import write_atomically
from textgen.training.job import Reader

PASTED = "text"
FILES = ("valid", "test", "vocab_file")  # further uploads that a request may name


class Corpora:
    def __init__(self, shelf: Shelf) -> None:
        self.shelf = shelf
        self._recent: dict[Any, Corpus] = {}  # a class trains on the same corpus again and again
        self._lock = threading.Lock()

    def add_upload(self, owner: str, files: Sequence[tuple[str, Path]]) -> Item:
        """Store uploaded files, each given with its original name, as one corpus."""
        if not files:
            raise TextgenError("The upload did not arrive. Try again.")
        size = sum(path.stat().st_size for _, path in files)
        limits.check(Message("The upload's size in MB"), size / 10**6, limits.UPLOAD_MB)
        self.shelf.make_room(owner, size)
        item = Item("upload", owner, ", ".join(name for name, _ in files)[:120])
        try:
            for number, (name, path) in enumerate(files):
                safe = re.sub(r"[^\w.-]", "_", name)[-60:].strip(".") or "_"
                write_atomically(self.shelf.folder(item) / f"{number:04}" / safe, path.read_bytes())
            self.shelf.add(item)
        except TextgenError:
            self.shelf.remove(item)
            raise
        return item

    def keep_text(self, run: Item, text: str) -> None:
        """Store a run's pasted text beside it, so that it can resume and need not stay in memory."""
        data = text.encode(errors="replace")
        self.shelf.make_room(run.owner, len(data))
        write_atomically(self.shelf.folder(run) / "text.txt", data)

    def request_of(self, run: Item) -> dict[str, Any]:
        path = self.shelf.folder(run) / "text.txt"
        return {**run.request, "text": path.read_bytes().decode()} if path.is_file() else run.request

    def paths(self, owner: str, upload: object) -> list[Path]:
        item = self.shelf.get(owner, upload, to_change=True)
        if not (paths := sorted(self.shelf.folder(item).glob("0*/*"))):
            raise TextgenError("There is no such run or file of yours. It may have expired; choose another.")
        return paths

    def title(self, owner: str, request: dict[str, Any]) -> str:
        if request["corpus"] == PASTED:
            return " ".join(request["text"][:200].split())[:24] + "…"
        return (
            request["corpus"]
            if request["corpus"] in NAMED
            else self.shelf.get(owner, request["corpus"]).title
        )

    def reader(self, owner: str, request: dict[str, Any], progress: Progress | None = None) -> Reader:
        """Check what a request names, and return the function that will read it."""
        name = request["corpus"]
        places: Sequence[Place]
        if name == PASTED:
            limits.check(Message("The text's length"), len(request["text"]), limits.TEXT_CHARACTERS)
            places = [Text(request["text"])]
        else:
            places = [name] if name in NAMED else self.paths(owner, name)
        files = {key: self.paths(owner, request[key])[0] for key in FILES if request.get(key)}

        def read(choices: Choices, like: Any = None) -> Corpus:
            tokens = like and (like[0], hash(tuple(like[1].tokens)))
            key = (*places, *files.items(), tokens, *(choices.get(each) for each in Reading.__annotations__))
            if (corpus := self._recent.get(key)) is None:
                with self._lock:  # one at a time, which bounds the memory
                    if (corpus := self._recent.get(key)) is None:
                        corpus = load_corpus(places, choices, like=like, progress=progress, **files)
                        self._recent = dict([*self._recent.items(), (key, corpus)][-3:])
            return corpus

        return read

    def training_text(self, owner: str, model: Model) -> Corpus | None:
        """The corpus that a model learnt from, if it is at hand."""
        source = model.name.partition("/")[0]
        try:
            if source in NAMED:  # a shipped set has its corpus's name
                request: dict[str, Any] = {"corpus": source, "choices": {}}
            else:
                request = self.request_of(self.shelf.get(owner, source, to_change=True))
            if not request or (request["corpus"] in NAMED and not at_hand(request["corpus"])):
                return None
            inherited = source in NAMED or request.get("start_from")  # else reading gives its vocabulary
            like = (model.tokenizer, model.vocabulary) if inherited else None
            return self.reader(owner, request)(resolve(request["choices"]), like=like)
        except TextgenError:
            return None
